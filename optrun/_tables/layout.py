"""Finds the table among a file's rows: where its titles end, and whether it has a header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from optrun._errors import InputError
from optrun._tables.cells import is_missing, is_mostly_numeric, looks_numeric
from optrun._tables.rows import Row

_SAMPLE_ROWS = 1000
_COMMENT_MARK = re.compile(r"^#+\s*(?!of\b)(?=\w)")  # but `#` and `# of rooms` are names
_PROSE = re.compile(r"[,;] \S")


def lay_out(
    path: Path, rows: list[Row], header: bool | None
) -> tuple[list[str], list[Sequence[str]], list[int]]:
    """The names of the columns, their cells, and the number of each row."""
    body = _Body(rows[len(rows) // 2 :][-_SAMPLE_ROWS:])
    start = next((at for at in range(len(rows) - 1) if not body.is_title(rows, at)), 0)
    first, *rest = rows[start:]
    rest = [row for row in rest if not (_is_comment(row) and _filled(row) < body.least_filled)]
    if header is not False and not body.holds_data(first):
        first = _as_header(first, rest)
    width = _extent(first)
    if rest and body.holds_data(first):
        width = max(width, min(len(first.cells), body.width))
    for row in rest:
        if len(row.cells) > width and _extent(row) > width:
            raise InputError(
                f"{path}, row {row.number}: it has {_extent(row)} cells, and row {first.number} has {width}."
            )
    padded = ((row.cells + [""] * width)[:width] for row in (first, *rest))
    columns = [column for column in zip(*padded, strict=True) if any(column)]
    numbers = [row.number for row in (first, *rest)]
    if _has_header(columns) if header is None else header:
        return [each[0] for each in columns], [each[1:] for each in columns], numbers[1:]
    return [str(index) for index in range(1, len(columns) + 1)], [*columns], numbers


def _extent(row: Row) -> int:
    return max(index for index, cell in enumerate(row.cells, 1) if cell)


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith("#")


class _Body:
    """What rows of data look like, judged by some that are too far down to be titles."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.width = Counter(map(_extent, rows)).most_common(1)[0][0]
        self.widest = max(map(_extent, rows))
        usual = Counter(map(_filled, rows)).most_common(1)[0][0]
        self.least_filled = min(usual, max(2, usual - 1))  # a header may leave an index nameless
        columns = zip(*((row.cells + [""] * self.width)[: self.width] for row in rows), strict=True)
        self.numeric = [index for index, cells in enumerate(columns) if is_mostly_numeric(cells)]
        self.has_prose = 2 * sum(bool(_PROSE.search(row.line)) for row in rows) > len(rows)
        self.has_marks = any(map(_is_comment, rows))

    def holds_data(self, row: Row) -> bool:
        cells = [row.cells[index] for index in self.numeric if index < len(row.cells)]
        return any(map(looks_numeric, cells)) and all(
            looks_numeric(each) or is_missing(each) for each in cells
        )

    def is_title(self, rows: Sequence[Row], at: int) -> bool:
        """A line that holds the delimiter has several cells too, so it must differ in some other way."""
        row, below = rows[at], rows[at + 1]
        if _filled(row) < self.least_filled:
            return True
        is_remark = (_is_comment(row) and not self.has_marks) or (
            bool(_PROSE.search(row.line)) and not self.has_prose and '"' not in row.line
        )
        if self.holds_data(below):
            return is_remark and not self.width <= _extent(row) <= self.widest
        is_narrower = _filled(row) < _filled(below) and bool(self.numeric) and not self.holds_data(row)
        is_wider = _extent(row) > max(self.widest, _extent(below))
        gaps = [later.number - each.number for each, later in pairwise(rows[at : at + 3])]
        is_set_apart = gaps[0] > gaps[-1] and not self.holds_data(row)
        if self.numeric:
            return is_remark or is_narrower or is_wider or is_set_apart
        return is_remark and (is_wider or is_set_apart or _extent(row) < self.width)


def _as_header(row: Row, below: Sequence[Row]) -> Row:
    """Without a comment's mark, and with a place for the row names that R and pandas leave it short of."""
    cells = [_COMMENT_MARK.sub("", row.cells[0]), *row.cells[1:]]
    is_one_short = all(len(each.cells) == len(cells) + 1 for each in below) and any(
        each.cells[-1] for each in below
    )
    labels = [each.cells[0] for each in below] if is_one_short else []
    are_names = len(set(labels)) == len(labels) and (
        all(map(str.isdecimal, labels)) or not any(map(looks_numeric, labels))
    )
    return row._replace(cells=["", *cells] if is_one_short and are_names else cells)


def _has_header(columns: Sequence[Sequence[str]]) -> bool:
    heads = [column[0] for column in columns if is_mostly_numeric(column[1:_SAMPLE_ROWS])]
    numbers = [head for head in heads if not is_missing(head)]
    if not numbers or not all(map(looks_numeric, numbers)):
        return True
    # Columns named 0, 1, 2 or 2024, 2025, 2026.
    is_counting = len(numbers) > 2 and all(map(str.isdecimal, numbers))
    return (is_counting and all(int(a) + 1 == int(b) for a, b in pairwise(numbers))) or not columns[0][0]
