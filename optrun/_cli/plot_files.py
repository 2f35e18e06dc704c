"""The file that `optrun plot` writes."""

from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from optrun._cli.terminal import say
from optrun._errors import InputError
from optrun._figures import style
from optrun._files import replace_file
from optrun._results.folder import holds_a_run
from optrun._results.log import LOGS

_FILE_TYPES = (*style.FILE_TYPES, ".csv")
_RECORDS = (*LOGS, "results.csv", "comparison.csv", "overall.csv")


def check_out(out: Path) -> None:
    if out.suffix.lower() not in _FILE_TYPES or out.is_dir():
        raise InputError(f"out={out}: expected a file that ends in {', '.join(_FILE_TYPES)}.")
    if out.name.lower() in _RECORDS and (holds_a_run(out.parent) or (out.parent / "summary.json").exists()):
        raise InputError(f"out={out}: a run keeps its results under that name. Choose another.")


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
