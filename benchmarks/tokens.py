"""Measures how a run starts on a token file of 4 GB, against one of 4 MB."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measure import OPTRUN, in_turns, print_table, run

GPT2 = 50_257
PIECE, PIECES = 2_000_000, 1000  # tokens
SWEEP = ("-m", "workload=llama", "data=tokens", "seed=0,1", "train.steps=10", "train.eval_every=10")


def large_file():
    ids = np.random.default_rng(0).integers(GPT2, size=PIECE, dtype="<u2")
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.bin"), Path(folder, "large.bin")
        ids.tofile(small)
        with large.open("wb") as file:
            for _ in range(PIECES):
                ids.tofile(file)
            os.fsync(file.fileno())

        def sweep_on(path, is_new=False):
            if is_new:
                path.touch()
            return run(*OPTRUN, *SWEEP, "train.eval_examples=16", f"data.path={path}", sampling=0.1)

        cases = {
            "4 MB": partial(sweep_on, small),
            "4 GB, the first time": partial(sweep_on, large, is_new=True),
            "4 GB, again": partial(sweep_on, large),
        }
        costs = dict(zip(cases, in_turns(3, *cases.values()), strict=True))
    least = costs["4 MB"]
    rows = [
        (
            name,
            f"{seconds:.1f} s, {seconds / least.seconds:.2f}×",
            f"{size:,.0f} MB, {size / least.megabytes:.2f}×",
        )
        for name, (seconds, size) in costs.items()
    ]
    print_table("File | Time | Resident memory", rows)
