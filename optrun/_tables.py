"""Reads a CSV file as people save it: any delimiter and encoding, decimal commas, titles, blank rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from unicodedata import normalize

import numpy as np

from optrun import _limits
from optrun._errors import InputError, shorten, suggest


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+)"
    return re.compile(rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(other + " '’")) for mark, other in (".,", ",.")
}
# Amounts such as $12, (3.5) or 40% are not read, but they must not pass for categories either.
_DECORATION = " $€£¥%()'-"
_MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null"}


def _tidy(cell: str) -> str:
    """Text that looks the same is the same: macOS splits accents off, and some keyboards type wide digits."""
    return normalize("NFKC", cell).strip()


def _looks_numeric(cell: str) -> bool:
    bare = cell.strip(_DECORATION)
    return any(pattern.fullmatch(bare) for pattern in _NUMBERS.values())


def _is_mostly_numeric(cells: Sequence[str]) -> bool:
    filled = Counter(cell for cell in cells if cell.lower() not in _MISSING)
    return 2 * sum(count for cell, count in filled.items() if _looks_numeric(cell)) > filled.total()


@dataclass
class Table:
    path: Path
    names: list[str]
    columns: list[Sequence[str]]
    rows: list[int]  # each row's number in the file, as a spreadsheet shows it
    decimal: str | None = None

    def find(self, key: str, name: str) -> int:
        """The index of a column, named in any letter case. `key` is the option that named it."""
        exact = [index for index, each in enumerate(self.names) if each == name]
        found = exact or [i for i, each in enumerate(self.names) if each.casefold() == _tidy(name).casefold()]
        if not found:
            raise InputError(f"{key}={name}: {self.path} has no such column. {suggest(name, self.names)}")
        if len(found) > 1:
            raise InputError(f"{key}={name}: {self.path} has {len(found)} columns of that name.")
        return found[0]

    def is_numeric(self, column: int) -> bool:
        return _is_mostly_numeric(self.columns[column])

    def place(self, column: int, row: int) -> str:
        return f"{self.path}, row {self.rows[row]}, column {self.names[column]}"

    def check_spellings(self, column: int) -> None:
        """`Cat`, `cat` and `cat.` may be one category or three."""
        spellings: dict[str, str] = {}
        for cell in dict.fromkeys(self.columns[column]):
            if (other := spellings.setdefault(cell.casefold().rstrip("."), cell)) != cell:
                raise InputError(
                    f"{self.place(column, self.columns[column].index(cell))}: {cell!r} and {other!r} may be "
                    "one category. Spell them alike, or keep them apart with data.categorical."
                )

    def numbers(self, column: int, gaps: bool = False) -> np.ndarray:
        """A column's values. With `gaps`, an empty cell is NaN, and so is the `nan` or `inf` of a log."""
        pattern, values = _NUMBERS[self._decimal_mark], []
        for row, cell in enumerate(self.columns[column]):
            if gaps and cell.lower() in ("", "nan", "inf"):
                values.append(np.nan)
            elif pattern.fullmatch(cell):
                values.append(float(cell.translate(_TO_PYTHON[self._decimal_mark])))
            else:
                problem = f"{shorten(cell)!r} is not a plain number" if cell else "the cell is empty"
                raise InputError(f"{self.place(column, row)}: {problem}, in a column of numbers.")
        return np.array(values)

    @cached_property
    def _decimal_mark(self) -> str:
        if self.decimal:
            return self.decimal
        votes, doubtful = Counter[str](), None
        for column in filter(self.is_numeric, range(len(self.names))):
            for row, cell in enumerate(self.columns[column]):
                marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
                if len(marks) == 1:
                    votes[marks[0]] += 1
                elif marks and "," in cell:
                    doubtful = doubtful or (column, row)
                if votes.total() > 100:
                    return votes.most_common(1)[0][0]
        if doubtful and not votes:
            raise InputError(
                f"{self.place(*doubtful)}: the comma in {self.columns[doubtful[0]][doubtful[1]]} may mark "
                "decimals or thousands. Set data.decimal=comma or data.decimal=point."
            )
        return votes.most_common(1)[0][0] if votes else "."


def _read_rows(key: str, path: Path) -> list[tuple[int, list[str]]]:
    import clevercsv

    if not path.is_file():
        raise InputError(f"{key}={path}: there is no such file.")
    _limits.check_memory(f"{key}={path}", path.stat().st_size * 20)
    try:
        rows = clevercsv.read_table(str(path), num_chars=20_000)
    except (OSError, UnicodeError, clevercsv.Error, clevercsv.exceptions.NoDetectionResult) as error:
        raise InputError(f"{key}={path}: it cannot be read as a CSV table. {error}".strip()) from None
    stripped = ([_tidy(cell) for cell in row] for row in rows)
    return [(number, row) for number, row in enumerate(stripped, 1) if any(row)]


def _extent(row: list[str]) -> int:
    return max(index for index, cell in enumerate(row, 1) if cell)


def read_table(key: str, path: Path, header: bool | None = None, decimal: str | None = None) -> Table:
    rows = _read_rows(key, path)
    if not rows:
        raise InputError(f"{key}={path}: the file is empty.")
    # Titles are the leading rows that fill fewer cells than the table does.
    usual = Counter(sum(map(bool, row)) for _, row in rows[-1000:]).most_common(1)[0][0]
    start = next(
        index for index, (_, row) in enumerate(rows) if sum(map(bool, row)) >= min(usual, max(2, usual - 1))
    )
    rows, width = rows[start:], _extent(rows[start][1])
    for number, row in rows:
        if _extent(row) > width:
            raise InputError(
                f"{path}, row {number}: it has {_extent(row)} cells, and row {rows[0][0]} has {width}."
            )
    padded = ((row + [""] * width)[:width] for _, row in rows)
    columns = [column for column in zip(*padded, strict=True) if any(column)]
    numbers = [number for number, _ in rows]
    if not (_has_header(columns) if header is None else header):
        return Table(path, [str(index) for index in range(1, len(columns) + 1)], [*columns], numbers, decimal)
    if len(rows) == 1:
        raise InputError(f"{key}={path}: the table has a header and no rows.")
    return Table(path, [each[0] for each in columns], [each[1:] for each in columns], numbers[1:], decimal)


def _has_header(columns: Sequence[Sequence[str]]) -> bool:
    heads = [column[0] for column in columns if _is_mostly_numeric(column[1:1000])]
    if not heads or not all(map(_looks_numeric, heads)):
        return True
    # Columns named 0, 1, 2 or 2024, 2025, 2026.
    return (
        len(heads) > 2
        and all(map(str.isdecimal, heads))
        and all(int(a) + 1 == int(b) for a, b in pairwise(heads))
    )
