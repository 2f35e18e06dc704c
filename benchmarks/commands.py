"""Times whole commands, against a torch loop and against themselves."""

import random
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import MNIST1D, OPTRUN, PEERS, SPIRALS, in_turns, print_table, rates, run

LOOP = (sys.executable, str(PEERS / "hydra_loop.py"))
COSINE = (*OPTRUN, "scheduler=cosine")


def kernels():
    """Time the first command on a machine, which builds the kernels, a later one, and torch alone."""

    def row(words):
        command = (*OPTRUN, *words.split())
        cold, warm = partial(run, *command, cold=True), partial(run, *command)
        ways = (cold, warm, partial(run, *command, "train.compile=false"))
        return (f"`{words}`", *(f"{cost.seconds:.1f} s" for cost in in_turns(3, *ways)))

    cases = ("optimizer=lamb scheduler=cosine", "workload=language", "-m workload=language seed=range(8)")
    print_table("Keys | With the build | Built before | `train.compile=false`", map(row, cases))


def against_a_loop():
    def rows():
        cases = [
            (
                "`optrun optimizer=lamb scheduler=cosine data.examples=5000`",
                7,
                (*COSINE, "optimizer=lamb", *MNIST1D),
                "torch loop",
                (*LOOP, "widths=[40,100,100,10]", "batch=100"),
            ),
            ("`optrun plot`", 9, (*OPTRUN, "plot"), "`import torch`", (sys.executable, "-c", "import torch")),
            (
                "64 rates × 2000 steps of 2-32-32-3",
                1,
                (*COSINE, "-m", rates(64), *SPIRALS),
                "torch loop",
                (*LOOP, "-m", rates(64, "lr")),
            ),
        ]
        for name, rounds, command, peer_name, peer_command in cases:
            ours, peer = in_turns(rounds, partial(run, *command), partial(run, *peer_command))
            yield (
                name,
                f"{ours.seconds:.1f} s",
                f"{ours.megabytes:.0f} MB",
                f"{peer_name}: {peer.seconds:.1f} s",
                f"{peer.seconds / ours.seconds:.2f}×",
            )

    print_table("Command | Time | Memory | Peer | Faster by", rows())


def scaling():
    def table(folder, count):
        rng, lines = random.Random(0), ["a,b,c,d,e,f,g,h,i,j,y"]
        for _ in range(count):
            features = [f"{rng.random():.4f}" for _ in range(10)]
            lines.append(",".join([*features, rng.choice("ab")]))
        path = Path(folder, f"{count}.csv")
        path.write_text("\n".join(lines))
        return "data=csv", f"data.path={path}"

    def rows(folder):
        cases = [
            ("Trials: 64, 1024", *(("-m", rates(count), *SPIRALS) for count in (64, 1024))),
            (
                "Steps: 10,000, 100,000",
                *((*SPIRALS, f"train.steps={count}") for count in (10**4, 10**5)),
            ),
            ("CSV rows: 20,000, 200,000", table(folder, 20_000), table(folder, 200_000)),
        ]
        for name, small_task, large_task in cases:
            small, large = run(*COSINE, *small_task), run(*COSINE, *large_task)
            yield (
                name,
                f"{small.seconds:.1f} s, {large.seconds:.1f} s",
                f"{large.seconds / small.seconds:.1f}×",
                f"{small.megabytes:.0f} MB, {large.megabytes:.0f} MB",
            )

    with tempfile.TemporaryDirectory() as folder:
        print_table("Size | Time | Growth | Memory", rows(folder))


def comparison():
    words = ("compare", "optimizer=adamw,lamb,sgd", *MNIST1D)
    cost = run(*OPTRUN, *words)
    row = (f"`optrun {' '.join(words)}`", f"{cost.seconds:.0f} s", f"{cost.megabytes:.0f} MB")
    print_table("Command | Time | Memory", [row])
