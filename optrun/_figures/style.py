"""The look that all figures share, and how they are saved."""

import io
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from optrun._files import replace_file
from optrun._metrics import METRICS, Metric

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
LABELS = {
    "lr": "Learning rate",
    "grad_norm": "Gradient norm",
    "update_norm": "Update norm",
    "weight_norm": "Weight norm",
} | {name: metric.label for name, metric in METRICS.items()}
# The more decades an axis spans, the fewer ticks each has room for.
_TICKS_IN_A_DECADE = ((3.2, (1,)), (1.7, (1, 3)), (-1, (1, 2, 5)))
_SETTINGS: Any = {
    "text.parse_math": False,  # a $ in the user's text is a dollar sign
    "text.usetex": False,
    "font.size": 9.5,
    "axes.titlesize": 10.5,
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


def styled(function: Any) -> Any:
    """Draw in optrun's style, and leave the settings of the surrounding program as they were."""
    return matplotlib.rc_context(_SETTINGS)(function)


def grid_of(
    count: int, columns: int = 3, size: tuple[float, float] = (3.9, 3.1), extra_height: float = 0.3
) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((max(size[0] * columns, 6), size[1] * rows + extra_height), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def clip(label: str, length: int = 60) -> str:
    label = "".join(each if each.isprintable() else " " for each in label)
    return label if len(label) <= length else f"{label[: length - 1]}…"


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLORS[index % len(COLORS)], "linestyle": DASHES[index // len(COLORS) % len(DASHES)]}


def add_legend(figure: Figure, entries: Sequence[tuple[str, dict[str, Any]]]) -> None:
    """Below the panels, in as many columns as fit. The figure grows to hold it."""
    labels = [clip(label) for label, _ in entries]
    width, height = figure.get_size_inches()
    inches = [0.7 + 0.075 * len(label) for label in labels]
    columns = len(labels) if sum(inches) < width else max(1, int(width / max(inches)))
    if (rows := math.ceil(len(labels) / columns)) > 2:
        figure.set_size_inches(width, height + 0.21 * rows)
    figure.legend(
        [Line2D([], [], **look) for _, look in entries], labels, loc="outside lower center", ncols=columns
    )


def label_log_axis(axis: Axis) -> None:
    """Plain numbers at round places. Call it once the limits are set."""
    low, high = sorted(axis.get_view_interval())
    decades = math.log10(high) - math.log10(low)
    ticks = next(ticks for least, ticks in _TICKS_IN_A_DECADE if decades > least)
    axis.set_major_locator(LogLocator(subs=ticks, numticks=9) if decades > 0.7 else MaxNLocator(5))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.6g}"))


def label_axis(axis: Axis, metric: Metric | None = None) -> None:
    if axis.get_scale() == "log":
        label_log_axis(axis)
    elif metric and metric.is_share:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:.6g}%"))


def label_steps(axes: Axes) -> None:
    axes.set_xlabel("Step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=(1, 2, 2.5, 5, 10)))


def evenly_spaced(count: int, most: int) -> list[int]:
    """Which of `count` things to draw, if there is room for `most`."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int)).tolist()


def wants_log(values: Sequence[float]) -> bool:
    return bool(len(values)) and min(values) > 0 and max(values) / min(values) >= 20


@styled
def render(figure: Figure, file_type: str) -> bytes:
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(file_type)
    # A glyph that the font lacks is drawn as a box; that is no cause for a warning at the end of a run.
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(content := io.BytesIO(), format=file_type, dpi=130, metadata=undated)
    return content.getvalue()


def save(figure: Figure, path: Path) -> None:
    replace_file(path, render(figure, path.suffix[1:].lower()))
