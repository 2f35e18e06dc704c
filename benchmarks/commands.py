"""Whole commands, against peers and against themselves at other sizes."""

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
        a, b = in_turns(rounds, partial(run, *COSINE, *sweep, *task, cold=True), partial(run, *peer))
        times = (f"{a.seconds:.1f} s", f"{b.seconds:.1f} s", f"{b.seconds / a.seconds:.2f}×")
        return (name, *times, f"{a.megabytes:.0f} MB", f"{b.megabytes:.0f} MB")

    cases = [
        ("64 rates of the default MLP", MNIST1D, "40,100,100,10", 100, 64, 5),
        ("64 rates on spirals, 2-32-32-3", SPIRALS, "2,32,32,3", 64, 64, 7),
        ("8 rates of the default MLP", MNIST1D, "40,100,100,10", 100, 8, 7),
        ("One run", MNIST1D, "40,100,100,10", 100, 1, 9),
    ]
    print_table("Work | optrun | JAX | Faster by | Memory | JAX's", (row(*each) for each in cases))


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
        a, b = in_turns(3, partial(run, *command), partial(when_shared, *command))
        return (f"`{words}`", f"{a.seconds:.1f} s", f"{b.seconds:.1f} s", f"{b.seconds / a.seconds:.2f}")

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
        a, b = in_turns(3, partial(run, *command, cold=True), partial(run, *command))
        return (name, f"{a.seconds:.1f} s", f"{b.seconds:.1f} s", f"{a.seconds - b.seconds:.0f} s")

    cases = [("One run of the default MLP",), ("A sweep of it", "-m", rates(8))]
    print_table("Step | Empty caches | Built before | The build", (row(*each) for each in cases))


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
        for name, rounds, ours, peer, theirs in cases:
            a, b = in_turns(rounds, partial(run, *ours), partial(run, *theirs))
            yield (
                name,
                f"{a.seconds:.1f} s",
                f"{a.megabytes:.0f} MB",
                f"{peer}: {b.seconds:.1f} s",
                f"{b.seconds / a.seconds:.2f}×",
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
            a, b = in_turns(
                rounds,
                *(partial(run, *command, f"train.compile={mode}", cold=True) for mode in ("auto", "false")),
            )
            yield (
                str(trials),
                f"{steps:,}",
                f"{a.seconds:.1f} s",
                f"{b.seconds:.1f} s",
                f"{a.seconds / b.seconds:.2f}",
            )

    print_table("Trials | Steps | Cold `auto` | `false` | Ratio", rows())


def scaling():
    def table(folder, count):
        r = random.Random(0)
        lines = (",".join([*(f"{r.random():.4f}" for _ in range(10)), r.choice("ab")]) for _ in range(count))
        (path := Path(folder, f"{count}.csv")).write_text("a,b,c,d,e,f,g,h,i,j,y\n" + "\n".join(lines))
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
        for name, small, large in cases:
            a, b = run(*COSINE, *small), run(*COSINE, *large)
            yield (
                name,
                f"{a.seconds:.1f} s, {b.seconds:.1f} s",
                f"{b.seconds / a.seconds:.1f}×",
                f"{a.megabytes:.0f} MB, {b.megabytes:.0f} MB",
            )

    with tempfile.TemporaryDirectory() as folder:
        print_table("Size | Time | Growth | Memory", rows(folder))


def comparison():
    words = ("compare", "optimizer=adamw,lamb,sgd", *MNIST1D)
    cost = run(*OPTRUN, *words)
    row = (f"`optrun {' '.join(words)}`", f"{cost.seconds:.0f} s", f"{cost.megabytes:.0f} MB")
    print_table("Command | Time | Memory", [row])
