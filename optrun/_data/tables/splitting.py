"""Splits a table's text into rows of cells."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from optrun._base.errors import InputError
from optrun._data.tables.lined_up import is_lined_up, lined_up_rows
from optrun._data.tables.row import Row

# Every row has the delimiter, so the first ones show it. Quotes are honoured wherever they first appear.
_HEAD_CHARACTERS = 20_000
_FEWEST_HEAD_LINES = 5
_SAMPLE_LINES = 50  # the last of the head, which are past any title


def split_rows(path: Path, text: str) -> list[Row]:
    """Without blank rows and rules."""
    if not text.strip():
        return []
    lines = list(io.StringIO(text, newline=""))
    count = max(_FEWEST_HEAD_LINES, len(text.lstrip()[:_HEAD_CHARACTERS].splitlines()))
    head = list(islice(filter(str.strip, lines), count))
    sample = [line.strip() for line in head[-_SAMPLE_LINES:]]
    dialect = None if is_lined_up(sample) else _dialect_of("".join(head))
    rows = _delimited_rows(path, lines, dialect) if dialect else lined_up_rows(path, lines, sample)
    return [row for row in rows if any(row.cells) and not row.is_rule]


def _dialect_of(head: str) -> dict[str, Any] | None:
    """For Python's `csv`. None where blanks part the columns."""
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
