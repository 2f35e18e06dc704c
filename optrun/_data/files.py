"""Gets at the files that hold data: decodes the user's, and downloads published ones into the cache."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._base.files import cache_folder, writable_cache

# A table has few accents to judge by. Thai, Baltic and Vietnamese would claim many that are in cp1252.
_MISTAKEN_FOR_WESTERN = ("cp874", "tis-620", "cp1257", "cp1258")


def read_text(key: str, path: Path, encoding: str | None, growth: int, may_guess: bool) -> str:
    """Read a file in `encoding`, or in the one detected. Unless that is Unicode or ASCII, it is a guess.

    `key` is the option that named the file. `growth` is the memory that the caller needs for each byte of it.
    """
    if not path.is_file():
        raise InputError(f"{key}={path}: there is no such file.")
    limits.check_memory(f"{key}={path}", path.stat().st_size * growth)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{key}={path}: {error.strerror}.") from None
    name = encoding or _detect_encoding(content)
    if name is None:
        raise InputError(
            f"{key}={path}: it is not a text file. Save it as plain text, or a table as CSV. "
            "If it is text, set data.encoding."
        )
    if not (encoding or may_guess or content.isascii() or name.lower().startswith("utf")):
        raise InputError(
            f"{key}={path}: it is not in UTF-8, and its encoding cannot be told for sure. Save it as UTF-8, "
            "or set data.encoding, such as cp1252 for Windows and Excel in Western languages."
        )
    try:
        text = content.decode(name).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"data.encoding={name}: there is no such encoding. Try utf-8 or cp1252.") from None
    except UnicodeError as error:
        if "end of data" in str(error) or "truncated" in str(error):
            raise InputError(
                f"{key}={path}: its last character is cut off, or it is not in {name}."
            ) from None
        raise InputError(f"{key}={path}: it is not in {name}. Set data.encoding. {error}.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line}: it holds a NUL, so it is damaged or not in {name}.")
    return text


def _detect_encoding(content: bytes) -> str | None:
    import chardet

    found = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=_MISTAKEN_FOR_WESTERN,
        prefer_superset=True,
    )
    return found["encoding"]


@contextmanager
def downloaded(name: str, address: str, checksums: Mapping[str, str], advice: str) -> Iterator[Path]:
    """Yield a folder with the files that `checksums` names. `advice` tells the user how to do without."""
    import pooch

    cached = cache_folder(f"data/{name}")
    is_cached = all(os.access(cached / file, os.R_OK) for file in checksums)
    with nullcontext(cached) if is_cached else writable_cache(f"data/{name}") as folder:
        for file, checksum in checksums.items():
            try:
                pooch.retrieve(address + file, checksum, fname=file, path=folder)  # only checks a cached one
            except (OSError, ValueError) as error:
                is_damaged = type(error) is ValueError
                cause = "has the wrong checksum" if is_damaged else f"failed ({type(error).__name__})"
                raise InputError(f"data={name}: the download of {address}{file} {cause}. {advice}") from None
        yield folder
