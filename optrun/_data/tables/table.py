"""A table's columns, as numbers or as categories."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from optrun._base.errors import InputError, shorten, suggest
from optrun._data.tables import cells

_VOTES = 100  # numbers that show the decimal mark, after which it is settled
_LABELS_HINT = "If it holds labels, name it in data.categorical or data.drop."
DROP_HINT = "To leave out such rows, set data.missing=drop."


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
        spellings = (cells.roughly(name), cells.roughly(name.lstrip("#")))  # a header may be a comment
        found = exact or [index for index, each in enumerate(self.names) if cells.roughly(each) in spellings]
        if not found:
            raise InputError(f"{key}={name}: {self.path} has no such column. {suggest(name, self.names)}")
        if len(found) > 1:
            raise InputError(f"{key}={name}: {self.path} has {len(found)} columns of that name.")
        return found[0]

    def is_numeric(self, column: int) -> bool:
        return cells.is_mostly_numeric(self.columns[column])

    def place(self, column: int, row: int) -> str:
        return f"{self.path}, row {self.rows[row]}, column {self.names[column]}"

    def texts(self, column: int) -> list[str]:
        """Cells that look the same are spelt as the first of them."""
        first_spelling: dict[str, str] = {}
        spelt = {
            cell: first_spelling.setdefault(cells.as_it_looks(cell), cell)
            for cell in dict.fromkeys(self.columns[column])
        }
        return [spelt[cell] for cell in self.columns[column]]

    def check_spellings(self, column: int) -> None:
        """`Cat`, `cat` and `cat.` may be one category or three."""
        spellings: dict[str, str] = {}
        for cell in dict.fromkeys(texts := self.texts(column)):
            if (other := spellings.setdefault(cells.roughly(cell).rstrip("."), cell)) != cell:
                raise InputError(
                    f"{self.place(column, texts.index(cell))}: {cell!r} and {other!r} may be "
                    "one category. Spell them alike, or keep them apart with data.categorical."
                )

    def numbers(self, column: int, gaps: bool = False) -> np.ndarray:
        """A column's values. With `gaps`, an empty cell is NaN, and so is the `nan` or `inf` of a log."""
        mark, values = self._decimal_mark, []
        for row, cell in enumerate(self.columns[column]):
            if gaps and cell.lower() in ("", "nan", "inf"):
                values.append(np.nan)
            elif (value := cells.to_number(cell, mark)) is not None:
                values.append(value)
            else:
                problem = f"{shorten(cell)!r} is not a plain number" if cell else "the cell is empty"
                hint = DROP_HINT if cells.is_missing(cell) else _LABELS_HINT
                raise InputError(f"{self.place(column, row)}: {problem}, in a column of numbers. {hint}")
        return np.array(values)

    def missing_rows(self, column: int) -> set[int]:
        is_numeric = self.is_numeric(column)
        return {row for row, cell in enumerate(self.columns[column]) if cells.is_missing(cell, is_numeric)}

    def without(self, lacking: Mapping[int, set[int]]) -> tuple["Table", Counter[str]]:
        """Leave out the rows that `lacking` gives for any column, and count them by the column's name."""
        kept = sorted(set(range(len(self.rows))).difference(*lacking.values()))
        columns: list[Sequence[str]] = [[column[row] for row in kept] for column in self.columns]
        counts = Counter({self.names[column]: len(rows) for column, rows in lacking.items() if rows})
        return replace(self, columns=columns, rows=[self.rows[row] for row in kept]), counts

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
            raise InputError(
                f"{self.place(*doubtful)}: the comma in {self.columns[doubtful[0]][doubtful[1]]} may mark "
                "decimals or thousands. Set data.decimal=comma or data.decimal=point."
            )
        return votes.most_common(1)[0][0] if votes else "."
