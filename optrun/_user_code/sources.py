"""Finds the user's source files, and what they import. Nothing is imported to find them."""

import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import cache_from_source, resolve_name
from pathlib import Path

NEVER_THE_USERS = {*sys.stdlib_module_names, "optrun", "torch", "numpy"}
_INSTALLED = {"site-packages", "dist-packages"}
# These find import statements many times faster than parsing. They also match in strings, which is harmless.
_IMPORTED_NAMES = re.compile(r"import\b[ \t]*(\((?:[^)#]|#.*)*\)|(?:[^\n#;\\]|\\\r?\n)+)")
_BEFORE_IMPORT = re.compile(r"(?:^|[;:])\s*(?:from\b\s*([\w.]+)\s*)?$")
_COMMENT_OR_ALIAS = re.compile(r"#.*|\bas\s+\w+")


def top_of(dotted: str) -> str:
    """Return the top-level package of a module or an import path."""
    return dotted.partition(".")[0]


def find_spec(name: str, package_path: Iterable[str] | None = None) -> ModuleSpec | None:
    """Find what a new process would import, whatever this one has imported under that name."""
    path = None if package_path is None else list(package_path)
    finders = (finder for finder in sys.meta_path if not type(finder).__module__.startswith("optrun."))
    return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)


def roots_of(top: str) -> list[Path]:
    """Return the folders that hold a top-level module or package."""
    spec = find_spec(top) if top.isidentifier() and top != "__main__" else None
    if spec is None:
        return []
    return [Path(place).parent for place in spec.submodule_search_locations or [spec.origin or ""]]


def is_installed(path: Path) -> bool:
    return not _INSTALLED.isdisjoint(path.parts)


def files_of_optrun() -> list[Path]:
    return sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".c", ".h"))


def fingerprints(import_paths: Iterable[str]) -> dict[str, str]:
    """Return the checksum of each file that these paths are in, and of the user's files that those import."""

    @cache
    def own_roots(top: str) -> list[Path]:
        return [] if top in NEVER_THE_USERS else [root for root in roots_of(top) if not is_installed(root)]

    found: dict[str, str] = {}
    waiting, visited = list(import_paths), set[str]()
    while waiting:
        if (module := waiting.pop()) in visited or not (roots := own_roots(top_of(module))):
            continue
        visited.add(module)
        parent, stem = module.rpartition(".")[0], module.replace(".", "/")
        waiting.append(parent)  # importing a.b runs a/__init__.py first
        for name, package in ((f"{stem}/__init__.py", module), (f"{stem}.py", parent)):
            if file := next(filter(Path.is_file, (root / name for root in roots)), None):
                source = file.read_bytes()
                found[name] = hashlib.sha256(source).hexdigest()
                waiting += imports_in(source.decode("utf-8-sig", "replace"), package)
    return dict(sorted(found.items()))


def imports_in(source: str, package: str) -> Iterator[str]:
    """Yield the dotted names that a source imports, also inside functions, which may run much later."""
    source = source.replace("\r\n", "\n").replace("\\\n", " ")
    for statement in _IMPORTED_NAMES.finditer(source):
        line_start = source.rfind("\n", 0, statement.start()) + 1
        before = _BEFORE_IMPORT.search(source[line_start : statement.start()])
        if not before:
            continue
        names = re.findall(r"[\w.]+", _COMMENT_OR_ALIAS.sub("", statement[1]))
        if not before[1]:
            yield from names
            continue
        with suppress(ImportError):  # a relative import that leads nowhere
            module = resolve_name(before[1], package)
            yield from (module, *(f"{module}.{name}" for name in names))


def drop_stale_bytecode(source: Path) -> None:
    """Delete bytecode that may predate an edit. Python misses one of the same size in the same second."""
    bytecode = Path(cache_from_source(str(source)))
    with suppress(OSError):
        if changed_at(source) >= bytecode.stat().st_mtime:
            bytecode.unlink()


def changed_at(file: Path) -> float:
    """Return when a file last changed. A copy can bring an old mtime along, but not an old ctime."""
    status = file.stat()
    return max(status.st_mtime, status.st_ctime)
