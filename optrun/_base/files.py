"""Files that are replaced atomically, and the place of the cache."""

import glob
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)  # seconds


def replace_file(path: Path, content: str | bytes, sync: bool = False) -> None:
    """Write `path` so that a reader, or a crash, sees the old content or the new and nothing between.

    With `sync` that holds for a power cut too, at the cost of waiting for the disk.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        if sync:
            _sync(partial, os.O_RDWR)
        _move(partial, path)
        if sync:
            with suppress(OSError):  # Windows and some network file systems cannot sync a folder
                _sync(path.parent, os.O_RDONLY)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _move(source: Path, target: Path) -> None:
    """Rename a file, with retries on Windows, which refuses while another program has the target open."""
    for pause in _PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def files_named(pattern: str) -> list[Path]:
    """Return the file of this name, or else those that it matches as a glob, in the order of their names."""
    path = Path(pattern)
    if path.is_file():
        return [path]
    # The folders that exist are taken as they are spelt, even with brackets in their names.
    root = next((folder for folder in path.parents if folder.is_dir()), Path())
    names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted(filter(Path.is_file, (root / name for name in names)))


def cache_folder(name: str) -> Path:
    """Return a folder of the cache to read from. It may not exist."""
    return Path(os.environ.get("OPTRUN_CACHE") or platformdirs.user_cache_dir("optrun")) / name


def store_with_checksum(folder: Path, name: str, suffix: str, content: bytes) -> Path:
    """Store machine code under a name that carries its checksum. Damaged code could crash the process."""
    path = folder / f"{name}.{checksum(content)}{suffix}"
    replace_file(path, content)
    return path


def find_intact(folder: Path, name: str, suffix: str) -> Path | None:
    """Return the file that `store_with_checksum` wrote, if it can be read and is undamaged."""
    with suppress(OSError):
        for path in folder.glob(f"{name}.*{suffix}"):
            if path.name == f"{name}.{checksum(path.read_bytes())}{suffix}":
                return path
    return None


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@contextmanager
def writable_cache(name: str) -> Iterator[Path]:
    """Yield a folder of the cache, or a temporary one if the cache cannot be written."""
    folder = cache_folder(name)
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        yield folder
