"""The file that `optrun plot` writes."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from optrun._base.errors import InputError
from optrun._base.files import replace_file
from optrun._cli.terminal import say
from optrun._figures import style
from optrun._store.runs import check_not_a_record, check_not_an_input

_FILE_TYPES = (*style.FILE_TYPES, ".csv")


def check_out(out: Path, inputs: Iterable[Path] = ()) -> None:
    if out.suffix.lower() not in _FILE_TYPES or out.is_dir():
        raise InputError(f"out={out}: expected a file that ends in {', '.join(_FILE_TYPES)}.")
    check_not_a_record(out)
    check_not_an_input(out, inputs)
    if out.suffix.lower() == ".csv" and out.is_file() and not _may_be_a_plots_table(out):
        raise InputError(
            f"out={out}: it holds a table that no plot wrote, which may be data. Choose another."
        )


def _may_be_a_plots_table(path: Path) -> bool:
    """A table of schedules starts with the step, and one of results counts seeds or has a band."""
    with path.open(encoding="utf-8", errors="replace") as file:
        header = file.readline().rstrip().split(",")
    return header == [""] or header[0] == "step" or any(name.endswith("_low") for name in header)


def write_plot(
    out: Path, size: Sequence[float] | None, figure: Callable[[], Figure], table: Callable[[], str]
) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.suffix.lower() == ".csv":
        replace_file(out, table())
        return
    with style.at_size(size):
        style.save(drawn := figure(), out)
    if size and size[1:] and (height := drawn.get_figheight()) > size[1]:
        say(f"The panels and the legend need more room, so the figure is {height:.1f} inches high.", "yellow")
