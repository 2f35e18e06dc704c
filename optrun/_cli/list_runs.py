"""optrun list runs"""

from datetime import datetime
from pathlib import Path

from optrun._analysis.results import Results, results_of
from optrun._base.errors import InputError
from optrun._base.text import command_of
from optrun._cli.terminal import fits_unwrapped, say, show_table
from optrun._report.conclusion import best_in_short
from optrun._store import migrate, runs
from optrun._store.folder import RunFolder, start_of
from optrun._store.summary import Status


def show_runs(typed: str | Path = runs.OUTPUTS) -> None:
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
        results = results_of(RunFolder.open(path))
        words, plan = start.words, results.folder.plan
        if words is None:
            words = migrate.command(plan.kind, [trial.overrides for trial in plan.trials])
        return [str(path), when, command_of(words), _state(results), best_in_short(results)]
    except InputError as error:
        return [str(path), when, "", "unreadable", str(error)]


def _state(results: Results) -> str:
    folder, statuses = results.folder, [trial.status for trial in results.trials]
    if not (folder.is_done and folder.is_trained):
        state = Status.RUNNING if folder.is_in_use else Status.INTERRUPTED
        finished = sum(status.is_finished for status in statuses)
        return f"{state}, {finished:,} of {len(statuses):,} done" if len(statuses) > 1 else state
    if len(statuses) == 1:
        return statuses[0]
    lost = [status for status in (Status.DIVERGED, Status.FAILED) if status in statuses]
    return ", ".join([Status.COMPLETED, *(f"{statuses.count(status):,} {status}" for status in lost)])
