"""Splits a table's text into rows of cells, at a delimiter or at runs of blanks."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from optrun._base.errors import InputError
from optrun._data.tables.cells import looks_numeric

# Every row has the delimiter, so the first ones show it. Quotes are honoured wherever they first appear.
_HEAD_CHARACTERS = 20_000
_FEWEST_HEAD_LINES = 5
_SAMPLE_LINES = 50  # the last of the head, which are past any title
_QUOTED = re.compile(r'"[^"]*"')
_WORD = re.compile(rf"{_QUOTED.pattern}|[^ \t]+")
_GAP = re.compile(r"[ \t]{2,}|\t")
_DELIMITER = re.compile(r"[;|]|\D,|,\D")  # a comma between digits may be a decimal mark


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
