"""Fingerprints of the user's source files. Nothing is imported to find them."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path

_NOT_THE_USERS = {*sys.stdlib_module_names, "optrun", "__main__"}
_INSTALLED = {"site-packages", "dist-packages"}


def fingerprints(import_paths: Iterable[str]) -> dict[str, str]:
    """The checksum of each file that these paths are in, and of the user's files that those import."""
    found: dict[str, str] = {}
    waiting = list(import_paths)
    while waiting:
        for root, file in _files_along(waiting.pop()):
            if (name := file.as_posix()) not in found:
                source = (root / file).read_bytes()
                found[name] = hashlib.sha256(source).hexdigest()
                waiting += _imports_in(source, package=".".join(file.parent.parts))
    return dict(sorted(found.items()))


def _files_along(dotted: str) -> Iterator[tuple[Path, Path]]:
    """Importing a.b.c runs a/__init__.py, then a/b.py or a/b/__init__.py, and so on."""
    parts = dotted.split(".")
    for root in _roots_of(parts[0]):
        for count in range(1, len(parts) + 1):
            stem = Path(*parts[:count])
            yield from (
                (root, file) for file in (stem / "__init__.py", Path(f"{stem}.py")) if (root / file).is_file()
            )


def _roots_of(top: str) -> list[Path]:
    """The folders on the module path that hold a module or package of the user's."""
    spec = None
    if top not in _NOT_THE_USERS:
        with suppress(ValueError):  # for a module that was made in memory
            spec = find_spec(top)
    if spec is None:
        return []
    places = spec.submodule_search_locations or [spec.origin or ""]
    return [Path(each).parent for each in places if _INSTALLED.isdisjoint(Path(each).parts)]


def _imports_in(source: bytes, package: str) -> Iterator[str]:
    """Those inside functions too, which may first run long after training starts."""
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):  # which fails its trials
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import that leads nowhere
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{each.name}" for each in node.names)
