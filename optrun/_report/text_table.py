"""A table that is built once, for the terminal, HTML, CSV, Markdown and LaTeX."""

import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

from optrun._analysis.keys import Keys, keys_in, short_key
from optrun._base.text import show, to_csv

NONE = "–"  # a cell without a value
_GAP = 2  # characters between columns
_PAGE_WIDTH, _PAGE_LINES, _WIDEST_CELL = 84, 48, 36  # characters of small print, in LaTeX's article class
_SMALL_PRINT = r"\medskip\noindent{\footnotesize\setlength{\tabcolsep}{4pt}%"
_BEFORE_THE_POINT = re.compile(r"[^\d]*[\d,]*")
# What tabulate leaves as it is, and LaTeX would misread or lack.
_LATEX = str.maketrans(
    {"[": "{[}", "]": "{]}", "|": "$|$", "–": "--", "±": r"$\pm$", "µ": r"$\mu$", "×": r"$\times$"}
    | {"≥": r"$\geq$", "≤": r"$\leq$", "≈": r"$\approx$"}
)


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[str]
    values: dict[str, list[Any]] = field(default_factory=dict)  # its columns in the CSV file, unrounded
    is_text: bool = False  # text stands before the numbers, flush left
    is_key: bool = False  # it names the row, so every part of a split table has it
    is_detail: bool = False  # it is the first to move to a second table

    def lined_up(self, space: str = " ") -> list[str]:
        """Return the cells, with the decimal points of the values, and of those after a ±, in line."""
        if self.is_text:
            return self.cells
        values, signs, spreads = zip(*(cell.partition(" ± ") for cell in self.cells), strict=True)
        no_sign = space * len(" ± ") if any(signs) else ""
        parts = zip(_at_the_point(values, space), signs, _at_the_point(spreads, space), strict=True)
        return [value + (sign or no_sign) + spread for value, sign, spread in parts]


def key_columns(all_keys: Sequence[Keys]) -> list[Column]:
    """Return a column for each key. A row that lacks the key is empty there, and a null is spelt out."""
    names, columns = keys_in(all_keys), []
    for name in names:
        cells = [show(keys.get(name, "")) for keys in all_keys]
        values = [show(None) if keys.get(name, "") is None else keys.get(name) for keys in all_keys]
        columns.append(Column(short_key(name, names), cells, {name: values}, is_text=True, is_key=True))
    return columns


@dataclass(frozen=True)
class TextTable:
    columns: list[Column]
    title: str = ""
    note: str = ""
    commands: Sequence[str] = ()  # that repeat each row
    marked: Sequence[int] = ()  # the rows that stand out

    @property
    def shown(self) -> list[Column]:
        return sorted(self.columns, key=lambda column: not column.is_text)

    @property
    def header(self) -> list[str]:
        return [column.heading for column in self.shown]

    @property
    def text_columns(self) -> int:
        return sum(column.is_text for column in self.shown)

    def rows(self, space: str = " ") -> list[list[str]]:
        return [list(row) for row in zip(*(column.lined_up(space) for column in self.shown), strict=True)]

    def split(self, width: int) -> list["TextTable"]:
        """Return tables of at most `width` characters, if headings wrap, that together show every column."""
        return [replace(self, columns=part) for part in _split(self.shown, width, _width_in_a_terminal)]

    def to_csv(self) -> str:
        columns = {name: values for column in self.columns for name, values in column.values.items()}
        return to_csv([list(columns), *zip(*columns.values(), strict=True)])

    def to_markdown(self) -> str:
        def escaped(cell: str) -> str:
            # An underscore inside a word is plain text already.
            return re.sub(r"[\\`*\[\]<>|$&~]|\b_|_\b", r"\\\g<0>", cell)

        rows = zip(*(map(escaped, column.cells) for column in self.shown), strict=True)
        return _tabulated(self.shown, list(map(escaped, self.header)), rows, "pipe")

    def to_latex(self) -> str:
        """Return one tabular, or as many as it takes to fit the page of an article."""
        tabulars = []
        for part in _split(self.shown, _PAGE_WIDTH, _width_on_a_page):
            header, lines = [column.heading for column in part], list[Sequence[str]]()
            for row in zip(*(column.cells for column in part), strict=True):
                wrapped = (textwrap.wrap(cell, _WIDEST_CELL) or [""] for cell in row)
                lines += zip_longest(*wrapped, fillvalue="")
            for start in range(0, len(lines), _PAGE_LINES):
                page = lines[start : start + _PAGE_LINES]
                tabulars.append(_tabulated(part, header, page, "latex_booktabs"))
        return "\n".join(f"{_SMALL_PRINT}\n{tabular.translate(_LATEX).rstrip()}}}\n" for tabular in tabulars)


def _tabulated(columns: Sequence[Column], header: list[str], rows: Iterable[Sequence[str]], form: str) -> str:
    from tabulate import tabulate

    header, *lines = ([" ".join(cell.split()) for cell in row] for row in (header, *rows))
    sides = ["left" if column.is_text else "right" for column in columns]
    return tabulate(lines, header, form, disable_numparse=True, colalign=sides) + "\n"


def _width_on_a_page(column: Column) -> int:
    return max(len(column.heading), *(min(len(cell), _WIDEST_CELL) for cell in column.cells))


def _width_in_a_terminal(column: Column) -> int:
    return max(map(len, (*column.heading.split(), *column.lined_up())))


def _split(columns: list[Column], room: int, width_of: Callable[[Column], int]) -> list[list[Column]]:
    def width(part: Sequence[Column]) -> int:
        return sum(map(width_of, part)) + _GAP * (len(part) - 1)

    if width(columns) <= room:
        return [columns]
    keys = [column for column in columns if column.is_key]
    if width(keys) > room * 2 / 3:
        keys = keys[:1]
    others = [column for column in columns if not any(column is key for key in keys)]
    parts: list[list[Column]] = []
    for column in sorted(others, key=lambda column: column.is_detail):
        if not parts or column.is_detail != parts[-1][-1].is_detail or width([*parts[-1], column]) > room:
            parts.append(list(keys))
        parts[-1].append(column)
    return parts


def _at_the_point(numbers: Sequence[str], space: str) -> list[str]:
    heads = [len(match[0]) if (match := _BEFORE_THE_POINT.match(number)) else 0 for number in numbers]
    widest_head = max(heads)
    padded = [space * (widest_head - head) + number for number, head in zip(numbers, heads, strict=True)]
    width = max(map(len, padded))
    return [number.ljust(width, space) for number in padded]
