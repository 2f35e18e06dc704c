"""What `resume` does again, beyond what is unfinished."""

import re

from optrun._launch import planning
from optrun._launch.driver import Listener, Run
from optrun._results.damage import damaged_trials
from optrun._results.folder import FINISHED, RunFolder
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
        if each["status"] == "failed" and _WORTH_RETRYING.search(str(each.get("error")))
    ]


def _lost_tables(folder: RunFolder) -> list[str]:
    paths = (folder.path / name for name in study_of(folder).tables())
    return [path.name for path in paths if not (path.is_file() and _is_whole_text(path.read_bytes()))]


def _is_whole_text(content: bytes) -> bool:
    return content.endswith(b"\n") and b"\0" not in content


def is_finished(folder: RunFolder) -> bool:
    statuses = {folder.summary(number)["status"] for number in range(len(folder.plan.trials))}
    if not (folder.is_done and statuses <= set(FINISHED)):
        return False
    return not (damaged_trials(folder) or _worth_retrying(folder) or _lost_tables(folder))


def repair(run: Run, listener: Listener) -> None:
    """Make each trial that must train again pending. Its stack then repeats it as it first ran."""
    folder, plan = run.folder, run.folder.plan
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
    folder.mark_undone()
    # A trial that had finished when its stack was divided is in none.
    if stackless := sorted(damaged.keys() - {trial for stack in plan.stacks for trial in stack.trials}):
        plan.stacks += planning.plan_stacks(run.specs, stackless, run.datasets, plan.cluster.is_local)[0]
        folder.save_plan()
    for number in (*damaged, *retried):
        folder.prepare_trial(number, run.specs[number].data.encoding)
