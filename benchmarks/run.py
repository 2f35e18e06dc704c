"""Prints the tables of docs/performance.md. Name sections to run only those: run.py steps library"""

import compileall
import sys
from pathlib import Path

import commands
import dispatch
import insight
import language
import library
import steps
from measure import MNIST1D, OPTRUN, run

import optrun

SECTIONS = {
    "jax": commands.against_jax,
    "commands": commands.against_a_loop,
    "busy": commands.beside_a_busy_core,
    "steps": steps.against_jax,
    "gpt": language.against_jax,
    "nanogpt": language.against_a_loop,
    "memory": language.memory,
    "build": commands.builds,
    "auto": commands.auto,
    "scaling": commands.scaling,
    "compare": commands.comparison,
    "checkpoints": dispatch.checkpoints,
    "dask": dispatch.dask_workers,
    "probes": insight.probes,
    "reading": insight.reading,
    "library": library.optimizer_steps,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"No section {', '.join(unknown)}. Choose from {', '.join(SECTIONS)}.")
    compileall.compile_dir(Path(optrun.__file__).parent, quiet=1)  # as pip has done for the peers' packages
    run(*OPTRUN, *MNIST1D, "train.steps=1")  # caches the data
    for name in sys.argv[1:] or SECTIONS:
        SECTIONS[name]()
