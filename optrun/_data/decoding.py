"""Turns a file into text."""

from pathlib import Path

from optrun._base import limits
from optrun._base.errors import InputError

# A table has few accents to judge by. Thai, Baltic and Vietnamese would claim many that are in cp1252.
_MISTAKEN_FOR_WESTERN = ("cp874", "tis-620", "cp1257", "cp1258")


def read_text(key: str, path: Path, encoding: str | None, growth: int, may_guess: bool) -> str:
    """Read a file in `encoding`, or in the one detected. Unicode shows itself, and any other is a guess.

    `growth` is the memory that the caller will need for each byte of the file.
    """
    if not path.is_file():
        raise InputError(f"{key}={path}: there is no such file.")
    limits.check_memory(f"{key}={path}", path.stat().st_size * growth)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{key}={path}: {error.strerror}.") from None
    name = encoding or _detected(content)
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
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise InputError(f"{path}, line {line}: it holds a NUL, so it is damaged or not in {name}.")
    return text


def _detected(content: bytes) -> str | None:
    import chardet

    found = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=_MISTAKEN_FOR_WESTERN,
        prefer_superset=True,
    )
    return found["encoding"]
