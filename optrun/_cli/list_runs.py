"""optrun list runs"""

from datetime import datetime
from pathlib import Path

from optrun._analysis.results import results_of
from optrun._base.errors import InputError
from optrun._base.text import command_of
from optrun._cli.terminal import fits_unwrapped, say, show_table
from optrun._report.conclusion import best_in_short
from optrun._store import runs
from optrun._store.folder import OUTPUTS, RunFolder, start_of
from optrun._store.plan import Plan
from optrun._store.summary import Status

_MOST_VALUES = 4


def show_runs(typed: str | Path = OUTPUTS) -> None:
    root = Path(typed).expanduser()
    if not (paths := runs.runs_under(root)):
        say(f"There is no run under {root}/.")
        return
    header, rows = ["folder", "when", "command", "state", "best"], list(map(_row, paths))
    if fits_unwrapped(header, rows):
        show_table(header, rows, text_columns=len(header))
        return
    for folder, when, command, state, best in rows:
        say(f"  {when}  {state}", label=folder)
        for line in filter(None, (command, best)):
            say(line, label="  ")


def _row(path: Path) -> list[str]:
    start = start_of(path)
    when = datetime.fromtimestamp(start.time).strftime("%Y-%m-%d %H:%M")
    try:
        folder = RunFolder.open(path)
        words = _likely_words(folder.plan) if start.words is None else start.words
        return [str(path), when, command_of(words), _state(folder), best_in_short(results_of(folder))]
    except InputError as error:
        return [str(path), when, "", "unreadable", str(error)]


def _state(folder: RunFolder) -> str:
    statuses = [folder.summary(number).status for number in range(len(folder.plan.trials))]
    finished = sum(each.is_finished for each in statuses)
    if not (folder.is_done and finished == len(statuses)):
        state = "running" if folder.is_in_use else "interrupted"
        return f"{state}, {finished:,} of {len(statuses):,} done" if len(statuses) > 1 else state
    if len(statuses) == 1:
        return statuses[0]
    lost = [
        f"{statuses.count(each):,} {each}" for each in (Status.DIVERGED, Status.FAILED) if each in statuses
    ]
    return ", ".join(["completed", *lost])


def _likely_words(plan: Plan) -> list[str]:
    """An earlier release kept only each trial's own command."""
    values: dict[str, dict[str, None]] = {}
    for trial in plan.trials:
        for key, _, value in (each.partition("=") for each in trial.overrides):
            values.setdefault(key, {})[value] = None
    words = {"run": [], "sweep": ["-m"], "comparison": ["compare"]}[plan.kind]
    for key, found in values.items():
        more = ",..." if len(found) > _MOST_VALUES else ""
        words.append(f"{key}={','.join(list(found)[:_MOST_VALUES])}{more}".removesuffix("="))
    return words
