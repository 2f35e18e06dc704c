"""Splits a table's text into rows of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from optrun._errors import InputError
from optrun._tables.cells import looks_numeric

# Every row has the delimiter, so some show it. Quotes are honoured wherever they first appear.
_SAMPLE_CHARACTERS, _SAMPLE_LINES = 20_000, 5
_LAST_LINES = 50  # of the sample: they are past any title
_WORD = re.compile(r'"[^"]*"|[^ \t]+')
_GAP = re.compile(r"[ \t]{2,}|\t")
_DELIMITED = re.compile(r"[;|]|\D,|,\D")  # a comma between digits may be a decimal mark


class Row(NamedTuple):
    number: int  # in the file, as a spreadsheet shows it
    cells: list[str]
    line: str  # its first


def split_rows(path: Path, text: str) -> list[Row]:
    """Without blank rows, or rules such as the dashes under a header."""
    lines = list(io.StringIO(text, newline=""))
    sample = lines[: max(_SAMPLE_LINES, len(text[:_SAMPLE_CHARACTERS].splitlines()))]
    body = [line.strip() for line in sample if line.strip()][-_LAST_LINES:]
    dialect = None if _is_lined_up(body) else _dialect_of("".join(sample))
    rows = _delimited_rows(path, lines, dialect) if dialect else _lined_up_rows(path, lines, body)
    return [row for row in rows if any(row.cells) and not _is_rule(row)]


def _is_rule(row: Row) -> bool:
    return ("--" in row.line or "==" in row.line) and not "".join(row.cells).strip("-=:+ ")


def _is_lined_up(body: Sequence[str]) -> bool:
    """Whether runs of blanks part the columns. Runs of tabs may also be empty cells, but not in every row."""
    bare = [re.sub(r'"[^"]*"', "text", line) for line in body]
    spaced = sum("  " in line and not _DELIMITED.search(line) for line in bare)
    is_tabbed = all("\t" in line for line in bare)
    widths = {len(_GAP.split(line)) for line in bare[len(bare) // 2 :]}
    has_runs_of_tabs = (
        is_tabbed and len(widths) == 1 and len({line.count("\t") for line in bare[len(bare) // 2 :]}) > 1
    )
    return 2 * spaced > len(bare) or has_runs_of_tabs


def _dialect_of(sample: str) -> dict[str, Any] | None:
    """None where blanks part the columns."""
    import clevercsv

    found = clevercsv.Detector().detect(sample) if sample.strip() else None
    if found and found.delimiter == " ":
        return None
    return {
        "delimiter": (found and found.delimiter) or ",",
        "quotechar": "'" if found and found.quotechar == "'" else '"',
        "escapechar": "\\" if found and found.escapechar == "\\" else None,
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


def _lined_up_rows(path: Path, lines: list[str], body: Sequence[str]) -> Iterator[Row]:
    """Cells are words, or what lies between wider gaps if that divides the rows more evenly."""
    by_words, by_gaps = (
        Counter(len(split(line)) for line in body).most_common(1) for split in (_WORD.findall, _GAP.split)
    )
    if not by_words:
        return
    [(words, rows_with_words)], [(parts, rows_with_parts)] = by_words, by_gaps
    width = parts if parts > 1 and rows_with_parts > rows_with_words else words
    has_started = False
    for number, line in enumerate(lines, 1):
        bare = re.sub(r"^#+[ \t]+", "#", line.strip())  # a comment's mark is no cell
        cells = _WORD.findall(bare)
        if (
            len(cells) != width
            and len(parted := _GAP.split(bare)) in (width, width - 1)
            and len(cells) > width
        ):
            cells = parted
        if has_started and 0 < len(cells) < width and not bare.startswith("#"):
            raise InputError(
                f"{path}, row {number}: it has {len(cells)} cells, and the others have {width}. "
                "Where blanks part the columns, write NA for an empty cell."
            )
        has_started |= len(cells) == width and any(map(looks_numeric, cells))
        yield Row(number, [cell[1:-1] if re.fullmatch(r'".*"', cell) else cell for cell in cells], line)
