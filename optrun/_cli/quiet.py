"""`optrun.run`: a sweep that prints nothing. It moves to a new process if this one has stale modules."""

import linecache
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from optrun._base.errors import InputError
from optrun._config.arguments import Arguments
from optrun._launch.process import environment_for_children
from optrun._report.outputs import Finisher, result_rows
from optrun._report.warnings import about_divergence, about_sweep
from optrun._schema.options import options_of
from optrun._study import lifecycle
from optrun._user_code.modules import NeedsRestart


class Outcome(NamedTuple):
    rows: list[dict[str, Any]]  # of results.csv
    warnings: list[str]  # that the terminal would have shown


class _Collector(Finisher):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)


def run_quietly(overrides: Sequence[str]) -> Outcome:
    for override in overrides:
        if not isinstance(override, str):
            raise TypeError(
                f"optrun.run takes overrides as separate strings, such as 'seed=0,1', not {override!r}"
            )
    linecache.checkcache()  # or code that reads through it would get a file as it was
    listener = _Collector()
    try:
        return _run_here(overrides, listener)
    except InputError as error:
        can_move = not listener.folder and not any("__main__." in override for override in overrides)
        if not (isinstance(error.__cause__, NeedsRestart) and can_move):
            raise
    finally:
        # It is keyed by function, and would keep every call's copy of the user's modules alive.
        options_of.cache_clear()
    return _run_in_a_new_process(overrides)


def _run_here(overrides: Sequence[str], listener: _Collector) -> Outcome:
    lifecycle.start(Arguments(overrides, multirun=True), listener)
    results, failures = listener.results, dict[str, str]()
    for trial in results.trials:
        if error := trial.summary.error:
            traceback = trial.path / "traceback.txt"
            failures.setdefault(error, f"Trial {trial.number} failed: {error} ({traceback})")
    warnings = [*listener.notes, *about_sweep(results), *about_divergence(results.trials), *failures.values()]
    return Outcome(result_rows(results.trials), list(dict.fromkeys(warnings)))


def _run_in_a_new_process(overrides: Sequence[str]) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch:
        answer_file = Path(scratch, "answer")
        command = [sys.executable, "-P", "-m", "optrun._cli.quiet", str(answer_file), *overrides]
        status = subprocess.run(command, env=environment_for_children()).returncode
        if not answer_file.exists():
            raise RuntimeError(f"The process that ran this sweep ended with status {status}.")
        answer = pickle.loads(answer_file.read_bytes())
    if isinstance(answer, Exception):
        raise answer
    return Outcome(*answer)


def _answer(answer_file: str, *overrides: str) -> None:
    answer: object
    try:
        answer = tuple(_run_here(overrides, _Collector()))
    except (InputError, OSError) as error:
        answer = error
    Path(answer_file).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _answer(*sys.argv[1:])
