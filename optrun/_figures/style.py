"""The look that all figures share, and how they are saved."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from optrun._base.files import replace_file

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLORS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#5D3A9B",
    "#8C613C",
    "#777777",
    "#A6B000",
)
DASHES = ("-", "--", ":", "-.")
POINTS = 72  # in an inch
GREY = "#666666"
FILE_TYPES = (".png", ".svg", ".pdf")
_SETTINGS: Any = {
    "text.parse_math": False,  # a $ in the user's text is a dollar sign
    "text.usetex": False,
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "lines.linewidth": 1.4,
    "lines.markersize": 5,
    "figure.dpi": 130,
    "savefig.dpi": "figure",
    "text.hinting": "none",  # so that text has the width that was measured, at any resolution
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # a fixed place saves measuring every tick label
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "optrun",
}
# For a column of a paper, where a figure is printed at its own size.
_NARROW_INCHES = 5
_NARROW = {
    "font.size": 7,
    "axes.titlesize": 7,
    "lines.linewidth": 1.0,
    "lines.markersize": 3,
    "figure.dpi": 300,
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "grid.linewidth": 0.5,
    **{f"{axis}tick.major.{name}": 2 for axis in "xy" for name in ("size", "pad")},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}
ASKED_SIZE = ContextVar[Sequence[float]]("size", default=())  # nothing, a width, or a width and a height
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@contextmanager
def at_size(inches: Sequence[float] | None) -> Iterator[None]:
    """For all the figures that are drawn and saved inside."""
    token = ASKED_SIZE.set(inches or ())
    try:
        yield
    finally:
        ASKED_SIZE.reset(token)


def styled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Draw in optrun's style, and leave the settings of the surrounding program as they were."""

    @wraps(function)
    def in_style(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        size = ASKED_SIZE.get()
        is_narrow = size and size[0] < _NARROW_INCHES
        with matplotlib.rc_context(_SETTINGS | _NARROW if is_narrow else _SETTINGS):
            return function(*arguments, **named)

    return in_style


def setting(name: Any) -> float:
    """A size in points, which depends on the figure's."""
    return matplotlib.rcParams[name]


def clip(label: str, length: int = 60) -> str:
    label = "".join(each if each.isprintable() else " " for each in label)
    return label if len(label) <= length else f"{label[: length - 1]}…"


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLORS[index % len(COLORS)], "linestyle": DASHES[index // len(COLORS) % len(DASHES)]}


def evenly_spaced(count: int, most: int) -> list[int]:
    """Which of `count` things to draw, if there is room for `most`."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int)).tolist()


def wants_log(values: Sequence[float]) -> bool:
    return bool(len(values)) and min(values) > 0 and max(values) / min(values) >= 20


@styled
def render(figure: Figure, file_type: str) -> bytes:
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(file_type)
    # A glyph that the font lacks is drawn as a box; that is no cause for a warning at the end of a run.
    with warnings.catch_warnings(action="ignore"), io.BytesIO() as content:
        if file_type == "png":
            _write_png(figure, content)
        else:
            figure.savefig(content, format=file_type, metadata=undated)
        return content.getvalue()


def _write_png(figure: Figure, file: io.BytesIO) -> None:
    """Every run waits for one. `savefig` would draw it twice, the first time only to lay it out."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine("none")
    FigureCanvasAgg(figure).print_png(file)
    figure.set_layout_engine(engine)


def save(figure: Figure, path: Path) -> None:
    replace_file(path, render(figure, path.suffix[1:].lower()))
