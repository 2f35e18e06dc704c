"""Reading the plan of a run folder."""

from pathlib import Path

from optrun._spec.maker import SpecMaker
from optrun._store.folder import RunFolder
from tests.support.folders import rows, summary


def stacks_in(folder):
    return RunFolder.open(Path(folder)).plan.stacks


def first_spec_in(folder):
    return SpecMaker().make(RunFolder.open(Path(folder)).plan.trials[0].config)


def trained_rows(folder):
    """The rows of results.csv for which there was a stack."""
    numbers = {number for stack in stacks_in(folder) for number in stack.trials}
    for row in rows(f"{folder}/results.csv"):
        assert (int(row["trial"]) in numbers) != ("reused_from" in summary(f"{folder}/{row['trial']}"))
    return [row for row in rows(f"{folder}/results.csv") if int(row["trial"]) in numbers]


def untimed_verdict(folder):
    timed = ("seconds_per_step", "time_speedup")
    return [{key: row[key] for key in row if key not in timed} for row in rows(f"{folder}/comparison.csv")]
