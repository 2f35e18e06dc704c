"""What `resume` does again, beyond what is unfinished."""

import re

from optrun._launch.driver import Listener, Run
from optrun._store.damage import damaged_trials, lost_descriptions
from optrun._store.folder import RunFolder
from optrun._store.trial import trials_in

_MOST_NAMED = 5
# Failures of the machine, not of the trial. They are told by their text, which every release stored.
_WORTH_RETRYING = re.compile(
    r"out of memory|can't allocate memory|not enough memory|^\w*MemoryError", re.IGNORECASE
)


def _worth_retrying(folder: RunFolder) -> list[int]:
    return [trial.number for trial in trials_in(folder) if _WORTH_RETRYING.search(trial.summary.error or "")]


def needs_no_work(folder: RunFolder) -> bool:
    if not (folder.is_done and folder.is_trained):
        return False
    return not (damaged_trials(folder) or lost_descriptions(folder) or _worth_retrying(folder))


def repair(run: Run, listener: Listener) -> None:
    """Make each trial that must train again pending. Its stack then repeats it as it first ran."""
    folder = run.folder
    damaged, retried = damaged_trials(folder), _worth_retrying(folder)
    for number, path in list(damaged.items())[:_MOST_NAMED]:
        listener.note(f"{path} is lost or damaged, so trial {number} trains again.")
    if len(damaged) > _MOST_NAMED:
        listener.note(f"So do {len(damaged) - _MOST_NAMED:,} more trials.")
    if retried:
        numbers = ", ".join(map(str, retried))
        listener.note(f"These trials ran out of memory or lost their worker, and are tried again: {numbers}.")
    for count, (number, path) in enumerate(lost_descriptions(folder).items()):
        folder.describe_trial(number, run.specs[number].data.encoding)
        if count < _MOST_NAMED:
            listener.note(f"{path} was lost or damaged, and is written again.")
    folder.mark_undone()
    for number in (*damaged, *retried):
        folder.prepare_trial(number, run.specs[number].data.encoding)
