"""Values as the text of tables, CSV files and commands."""

import csv
import io
import shlex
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

    def quoted(word: str) -> str:
        # Hydra's single quotes read better inside double ones, where the shell would change nothing.
        fits_double_quotes = not set(word) & set('"$`!\\')
        return f'"{word}"' if "'" in word and fits_double_quotes else shlex.quote(word)

    return " ".join(map(quoted, ["optrun", *words]))
