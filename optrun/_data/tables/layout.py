"""Finds the table in a text: splits that into rows, and tells titles from the header and the data."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from optrun._base.errors import InputError
from optrun._data.tables.cells import is_missing, is_mostly_numeric, looks_numeric

# Every row has the delimiter, so the first ones show it. Quotes are honoured wherever they first appear.
_HEAD_CHARACTERS = 20_000
_FEWEST_HEAD_LINES = 5
_SAMPLE_LINES = 50  # the last of the head, which are past any title
_QUOTED = re.compile(r'"[^"]*"')
_WORD = re.compile(rf"{_QUOTED.pattern}|[^ \t]+")
_GAP = re.compile(r"[ \t]{2,}|\t")
_DELIMITER = re.compile(r"[;|]|\D,|,\D")  # a comma between digits may be a decimal mark
_SAMPLE_ROWS = 1000
_COMMENT_MARK = re.compile(r"^#+\s*(?!of\b)(?=\w)")  # but `#` and `# of rooms` are names
_PROSE = re.compile(r"[,;] \S")


class Row(NamedTuple):
    """One row of a file, before it is known to be a title, a header or data."""

    number: int  # in the file, as a spreadsheet shows it
    cells: list[str]
    line: str  # as it stands in the file; the first, if a quoted cell spans several

    @property
    def extent(self) -> int:
        """The number of cells up to the last one that is not empty."""
        return max(index for index, cell in enumerate(self.cells, 1) if cell)

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")

    @property
    def is_rule(self) -> bool:
        """Whether it only draws a line, such as the dashes under a header, or is a Markdown fence."""
        if "--" in self.line or "==" in self.line:
            return not "".join(self.cells).strip("-=:+ ")
        return self.line.startswith("```")

    def padded(self, width: int) -> list[str]:
        return self.cells[:width] + [""] * (width - len(self.cells))


def split_rows(path: Path, text: str) -> list[Row]:
    """Return the rows of the text, without blank ones and rules."""
    if not text.strip():
        return []
    lines = list(io.StringIO(text, newline=""))
    count = max(_FEWEST_HEAD_LINES, len(text.lstrip()[:_HEAD_CHARACTERS].splitlines()))
    head = list(islice(filter(str.strip, lines), count))
    sample = [line.strip() for line in head[-_SAMPLE_LINES:]]
    dialect = None if _is_lined_up(sample) else _dialect_of("".join(head))
    rows = _delimited_rows(path, lines, dialect) if dialect else _lined_up_rows(path, lines, sample)
    return [row for row in rows if any(row.cells) and not row.is_rule]


def _dialect_of(head: str) -> dict[str, Any] | None:
    """Return the arguments for `csv.reader`, or None if blanks part the columns."""
    import clevercsv

    found = clevercsv.Detector().detect(head) or clevercsv.dialect.SimpleDialect(",", "", "")
    if found.delimiter == " ":
        return None
    return {
        "delimiter": found.delimiter or ",",
        "quotechar": "'" if found.quotechar == "'" else '"',
        "escapechar": "\\" if found.escapechar == "\\" else None,
        "skipinitialspace": True,
    }


def _delimited_rows(path: Path, lines: list[str], dialect: dict[str, Any]) -> Iterator[Row]:
    reader, first = csv.reader(lines, **dialect), 0
    try:
        for number, cells in enumerate(reader, 1):
            if reader.line_num > first + 1:  # a stray quote would swallow the rows below it
                list(csv.reader(lines[first : reader.line_num], strict=True, **dialect))
            yield Row(number, [cell.strip() for cell in cells], lines[first])
            first = reader.line_num
    except csv.Error:
        raise InputError(
            f"{path}, line {first + 1}: a quote opens there and is not closed, or a cell is too long."
        ) from None


def _is_lined_up(sample: Sequence[str]) -> bool:
    lines = [_QUOTED.sub("text", line) for line in sample]
    spaced = [line for line in lines if "  " in line and not _DELIMITER.search(line)]
    return 2 * len(spaced) > len(lines) or _is_padded_with_tabs(lines[len(lines) // 2 :])


def _is_padded_with_tabs(lines: Sequence[str]) -> bool:
    """Tell whether runs of tabs line up the columns. If they enclose empty cells, all rows have as many."""
    tabs = {line.count("\t") for line in lines}
    cells = {len(_GAP.split(line)) for line in lines}
    return len(cells) == 1 and len(tabs) > 1 and 0 not in tabs


def _count_columns(sample: Sequence[str]) -> int:
    """Count the words in a line, or the parts between wider gaps if more lines agree on that."""
    [(words, lines_with_words)] = Counter(len(_WORD.findall(line)) for line in sample).most_common(1)
    [(parts, lines_with_parts)] = Counter(len(_GAP.split(line)) for line in sample).most_common(1)
    return parts if parts > 1 and lines_with_parts > lines_with_words else words


def _cells_in(line: str, width: int) -> list[str]:
    bare = re.sub(r"^#+[ \t]+", "#", line.strip())  # a comment's mark is no cell
    words, parts = _WORD.findall(bare), _GAP.split(bare)
    # A header may leave an index nameless.
    cells = parts if len(words) > width and len(parts) in (width, width - 1) else words
    return [cell[1:-1] if _QUOTED.fullmatch(cell) else cell for cell in cells]


def _lined_up_rows(path: Path, lines: Sequence[str], sample: Sequence[str]) -> Iterator[Row]:
    width, has_data_begun = _count_columns(sample), False
    for number, line in enumerate(lines, 1):
        row = Row(number, _cells_in(line, width), line)
        if has_data_begun and 0 < len(row.cells) < width and not (row.is_comment or row.is_rule):
            raise InputError(
                f"{path}, row {number}: it has {len(row.cells)} cells, and the others have {width}. "
                "Where blanks part the columns, write NA for an empty cell."
            )
        if len(row.cells) == width and any(map(looks_numeric, row.cells)):
            has_data_begun = True
        yield row


def find_columns(
    path: Path, rows: list[Row], header: bool | None, strict: bool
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
    filled = {place: column for place, column in enumerate(zip(*padded, strict=True)) if any(column)}
    columns: list[Sequence[str]] = list(filled.values())
    numbers = [row.number for row in (first, *rest)]
    if header or (header is None and _has_header(columns, strict)):
        return [column[0] for column in columns], [column[1:] for column in columns], numbers[1:]
    places = list(filled) if strict else range(len(columns))
    # Counted from the first that has a cell, since a row of Markdown starts with a delimiter.
    return [str(place - places[0] + 1) for place in places], columns, numbers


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
    has_row_names = is_one_short and _are_row_names([row.cells[0] for row in below])
    if has_row_names and any(row.cells[-1] for row in below):
        names.insert(0, "")
    return header._replace(cells=names)


def _are_row_names(cells: Sequence[str]) -> bool:
    are_distinct = len(set(cells)) == len(cells)
    return are_distinct and (all(map(str.isdecimal, cells)) or not any(map(looks_numeric, cells)))


def _has_header(columns: Sequence[Sequence[str]], strict: bool) -> bool:
    heads = [column[0] for column in columns if is_mostly_numeric(column[1:_SAMPLE_ROWS])]
    heads = [head for head in heads if not is_missing(head)]
    # An empty first cell is the name of an index, or else a missing value.
    has_nameless_index = not columns[0][0] and (not strict or _are_row_names(columns[0][1:]))
    if has_nameless_index:
        return True
    if not heads or not all(map(looks_numeric, heads)):
        # A name is not among its column's values.
        return not all(column[0] in column[1:] for column in columns if not looks_numeric(column[0]))
    # Numbers are names only if they count up, as 0, 1, 2 or 2024, 2025, 2026 do.
    if len(heads) < 3 or not all(map(str.isdecimal, heads)):
        return False
    return all(int(left) + 1 == int(right) for left, right in pairwise(heads))
