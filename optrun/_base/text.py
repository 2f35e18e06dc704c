"""Values as the text of tables, CSV files and commands."""

import csv
import io
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import Any

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")  # in a spreadsheet


def show(value: Any) -> str:
    """Return a value as the command line spells it, without quotes."""
    if isinstance(value, list):
        return f"[{','.join(map(show, value))}]"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def to_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Return CSV in which None is an empty cell, and no text is a formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, str) and value.startswith(_STARTS_A_FORMULA):
            return f"'{value}"
        return show(value) if isinstance(value, list | bool | dict) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()


def command_of(words: Sequence[str]) -> str:
    """Return the optrun command with these words, quoted for a shell."""
    return " ".join(map(shell_word, ["optrun", *words]))


def shell_word(word: str) -> str:
    """Quote a word, if it needs that, for this system's shell."""
    if sys.platform == "win32":
        return _windows_word(word)
    # Hydra's single quotes read better inside double ones, where the shell would change nothing.
    fits_double_quotes = not set(word) & set('"$`!\\')
    return f'"{word}"' if "'" in word and fits_double_quotes else shlex.quote(word)


def _windows_word(word: str) -> str:
    """Quote for cmd.exe, which has only double quotes. `subprocess.list2cmdline` would leave & and | bare."""
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    # A backslash escapes only where a quote follows, and that may be the closing one.
    doubled = re.sub(r'\\+(?="|\Z)', lambda backslashes: backslashes[0] * 2, word)
    return '"' + doubled.replace('"', '\\"') + '"'
