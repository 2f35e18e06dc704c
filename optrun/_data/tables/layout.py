"""Finds the table among a file's rows: where its titles end, and whether it has a header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from optrun._base.errors import InputError
from optrun._data.tables.cells import is_missing, is_mostly_numeric, looks_numeric
from optrun._data.tables.rows import Row

_SAMPLE_ROWS = 1000
_COMMENT_MARK = re.compile(r"^#+\s*(?!of\b)(?=\w)")  # but `#` and `# of rooms` are names
_PROSE = re.compile(r"[,;] \S")


def find_columns(
    path: Path, rows: list[Row], header: bool | None
) -> tuple[list[str], list[Sequence[str]], list[int]]:
    """Return the names of the columns, their cells, and the number of each row of data in the file."""
    body = _Body(rows[len(rows) // 2 :][-_SAMPLE_ROWS:])
    start = next((at for at in range(len(rows) - 1) if not body.starts_with_title(rows[at : at + 3])), 0)
    first, *rest = rows[start:]
    rest = [row for row in rest if not (row.is_comment and row.filled < body.least_filled)]
    if body.holds_numbers(first):
        width = max(first.extent, min(len(first.cells), body.width))  # its last cells may be missing
    else:
        first = first if header is False else _as_header(first, rest)
        width = first.extent
    for row in rest:
        if any(row.cells[width:]):
            raise InputError(
                f"{path}, row {row.number}: it has {row.extent} cells, and row {first.number} has {width}."
            )
    padded = (row.padded(width) for row in (first, *rest))
    columns: list[Sequence[str]] = [column for column in zip(*padded, strict=True) if any(column)]
    numbers = [row.number for row in (first, *rest)]
    if header or (header is None and _has_header(columns)):
        return [column[0] for column in columns], [column[1:] for column in columns], numbers[1:]
    return [str(index) for index in range(1, len(columns) + 1)], columns, numbers


class _Body:
    """What rows of data look like, judged by some that are too far down to be titles."""

    def __init__(self, rows: Sequence[Row]) -> None:
        extents = Counter(row.extent for row in rows)
        self.width, self.widest = extents.most_common(1)[0][0], max(extents)
        usual = Counter(row.filled for row in rows).most_common(1)[0][0]
        self.least_filled = min(usual, max(2, usual - 1))  # a header may leave an index nameless
        columns = zip(*(row.padded(self.width) for row in rows), strict=True)
        self.numeric_columns = [index for index, cells in enumerate(columns) if is_mostly_numeric(cells)]
        self.has_prose = 2 * sum(bool(_PROSE.search(row.line)) for row in rows) > len(rows)
        self.has_comment_marks = 2 * sum(row.is_comment for row in rows) > len(rows)

    def _in_numeric_columns(self, row: Row) -> list[str]:
        cells = row.padded(self.width)
        return [cells[index] for index in self.numeric_columns if not is_missing(cells[index])]

    def holds_numbers(self, row: Row) -> bool:
        cells = self._in_numeric_columns(row)
        return bool(cells) and all(map(looks_numeric, cells))

    def _holds_words(self, row: Row) -> bool:
        cells = self._in_numeric_columns(row)
        return 2 * sum(map(looks_numeric, cells)) < len(cells)

    def _is_remark(self, row: Row) -> bool:
        is_prose = bool(_PROSE.search(row.line)) and '"' not in row.line
        return (row.is_comment and not self.has_comment_marks) or (is_prose and not self.has_prose)

    def starts_with_title(self, rows: Sequence[Row]) -> bool:
        """Tell whether the first row is a title. It may hold the delimiter, so other signs have to tell."""
        row, below = rows[:2]
        if row.filled < self.least_filled:
            return True
        if self._is_remark(row) and not self.width <= row.extent <= self.widest:
            return True
        gaps = [lower.number - upper.number for upper, lower in pairwise(rows)]
        is_set_apart = gaps[0] > gaps[-1]
        if not self.numeric_columns:
            return self._is_remark(row) and is_set_apart
        if self.holds_numbers(row) or not self._holds_words(below):
            return False  # no header can follow
        is_other_width = row.filled < below.filled or row.extent > max(below.extent, self.widest)
        return self._is_remark(row) or is_set_apart or is_other_width


def _as_header(header: Row, below: Sequence[Row]) -> Row:
    """Remove a comment's mark, and add the empty name that R and pandas leave out above row names."""
    names = [_COMMENT_MARK.sub("", header.cells[0]), *header.cells[1:]]
    is_one_short = all(len(row.cells) == len(names) + 1 for row in below)
    if is_one_short and any(row.cells[-1] for row in below) and _start_with_row_names(below):
        names.insert(0, "")
    return header._replace(cells=names)


def _start_with_row_names(rows: Sequence[Row]) -> bool:
    cells = [row.cells[0] for row in rows]
    are_distinct = len(set(cells)) == len(cells)
    return are_distinct and (all(map(str.isdecimal, cells)) or not any(map(looks_numeric, cells)))


def _has_header(columns: Sequence[Sequence[str]]) -> bool:
    heads = [column[0] for column in columns if is_mostly_numeric(column[1:_SAMPLE_ROWS])]
    heads = [head for head in heads if not is_missing(head)]
    has_nameless_index = not columns[0][0]
    if has_nameless_index:
        return True
    if not heads or not all(map(looks_numeric, heads)):
        # A name is not among its column's values.
        return not all(column[0] in column[1:] for column in columns if not looks_numeric(column[0]))
    # Numbers are names only if they count up, as 0, 1, 2 or 2024, 2025, 2026 do.
    if len(heads) < 3 or not all(map(str.isdecimal, heads)):
        return False
    return all(int(left) + 1 == int(right) for left, right in pairwise(heads))
