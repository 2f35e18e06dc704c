"""Times whole commands, against peers and against themselves at other sizes."""

import os
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import MNIST1D, OPTRUN, PEERS, SPIRALS, in_turns, print_table, rates, run

LOOP = (sys.executable, str(PEERS / "hydra_loop.py"))
COSINE = (*OPTRUN, "scheduler=cosine")


def against_jax():
    def row(name, task, widths, batch, trials, rounds):
        sweep = ("-m", rates(trials)) if trials > 1 else ()
        peer = (sys.executable, str(PEERS / "jax_sweep.py"), widths, *map(str, (batch, 20, trials, 2000)))
        ours, jax = in_turns(rounds, partial(run, *COSINE, *sweep, *task, cold=True), partial(run, *peer))
        times = (f"{ours.seconds:.1f} s", f"{jax.seconds:.1f} s", f"{jax.seconds / ours.seconds:.2f}×")
        return (name, *times, f"{ours.megabytes:.0f} MB", f"{jax.megabytes:.0f} MB")

    cases = [
        ("64 rates of the default MLP", MNIST1D, "40,100,100,10", 100, 64, 5),
        ("64 rates on spirals, 2-32-32-3", SPIRALS, "2,32,32,3", 64, 64, 7),
        ("8 rates of the default MLP", MNIST1D, "40,100,100,10", 100, 8, 7),
        ("One run", MNIST1D, "40,100,100,10", 100, 1, 9),
    ]
    print_table("Work | optrun | JAX | Faster by | Memory | JAX's", (row(*case) for case in cases))


def beside_a_busy_core():
    def when_shared(*command):
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                os.sched_setaffinity(other.pid, {min(os.sched_getaffinity(0))})
                return run(*command)
            finally:
                other.kill()

    def row(words):
        command = (*OPTRUN, *words.split())
        alone, shared = in_turns(3, partial(run, *command), partial(when_shared, *command))
        return (
            f"`{words}`",
            f"{alone.seconds:.1f} s",
            f"{shared.seconds:.1f} s",
            f"{shared.seconds / alone.seconds:.2f}",
        )

    cases = (
        "model.hidden=[512,512] data.examples=5000",
        "workload=language model.width=128 train.steps=400",
        "-m seed=range(16) data.examples=5000",
    )
    print_table("Keys | Alone | Beside a busy core | Ratio", map(row, cases))


def builds():
    def row(name, *words):
        command = (*OPTRUN, *words, *MNIST1D, "train.steps=20", "train.compile=true")
        run(*command)
        cold, warm = in_turns(3, partial(run, *command, cold=True), partial(run, *command))
        return (
            name,
            f"{cold.seconds:.1f} s",
            f"{warm.seconds:.1f} s",
            f"{cold.seconds - warm.seconds:.0f} s",
        )

    cases = [("One run of the default MLP",), ("A sweep of it", "-m", rates(8))]
    print_table("Step | Empty caches | Built before | The build", (row(*case) for case in cases))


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


def auto():
    def rows():
        for trials, steps, rounds in (
            (1, 100, 5),
            (1, 10_000, 3),
            (1, 100_000, 1),
            (64, 10_000, 1),
            (64, 100_000, 1),
        ):
            command = (*COSINE, "-m", rates(trials), *SPIRALS, f"train.steps={steps}", "train.log_every=10")
            run_cold = partial(run, *command, cold=True)
            chosen, eager = in_turns(
                rounds, partial(run_cold, "train.compile=auto"), partial(run_cold, "train.compile=false")
            )
            yield (
                str(trials),
                f"{steps:,}",
                f"{chosen.seconds:.1f} s",
                f"{eager.seconds:.1f} s",
                f"{chosen.seconds / eager.seconds:.2f}",
            )

    print_table("Trials | Steps | Cold `auto` | `false` | Ratio", rows())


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
                *((*SPIRALS, f"train.steps={count}", "train.compile=false") for count in (10**4, 10**5)),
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
