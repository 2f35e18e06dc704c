"""Carries the user's modules to workers that share no disk, and that may serve other runs between jobs."""

import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from optrun._schema import presets
from optrun._user_code.watching import Watch


class _Unpacked(NamedTuple):
    folder: str
    watch: Watch


_unpacked: dict[str, _Unpacked] = {}  # in a worker, by command


class ShippedModules:
    """The modules and packages in `folder` that are targets, or that this process has imported."""

    def __init__(self, folder: Path, targets: list[str]) -> None:
        names = (
            {name.partition(".")[0] for name in (*sys.modules, *targets)} - {"optrun"} if targets else set()
        )
        paths = sorted(path for name in names for path in _files_of(folder, name))
        self.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        # Equal files are no cause to share modules with another command: what they read may have changed.
        self.command = uuid.uuid4().hex

    @contextmanager
    def importable(self, scratch: Path) -> Iterator[Watch]:
        """Only within this block, since another run's modules may have the same names."""
        if self.command not in _unpacked:
            _unpacked[self.command] = _Unpacked(self._write(scratch), Watch())
        folder, watch = _unpacked[self.command]
        presets.search_for_modules(folder)
        try:
            with watch.active(modules_may_stay=False):
                yield watch
        finally:
            sys.path.remove(folder)

    def _write(self, scratch: Path) -> str:
        folder = tempfile.mkdtemp(dir=scratch)
        for name, content in self.files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return folder


def _files_of(folder: Path, name: str) -> list[Path]:
    if (folder / f"{name}.py").is_file():
        return [folder / f"{name}.py"]
    is_package = (folder / name).is_dir() and str(folder / name) in list(
        getattr(sys.modules.get(name), "__path__", ())
    )
    return list((folder / name).rglob("*.py")) if is_package else []
