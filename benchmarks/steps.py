"""Measures the cost of one more step of one trial, against JAX."""

import os
import subprocess
import sys
import timeit
from contextlib import ExitStack
from itertools import pairwise

from measure import OPTRUN, PEERS, in_turns, print_table, rates, run

# A row has the widths, batch and trials, then the steps with which a sweep and a single run last seconds.
MODELS = (
    ((2, 32, 32, 3), 64, 64, 6000, 150_000),
    ((40, 100, 100, 10), 100, 64, 800, 30_000),
    ((784, 128, 10), 128, 16, 800, 10_000),
)
SHORT = 20


def optrun_step(task, trials, steps):
    """Return a measure of one step: a long process minus a short one, so that all its costs count."""
    command = (*OPTRUN, "-m", rates(trials), *task)
    for count in (SHORT, SHORT + steps):  # fills the cache
        run(*command, f"train.steps={count}")

    def measure():
        short, long = (run(*command, f"train.steps={count}").seconds for count in (SHORT, SHORT + steps))
        return (long - short) / steps / trials

    return measure


def jax_step(stack, peer, trials, steps, is_pinned=False):
    """Return a measure of one step in JAX.

    `peer` is a script and its first arguments. Pinned, it runs as a process on each core.
    """
    cores = [(core,) for core in os.sched_getaffinity(0)] if is_pinned else [()]
    script, *arguments = (*peer, trials // len(cores), steps)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    commands = [[sys.executable, PEERS / script, *map(str, (*arguments, *core))] for core in cores]
    processes = [stack.enter_context(subprocess.Popen(command, **pipes)) for command in commands]
    for process in processes:
        process.stdout.readline()

    def measure():
        for process in processes:
            print(file=process.stdin, flush=True)
        seconds = max(float(process.stdout.readline()) for process in processes)
        return seconds / steps / (trials // len(cores) * len(cores))

    return measure


def mlp_task(widths, batch):
    data = ("data=blobs", f"data.features={widths[0]}", f"data.classes={widths[-1]}", "data.noise=4")
    model = (f"model.hidden={list(widths[1:-1])}".replace(" ", ""), f"train.batch_size={batch}")
    rare = ("train.log_every=100%", "train.eval_every=100%")
    return (*data, *model, *rare, "train.compile=true", "scheduler=cosine")


def matmul_peak():
    import torch

    matrix = torch.randn(2048, 2048)
    return 2 * 2048**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20))


def against_jax():
    peak = matmul_peak()

    def rows():
        for is_sweep in (True, False):
            for widths, batch, trials, sweep_steps, single_steps in MODELS:
                size = (trials, sweep_steps) if is_sweep else (1, single_steps)
                peer = ("jax_sweep.py", ",".join(map(str, widths)), batch, 1)
                with ExitStack() as stack:
                    peers = [jax_step(stack, peer, *size)]
                    if is_sweep:
                        peers.append(jax_step(stack, peer, *size, is_pinned=True))
                    ours, *theirs = in_turns(5, optrun_step(mlp_task(widths, batch), *size), *peers)
                weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
                # The first layer needs no gradient of its input.
                flops = batch * (6 * weights - 2 * widths[0] * widths[1])
                others = [f"{seconds * 1e6:.0f} ({seconds / ours:.2f}×)" for seconds in theirs] + ["–"]
                yield (
                    "-".join(map(str, widths)),
                    str(batch),
                    str(size[0]),
                    f"{ours * 1e6:.0f}",
                    *others[:2],
                    f"{flops / ours / peak:.0%}",
                )

    print(f"\nMatmul peak: {peak / 1e9:.0f} GFLOPS")
    print_table("Layers | Batch | Trials | optrun, µs | JAX | JAX, pinned | Share of peak", rows())
