"""Files that are replaced atomically, and the place of the cache."""

import os
from pathlib import Path

import platformdirs


def replace_file(path: Path, content: str | bytes) -> None:
    """Write `path` so that a reader, or a crash, sees the old content or the new and nothing between."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("OPTRUN_CACHE") or platformdirs.user_cache_dir("optrun")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
