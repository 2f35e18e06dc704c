"""Printing. The user's text is never read as markup or as control codes."""

import re
from collections.abc import Collection

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

out = Console(markup=False, highlight=False, emoji=False)
_errors = Console(markup=False, highlight=False, emoji=False, stderr=True)


def plain(text: str, style: str = "") -> Text:
    """Return text without control codes, and with only the characters that the terminal can encode."""
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)
    return Text(text.encode(out.encoding, "replace").decode(out.encoding), style)


def say(text: str = "", style: str = "", label: str = "") -> None:
    # What follows a label is a path or a command. It is not broken, so that it can be copied.
    keep_whole = bool(label) or not out.is_terminal
    out.print(Text.assemble(plain(label, "bold"), plain(text, style)), soft_wrap=keep_whole)


def say_error(text: str, label: str = "error: ") -> None:
    _errors.print(Text.assemble((label, "bold red"), plain(text)), soft_wrap=True)


def explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "This machine ran out of memory. Try less data or a smaller model, or resume with more free."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)


def fits_unwrapped(header: list[str], rows: list[list[str]]) -> bool:
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    return sum(widths) <= _room(len(header))


def _room(columns: int) -> int:
    """Return the width that is left for cells."""
    return (out.width if out.is_terminal else 10_000) - 2 * (columns - 1)


def show_table(
    header: list[str], rows: list[list[str]], text_columns: int, marked: Collection[int] = ()
) -> None:
    """Print every value whole. In a narrow terminal, headings and then long text wrap at their spaces."""
    columns = list(zip(header, *rows, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    room = _room(len(columns))
    if sum(widths) > room:
        widths = [max(map(cell_len, (*name.split(), *cells))) for name, *cells in columns]
    for index in sorted(range(text_columns), key=lambda index: -widths[index]):
        longest_word = max(map(cell_len, " ".join(columns[index]).split()), default=0)
        widths[index] = max(longest_word, widths[index] - max(0, sum(widths) - room))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, (name, width) in enumerate(zip(header, widths, strict=True)):
        heading = plain(name)
        heading.justify = "left" if index < text_columns else "right"
        table.add_column(heading, width=width)
    for index, row in enumerate(rows):
        # rich would justify numbers without the spaces at their ends, which line them up.
        row = [*row[:text_columns], *map(str.rjust, row[text_columns:], widths[text_columns:])]
        table.add_row(*map(plain, row), style="bold" if index in marked else "")
    lines = out.render(table, out.options.update_width(sum(widths) + 2 * len(columns)))
    out.print(Segments(lines), crop=False)
