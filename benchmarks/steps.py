"""Measures the cost of one more step of one trial, in optrun and in JAX."""

import os
import subprocess
import sys

from measure import OPTRUN, PEERS, rates, run

SHORT = 20


def optrun_step(task, trials, steps):
    """Return a measure of one step: a long process minus a short one, so that all its costs count."""
    command = (*OPTRUN, "-m", rates(trials), *task)
    run(*command, f"train.steps={SHORT}")  # fills the cache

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
    return (*data, *model, *rare, "scheduler=cosine")
