"""A table as text, for the terminal, HTML, Markdown and LaTeX alike."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

NONE = "–"  # a cell without a value
_GAP = 2  # between columns
_BEFORE_THE_POINT = re.compile(r"[^\d]*[\d,]*")
# What tabulate leaves as it is, and LaTeX would misread or lack.
_LATEX = str.maketrans(
    {"[": "{[}", "]": "{]}", "|": "$|$", "–": "--", "±": r"$\pm$", "µ": r"$\mu$", "×": r"$\times$"}
    | {"≥": r"$\geq$", "≤": r"$\leq$", "≈": r"$\approx$"}
)


@dataclass
class Grid:
    header: list[str]
    rows: list[list[str]]
    text_columns: int  # the leading columns that are names; the others are numbers

    def width(self) -> int:
        """With the headings broken at their spaces."""
        columns = zip(self.header, *self.lined_up().rows, strict=True)
        return sum(max(map(len, (*name.split(), *cells))) + _GAP for name, *cells in columns) - _GAP

    def select(self, columns: Sequence[int]) -> "Grid":
        header, *rows = ([row[index] for index in columns] for row in (self.header, *self.rows))
        return Grid(header, rows, sum(index < self.text_columns for index in columns))

    def split(self, width: int, repeated: int | None = None) -> list["Grid"]:
        """Tables that fit and together show every column. Each starts with the `repeated` first ones."""
        leading = list(range(self.text_columns if repeated is None else repeated))
        if self.select(leading).width() > width * 2 / 3:
            leading = leading[:1]
        parts = [list(leading)]
        for column in range(len(leading), len(self.header)):
            if parts[-1] != leading and self.select([*parts[-1], column]).width() > width:
                parts.append(list(leading))
            parts[-1].append(column)
        return [self.select(part) for part in parts]

    def lined_up(self, space: str = " ") -> "Grid":
        """With the numbers of a column padded to one width, and their decimal points one below the other."""
        columns = [list(each) for each in zip(*self.rows, strict=True)]
        columns[self.text_columns :] = [_lined_up(each, space) for each in columns[self.text_columns :]]
        return replace(self, rows=[list(row) for row in zip(*columns, strict=True)])

    def to_markdown(self) -> str:
        def escaped(cell: str) -> str:
            # An underscore inside a word is plain text already.
            return re.sub(r"[\\`*\[\]<>|$&~]|\b_|_\b", r"\\\g<0>", cell)

        header, *rows = (list(map(escaped, row)) for row in (self.header, *self.rows))
        return Grid(header, rows, self.text_columns)._tabulated("pipe")

    def to_latex(self) -> str:
        return self._tabulated("latex_booktabs").translate(_LATEX)

    def _tabulated(self, form: str) -> str:
        from tabulate import tabulate

        header, *rows = ([" ".join(cell.split()) for cell in row] for row in (self.header, *self.rows))
        sides = ["left" if index < self.text_columns else "right" for index in range(len(header))]
        return tabulate(rows, header, form, disable_numparse=True, colalign=sides) + "\n"


def _lined_up(cells: Sequence[str], space: str) -> list[str]:
    """A value and its ± are each lined up."""
    values, signs, spreads = zip(*(cell.partition(" ± ") for cell in cells), strict=True)
    if not any(signs):
        return _at_the_point(values, space)
    parts = zip(_at_the_point(values, space), signs, _at_the_point(spreads, space), strict=True)
    return [value + (sign or space * len(" ± ")) + spread for value, sign, spread in parts]


def _at_the_point(numbers: Sequence[str], space: str) -> list[str]:
    heads = [len(match[0]) if (match := _BEFORE_THE_POINT.match(each)) else 0 for each in numbers]
    padded = [space * (max(heads) - head) + each for each, head in zip(numbers, heads, strict=True)]
    return [each.ljust(max(map(len, padded)), space) for each in padded]
