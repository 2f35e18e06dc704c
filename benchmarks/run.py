"""Prints the tables of docs/performance.md. Name sections to run only those: run.py speed library"""

import compileall
import sys
from functools import partial
from pathlib import Path

import commands
import dispatch
import insight
import library
import memory
import speed
import tokens
import twins
from measure import MNIST1D, OPTRUN, run

import optrun

SECTIONS = {
    "speed": speed.table,
    "kernels": commands.kernels,
    "loop": commands.against_a_loop,
    "memory": memory.deep_models,
    "tokens": tokens.large_file,
    "scaling": commands.scaling,
    "compare": commands.comparison,
    "twins": twins.false_winners,
    "checkpoints": dispatch.checkpoints,
    "dask": dispatch.dask_workers,
    "probes": insight.probes,
    "reading": insight.reading,
    "library": library.optimizer_steps,
}
PARTS_OF_SPEED = {name: partial(speed.table, name) for name in speed.PARTS}

if __name__ == "__main__":
    choices = SECTIONS | PARTS_OF_SPEED
    if unknown := set(sys.argv[1:]) - set(choices):
        sys.exit(f"No section {', '.join(unknown)}. Choose from {', '.join(choices)}.")
    compileall.compile_dir(Path(optrun.__file__).parent, quiet=1)  # as pip has done for the peers' packages
    run(*OPTRUN, *MNIST1D, "train.steps=1")  # caches the data
    for name in sys.argv[1:] or SECTIONS:
        choices[name]()
