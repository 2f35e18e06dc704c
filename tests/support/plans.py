"""Reading the plan of a run folder."""

from pathlib import Path

from optrun._spec.maker import SpecMaker
from optrun._store.folder import RunFolder
from tests.support.folders import rows, summary


def stacks_in(folder):
    return RunFolder.open(Path(folder)).plan.stacks


def first_spec_in(folder):
    return SpecMaker().make(RunFolder.open(Path(folder)).plan.trials[0])


def trained_rows(folder):
    """Return the rows of results.csv whose trials were trained in this folder, and not reused."""
    numbers = {number for stack in stacks_in(folder) for number in stack.trials}
    trained = []
    for row in rows(f"{folder}/results.csv"):
        was_trained = int(row["trial"]) in numbers
        was_reused = "reused_from" in summary(f"{folder}/{row['trial']}")
        assert was_trained != was_reused
        if was_trained:
            trained.append(row)
    return trained


def untimed_verdict(folder):
    """Return the rows of comparison.csv, without the columns that depend on the clock."""
    timed = ("seconds_per_step", "time_speedup")
    return [{key: row[key] for key in row if key not in timed} for row in rows(f"{folder}/comparison.csv")]
