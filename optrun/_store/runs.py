"""Where runs lie: finding their folders, making new ones, and keeping `out=` away from their files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from optrun._base.errors import InputError
from optrun._store.folder import PRIVATE, RunFolder, holds_a_run, start_of
from optrun._store.log import LOGS
from optrun._user_code.inputs import files_in

OUTPUTS, LATEST = Path("outputs"), "latest"
_RECORDS = (
    *(*LOGS, "results.csv", "comparison.csv", "overall.csv", "sensitivity.csv"),
    *("curves.png", "probes.png", "tensors.png", "paths.png", "overall.png", "trends.png", "transfer.png"),
)


def runs_under(root: Path) -> list[Path]:
    """Return the run folders, oldest first."""
    found = []
    for place, folders, _ in os.walk(root):
        if holds_a_run(Path(place)):
            found.append(Path(place))
            folders.clear()
    return sorted(found, key=lambda path: (start_of(path).time, path))


def named(typed: str | os.PathLike[str]) -> Path:
    """Return the path that the user means, who may begin it with `~` or `latest`."""
    path = Path(typed).expanduser()
    if path.parts[:1] != (LATEST,) or Path(LATEST).is_dir():
        return path
    if not (found := runs_under(OUTPUTS)):
        raise InputError(f"{LATEST}: there is no run under {OUTPUTS}/ here. Name a folder.")
    return found[-1].joinpath(*path.parts[1:])


def opened(typed: str | os.PathLike[str]) -> RunFolder:
    return RunFolder.open(named(typed))


def new_folder(out: Path | None) -> Path:
    try:
        path = out or new_default_folder()
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        problem = f"The folder {out or OUTPUTS} cannot be made: {error.strerror}"
        raise InputError(f"{problem}. Name another with out=.") from None
    return path


def new_default_folder() -> Path:
    """Make a folder under outputs/ that no other command has, even one started in the same second."""
    OUTPUTS.mkdir(exist_ok=True)
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in count(1):
        path = OUTPUTS / (stamp if attempt == 1 else f"{stamp}_{attempt}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


def check_unused(path: Path) -> None:
    if holds_a_run(path):
        advice = "Choose another folder, or finish it with optrun resume."
        raise InputError(f"out={path}: it holds a run already. {advice}")
    if path.exists() and (not path.is_dir() or any(entry.name != PRIVATE for entry in path.iterdir())):
        raise InputError(f"out={path}: it is not an empty folder, and a run never writes over files.")


def inputs_of(folders: Iterable[RunFolder]) -> Iterator[Path]:
    """Yield their data and what their code read, wherever those are if a project has moved."""
    for folder in folders:
        plan, started_in = folder.plan, Path(folder.plan.working_directory)
        for name in (*plan.file_paths(), *files_in(plan.inputs)):
            yield (path := started_in / name)
            if path.is_relative_to(started_in):
                roots = (*folder.path.resolve().parents, Path.cwd())
                yield from (root / path.relative_to(started_in) for root in roots if not path.exists())


def check_not_an_input(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse to replace an input, also through a link or another spelling of its path."""
    if out.exists() and any(path.exists() and path.samefile(out) for path in inputs):
        raise InputError(f"{out} is an input of this run, so it is not replaced. Choose another out=.")


def check_not_a_record(out: Path) -> None:
    if out.name.lower() in _RECORDS and (holds_a_run(out.parent) or (out.parent / "summary.json").exists()):
        raise InputError(f"out={out}: a run keeps its results under that name. Choose another.")
