"""Carries the user's modules to workers that share no disk, and that may serve other runs between jobs."""

import hashlib
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from optrun import _presets


class _Unpacked(NamedTuple):
    folder: str
    imported: dict[str, ModuleType]


_unpacked: dict[str, _Unpacked] = {}  # in a worker, by digest


class ShippedModules:
    """The modules and packages in `folder` that are targets, or that this process has imported."""

    def __init__(self, folder: Path, targets: list[str]) -> None:
        names = (
            {name.partition(".")[0] for name in (*sys.modules, *targets)} - {"optrun"} if targets else set()
        )
        paths = sorted(path for name in names for path in _files_of(folder, name))
        self.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        self.tops = {Path(name).parts[0].removesuffix(".py") for name in self.files}
        self.digest = hashlib.sha256(repr(self.files).encode()).hexdigest()

    @contextmanager
    def importable(self, scratch: Path) -> Iterator[None]:
        """Only within this block, since another run's modules may have the same names."""
        if self.digest not in _unpacked:
            _unpacked[self.digest] = _Unpacked(self._write(scratch), {})
        folder, imported = _unpacked[self.digest]
        hidden = self._take_imported()
        sys.modules.update(imported)
        _presets.search_for_modules(folder)
        try:
            yield
        finally:
            sys.path.remove(folder)
            imported.update(self._take_imported())
            sys.modules.update(hidden)

    def _write(self, scratch: Path) -> str:
        folder = tempfile.mkdtemp(dir=scratch)
        for name, content in self.files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return folder

    def _take_imported(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self.tops]
        return {name: sys.modules.pop(name) for name in names}


def _files_of(folder: Path, name: str) -> list[Path]:
    if (folder / f"{name}.py").is_file():
        return [folder / f"{name}.py"]
    is_package = (folder / name).is_dir() and str(folder / name) in list(
        getattr(sys.modules.get(name), "__path__", ())
    )
    return list((folder / name).rglob("*.py")) if is_package else []
