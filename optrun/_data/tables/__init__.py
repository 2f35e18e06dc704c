"""Reads a table as people save it: any delimiter and encoding, decimal commas, titles, blank rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from optrun._base.errors import InputError, shorten, suggest
from optrun._data.files import read_text
from optrun._data.tables import cells
from optrun._data.tables.layout import find_columns, split_rows

_BYTES_IN_MEMORY = 20  # for each byte of a table, once it is cells
_VOTES = 100  # numbers that show the decimal mark, after which it is settled
_LABELS_HINT = "If it holds labels, name it in data.categorical or data.drop."
DROP_HINT = "To leave out such rows, set data.missing=drop."


@dataclass
class DataTable:
    """The cells of a user's file, in named columns that can be read as numbers or as categories."""

    path: Path
    names: list[str]
    columns: list[Sequence[str]]
    row_numbers: list[int]  # in the file, as a spreadsheet shows them
    decimal: str | None  # the decimal mark, if the user named it

    def find(self, key: str, name: str) -> int:
        """Return the index of a column, named in any letter case. `key` is the option that named it."""
        exact = [index for index, header in enumerate(self.names) if header == name]
        forms = (cells.loose_form(name), cells.loose_form(name.lstrip("#")))  # a header may be a comment
        similar = [index for index, header in enumerate(self.names) if cells.loose_form(header) in forms]
        found = exact or similar
        if not found:
            raise InputError(f"{key}={name}: {self.path} has no such column. {suggest(name, self.names)}")
        if len(found) > 1:
            raise InputError(f"{key}={name}: {self.path} has {len(found)} columns of that name.")
        return found[0]

    def is_numeric(self, column: int) -> bool:
        return cells.is_mostly_numeric(self.columns[column])

    def place(self, column: int, row: int) -> str:
        return f"{self.path}, row {self.row_numbers[row]}, column {self.names[column]}"

    def texts(self, column: int) -> list[str]:
        """Return a column's cells. Those that look the same are spelt as the first of them."""
        first_spellings: dict[str, str] = {}
        spelt = {}
        for cell in dict.fromkeys(self.columns[column]):
            spelt[cell] = first_spellings.setdefault(cells.visible_form(cell), cell)
        return [spelt[cell] for cell in self.columns[column]]

    def check_spellings(self, column: int) -> None:
        """Refuse texts such as `Cat`, `cat` and `cat.`, which may be one category or three."""
        texts, first_spellings = self.texts(column), dict[str, str]()
        for cell in dict.fromkeys(texts):
            first = first_spellings.setdefault(cells.loose_form(cell).rstrip("."), cell)
            if first != cell:
                raise InputError(
                    f"{self.place(column, texts.index(cell))}: {cell!r} and {first!r} may be "
                    "one category. Spell them alike, or keep them apart with data.categorical."
                )

    def numbers(self, column: int, gaps: bool = False) -> np.ndarray:
        """Return a column's values. With `gaps`, an empty cell is NaN, and so is a log's `nan` or `inf`."""
        mark, values = self._decimal_mark, []
        for row, cell in enumerate(self.columns[column]):
            if gaps and cell.lower() in ("", "nan", "inf"):
                values.append(np.nan)
            elif (value := cells.to_number(cell, mark)) is not None:
                values.append(value)
            else:
                fault = f"{shorten(cell)!r} is not a plain number" if cell else "the cell is empty"
                hint = DROP_HINT if cells.is_missing(cell) else _LABELS_HINT
                raise InputError(f"{self.place(column, row)}: {fault}, in a column of numbers. {hint}")
        return np.array(values)

    def missing_rows(self, column: int) -> set[int]:
        is_numeric = self.is_numeric(column)
        return {row for row, cell in enumerate(self.columns[column]) if cells.is_missing(cell, is_numeric)}

    def without(self, rows: set[int]) -> "DataTable":
        kept = [row for row in range(len(self.row_numbers)) if row not in rows]
        columns: list[Sequence[str]] = [[column[row] for row in kept] for column in self.columns]
        return replace(self, columns=columns, row_numbers=[self.row_numbers[row] for row in kept])

    @cached_property
    def _decimal_mark(self) -> str:
        if self.decimal:
            return self.decimal
        votes, doubtful = Counter[str](), None
        for column in filter(self.is_numeric, range(len(self.names))):
            for row, cell in enumerate(self.columns[column]):
                marks = cells.decimal_marks(cell)
                if len(marks) == 1:
                    votes[marks[0]] += 1
                elif marks and "," in cell:
                    doubtful = doubtful or (column, row)
                if votes.total() > _VOTES:
                    return votes.most_common(1)[0][0]
        if doubtful and not votes:
            column, row = doubtful
            raise InputError(
                f"{self.place(column, row)}: the comma in {self.columns[column][row]} may mark "
                "decimals or thousands. Set data.decimal=comma or data.decimal=point."
            )
        return votes.most_common(1)[0][0] if votes else "."


def read_table(
    key: str,
    path: Path,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    strict: bool = False,
) -> DataTable:
    """Read the file that the option `key` names. A guessed encoding is harmless if only numbers are used."""
    rows = split_rows(path, read_text(key, path, encoding, _BYTES_IN_MEMORY, may_guess=not strict))
    if not rows:
        raise InputError(f"{key}={path}: the file is empty.")
    names, columns, row_numbers = find_columns(path, rows, header, strict)
    if not row_numbers:
        raise InputError(f"{key}={path}: the table has a header and no rows.")
    return DataTable(path, names, columns, row_numbers, decimal)
