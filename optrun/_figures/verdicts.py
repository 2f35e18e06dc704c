"""A comparison's scores and speed-ups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from optrun._figures import style
from optrun._metrics import Metric

_GREY = "#999999"
_SPEEDUP_TICKS = (0.25, 0.5, 1, 2, 4)
_REACHED: dict[str, Any] = {"marker": "o", "markerfacecolor": "white", "linestyle": ":", "linewidth": 1}
_BOUND_MARKERS = {"≥": ">", "≤": "<"}


class Spread(NamedTuple):
    """A mean with its interval, and the values behind it."""

    mean: float
    low: float
    high: float
    values: Sequence[float] = ()
    bound: str = ""


class Column(NamedTuple):
    title: str
    metric: Metric | None  # None for speed-ups
    rows: Sequence[Spread | None]


class Line(NamedTuple):
    label: str
    steps: Sequence[int]
    scores: Sequence[Spread]
    reached: tuple[float, float, float] | None  # the steps of the faster and the slower one, and the score


class Panel(NamedTuple):
    title: str
    metric: Metric
    lines: Sequence[Line]


@style.styled
def intervals(labels: Sequence[str], columns: Sequence[Column]) -> Figure:
    """A row for each candidate, in a panel for each column."""
    width = 7.5 if len(columns) == 1 else 3.4
    figure, panels = style.grid_of(len(columns), 4, size=(width, 0.9 + 0.32 * len(labels)))
    for index, (axes, column) in enumerate(zip(panels, columns, strict=True)):
        for place, spread in enumerate(column.rows):
            if spread:
                _draw_spread(axes, place, spread)
        axes.set_yticks(range(len(labels)), [style.clip(label, 40) for label in labels])
        axes.tick_params(labelleft=index % 4 == 0)
        axes.set(title=style.clip(column.title, int(11 * width)), ylim=(len(labels) - 0.5, -0.5))
        if column.metric:
            axes.locator_params("x", nbins=round(1.3 * width))
            style.label_axis(axes.xaxis, column.metric)
        else:
            axes.axvline(1, color="#444444", linewidth=0.8)
            axes.set(xscale="log", xlim=(0.22, 4.5))
            _set_ticks(axes, _SPEEDUP_TICKS, [f"{each:g}×" for each in _SPEEDUP_TICKS])
    return figure


def _draw_spread(axes: Axes, place: int, spread: Spread) -> None:
    places = [place + 0.22] * len(spread.values)  # just below the interval, which would hide them
    axes.plot(spread.values, places, "o", color=_GREY, alpha=0.6, markersize=4, markeredgewidth=0)
    axes.plot([spread.low, spread.high], [place, place], color=style.COLORS[0], linewidth=2.2)
    axes.plot(spread.mean, place, _BOUND_MARKERS.get(spread.bound, "o"), color=style.COLORS[0], markersize=7)


def _set_ticks(axes: Axes, places: Sequence[float], labels: Sequence[str]) -> None:
    axes.set_xticks(places, labels)
    axes.set_xticks([], minor=True)


@style.styled
def against_steps(panels: Sequence[Panel]) -> Figure:
    """Each point is a complete run. A dotted line spans each speed-up."""
    figure, all_axes = style.grid_of(len(panels), size=(6.5, 3.8) if len(panels) == 1 else (3.9, 3.1))
    labels = list(dict.fromkeys(line.label for panel in panels for line in panel.lines))
    for axes, panel in zip(all_axes, panels, strict=True):
        for line in panel.lines:
            look = style.line_style(labels.index(line.label))
            means, lows, highs = np.array([each[:3] for each in line.scores]).T
            axes.plot(line.steps, means, marker="o", markersize=4, **look)
            axes.vlines(line.steps, lows, highs, look["color"], linewidth=1)
            if line.reached:
                *steps, score = line.reached
                axes.plot(steps, [score, score], markevery=[0], color=look["color"], zorder=3, **_REACHED)
        steps = sorted({each for line in panel.lines for each in line.steps})
        title = f"{panel.title}: {panel.metric.label.lower()}" if panel.title else panel.metric.label
        axes.set(title=style.clip(title, 45), xscale="log", xlabel="Steps of a complete run")
        _set_ticks(axes, steps, [f"{each:,.0f}" for each in steps])
        style.label_axis(axes.yaxis, panel.metric)
    entries = [(label, style.line_style(index)) for index, label in enumerate(labels)]
    style.add_legend(figure, [*entries, ("the same score", _REACHED | {"color": "#444444"})])
    return figure
