"""Prints the tables of docs/performance.md. Name sections to run only those: run.py steps library"""

import sys

import commands
import dispatch
import language
import library
import steps

SECTIONS = {
    "commands": commands.against_a_loop,
    "steps": steps.against_jax,
    "gpt": language.against_jax,
    "nanogpt": language.against_a_loop,
    "memory": language.memory,
    "auto": commands.auto,
    "scaling": commands.scaling,
    "compare": commands.comparison,
    "checkpoints": dispatch.checkpoints,
    "dask": dispatch.dask_workers,
    "library": library.optimizer_steps,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"No section {', '.join(unknown)}. Choose from {', '.join(SECTIONS)}.")
    for name in sys.argv[1:] or SECTIONS:
        SECTIONS[name]()
