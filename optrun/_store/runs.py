"""The run folders under outputs/, and the newest of them, which `latest` stands for."""

import os
from pathlib import Path

from optrun._base.errors import InputError
from optrun._store.folder import OUTPUTS, RunFolder, holds_a_run, start_of

LATEST = "latest"


def runs_under(root: Path) -> list[Path]:
    """Oldest first."""
    found = []
    for place, folders, _ in os.walk(root):
        if holds_a_run(Path(place)):
            found.append(Path(place))
            folders.clear()
    return sorted(found, key=lambda path: (start_of(path).time, path))


def named(typed: str | os.PathLike[str]) -> Path:
    """A path as the user gave it, which may begin with `~` or `latest`."""
    path = Path(typed).expanduser()
    if path.parts[:1] != (LATEST,) or Path(LATEST).is_dir():
        return path
    if not (found := runs_under(OUTPUTS)):
        raise InputError(f"{LATEST}: there is no run under {OUTPUTS}/ here. Name a folder.")
    return found[-1].joinpath(*path.parts[1:])


def opened(typed: str | os.PathLike[str]) -> RunFolder:
    return RunFolder.open(named(typed))
