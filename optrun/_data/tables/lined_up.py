"""Tables whose columns are parted by runs of blanks."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from optrun._base.errors import InputError
from optrun._data.tables.cells import looks_numeric
from optrun._data.tables.row import Row

_QUOTED = re.compile(r'"[^"]*"')
_WORD = re.compile(rf"{_QUOTED.pattern}|[^ \t]+")
_GAP = re.compile(r"[ \t]{2,}|\t")
_DELIMITER = re.compile(r"[;|]|\D,|,\D")  # a comma between digits may be a decimal mark


def is_lined_up(sample: Sequence[str]) -> bool:
    lines = [_QUOTED.sub("text", line) for line in sample]
    spaced = [line for line in lines if "  " in line and not _DELIMITER.search(line)]
    return 2 * len(spaced) > len(lines) or _is_padded_with_tabs(lines[len(lines) // 2 :])


def _is_padded_with_tabs(lines: Sequence[str]) -> bool:
    """Two tabs may also enclose an empty cell, but then the rows have equally many."""
    tabs = {line.count("\t") for line in lines}
    cells = {len(_GAP.split(line)) for line in lines}
    return len(cells) == 1 and len(tabs) > 1 and 0 not in tabs


def _width_of(sample: Sequence[str]) -> int:
    """Cells are words, or what lies between wider gaps if that divides the lines more evenly."""

    def usual_count(split: Callable[[str], list[str]]) -> tuple[int, int]:
        return Counter(len(split(line)) for line in sample).most_common(1)[0]

    words, lines_with_words = usual_count(_WORD.findall)
    parts, lines_with_parts = usual_count(_GAP.split)
    return parts if parts > 1 and lines_with_parts > lines_with_words else words


def _cells_in(line: str, width: int) -> list[str]:
    bare = re.sub(r"^#+[ \t]+", "#", line.strip())  # a comment's mark is no cell
    words, parts = _WORD.findall(bare), _GAP.split(bare)
    # A header may leave an index nameless.
    cells = parts if len(words) > width and len(parts) in (width, width - 1) else words
    return [cell[1:-1] if _QUOTED.fullmatch(cell) else cell for cell in cells]


def lined_up_rows(path: Path, lines: Sequence[str], sample: Sequence[str]) -> Iterator[Row]:
    width, has_data_begun = _width_of(sample), False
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
