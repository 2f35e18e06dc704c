"""One row of a file, before it is known to be a title, a header or data."""

from typing import NamedTuple


class Row(NamedTuple):
    number: int  # in the file, as a spreadsheet shows it
    cells: list[str]
    line: str  # its first

    @property
    def extent(self) -> int:
        """Up to its last cell that is not empty."""
        return max(index for index, cell in enumerate(self.cells, 1) if cell)

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")

    @property
    def is_rule(self) -> bool:
        """Such as the dashes under a header, or one of Markdown's fences."""
        if "--" in self.line or "==" in self.line:
            return not "".join(self.cells).strip("-=:+ ")
        return self.line.startswith("```")

    def padded(self, width: int) -> list[str]:
        return self.cells[:width] + [""] * (width - len(self.cells))
