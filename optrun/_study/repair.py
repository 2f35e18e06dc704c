"""What `resume` does again, beyond what is unfinished."""

import re
from pathlib import Path

from optrun._launch.driver import Listener, Run
from optrun._store.damage import damaged_trials, lost_descriptions
from optrun._store.folder import RunFolder
from optrun._study.kinds import study_of

_MOST_NAMED = 5
# Failures of the machine, not of the trial. They are told by their text, which every release stored.
_WORTH_RETRYING = re.compile(
    r"out of memory|can't allocate memory|not enough memory|^\w*MemoryError", re.IGNORECASE
)


def _worth_retrying(folder: RunFolder) -> list[int]:
    summaries = map(folder.summary, range(len(folder.plan.trials)))
    return [
        number
        for number, each in enumerate(summaries)
        if each.status == "failed" and _WORTH_RETRYING.search(str(each.error))
    ]


def _lost_tables(folder: RunFolder) -> list[str]:
    """Judged by their count of lines, since another release may have spelt them otherwise."""

    def is_whole(path: Path, text: str) -> bool:
        content = path.read_bytes() if path.is_file() else b""
        return content.count(b"\n") >= text.count("\n") and b"\0" not in content

    return [
        name for name, text in study_of(folder).tables().items() if not is_whole(folder.path / name, text)
    ]


def is_finished(folder: RunFolder) -> bool:
    statuses = {folder.summary(number).status for number in range(len(folder.plan.trials))}
    if not (folder.is_done and all(status.is_finished for status in statuses)):
        return False
    return not any(
        find(folder) for find in (damaged_trials, lost_descriptions, _worth_retrying, _lost_tables)
    )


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
    if folder.is_done and (lost := _lost_tables(folder)):
        listener.note(f"These files are lost or damaged, and are written again: {', '.join(lost)}.")
    for count, (number, path) in enumerate(lost_descriptions(folder).items()):
        folder.describe_trial(number, run.specs[number].data.encoding)
        if count < _MOST_NAMED:
            listener.note(f"{path} was lost or damaged, and is written again.")
    folder.mark_undone()
    for number in (*damaged, *retried):
        folder.prepare_trial(number, run.specs[number].data.encoding)
