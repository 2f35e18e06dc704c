"""Carries the user's modules to workers that share no disk, and that may serve other runs between jobs."""

import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from optrun._schema import presets
from optrun._user_code.watching import Watch

_unpacked: dict[str, tuple[str, Watch]] = {}  # in a worker: each command's folder of modules, and its watch


class ShippedModules:
    """The modules and packages in `folder` that are targets, or that this process has imported."""

    def __init__(self, folder: Path, targets: list[str]) -> None:
        modules = [*sys.modules, *targets] if targets else []
        names = {module.partition(".")[0] for module in modules} - {"optrun"}
        paths = sorted(path for name in names for path in _files_of(folder, name))
        self.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        # Equal files are no cause to share modules with another command: what they read may have changed.
        self.command = uuid.uuid4().hex

    @contextmanager
    def importable(self, scratch: Path) -> Iterator[Watch]:
        """Make the modules importable within this block only, since another run's may have the same names."""
        if self.command not in _unpacked:
            _unpacked[self.command] = self._write(scratch), Watch()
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
    package = folder / name
    is_imported = package.is_dir() and str(package) in list(getattr(sys.modules.get(name), "__path__", ()))
    return list(package.rglob("*.py")) if is_imported else []
