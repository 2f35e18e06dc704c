"""A comparison's scores and speed-ups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from optrun._figures import layout, style, ticks
from optrun._figures.labels import value_label
from optrun._schema.metrics import Metric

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
    figure, panels = layout.grid_of(len(columns), 4, size=(width, 1), narrowest=2.2)
    rows = panels[0].get_gridspec().nrows  # type: ignore[union-attr]
    figure.set_figheight(rows * style.setting("font.size") * (0.09 + 0.033 * len(labels)))
    longest = int(ticks.points_across(panels[0]) / style.setting("font.size"))  # characters, in half of it
    for axes, column in zip(panels, columns, strict=True):
        for place, spread in enumerate(column.rows):
            if spread:
                _draw_spread(axes, place, spread)
        axes.set_yticks(range(len(labels)), [style.clip(value_label(label), longest) for label in labels])
        axes.tick_params(labelleft=axes.get_subplotspec().is_first_col())  # type: ignore[union-attr]
        axes.set(title=style.clip(column.title), ylim=(len(labels) - 0.5, -0.5))
        if column.metric:
            ticks.label_axis(axes.xaxis, column.metric)
        else:
            axes.axvline(1, color="#444444", linewidth=0.8)
            axes.set(xscale="log", xlim=(0.22, 4.5))
            _set_ticks(axes, _SPEEDUP_TICKS, [f"{each:g}×" for each in _SPEEDUP_TICKS])
    layout.caption(figure)
    return figure


def _draw_spread(axes: Axes, place: int, spread: Spread) -> None:
    places = [place + 0.22] * len(spread.values)  # just below the interval, which would hide them
    axes.plot(spread.values, places, "o", color=_GREY, alpha=0.6, markeredgewidth=0)
    axes.plot([spread.low, spread.high], [place, place], color=style.COLORS[0], linewidth=2.2)
    axes.plot(
        spread.mean,
        place,
        _BOUND_MARKERS.get(spread.bound, "o"),
        color=style.COLORS[0],
        markersize=1.4 * style.setting("lines.markersize"),
    )


def _set_ticks(axes: Axes, places: Sequence[float], labels: Sequence[str]) -> None:
    axes.set_xticks(places, labels)
    axes.set_xticks([], minor=True)


@style.styled
def against_steps(panels: Sequence[Panel]) -> Figure:
    """Each point is a complete run. A dotted line spans each speed-up."""
    figure, all_axes = layout.grid_of(len(panels), size=(6.5, 3.8) if len(panels) == 1 else (3.9, 3.1))
    labels = list(dict.fromkeys(line.label for panel in panels for line in panel.lines))
    for axes, panel in zip(all_axes, panels, strict=True):
        for line in panel.lines:
            look = style.line_style(labels.index(line.label))
            means, lows, highs = np.array([each[:3] for each in line.scores]).T
            axes.plot(line.steps, means, marker="o", **look)
            axes.vlines(line.steps, lows, highs, look["color"], linewidth=1)
            if line.reached:
                *steps, score = line.reached
                axes.plot(steps, [score, score], markevery=[0], color=look["color"], zorder=3, **_REACHED)
        steps = sorted({each for line in panel.lines for each in line.steps})
        title = f"{panel.title}: {panel.metric.label.lower()}" if panel.title else panel.metric.label
        axes.set(title=style.clip(title, 45), xscale="log", xlabel="Steps of a complete run")
        _set_ticks(axes, steps, [f"{each:,.0f}" for each in steps])
        ticks.label_axis(axes.yaxis, panel.metric)
    entries = [(value_label(label), style.line_style(index)) for index, label in enumerate(labels)]
    layout.caption(figure, entries=[*entries, ("the same score", _REACHED | {"color": "#444444"})])
    return figure
