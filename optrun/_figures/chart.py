"""Draws frames of points. The standard figures and those of `optrun plot DIR` are all charts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from optrun._analysis.keys import Keys
from optrun._figures import layout, marks, scales, style
from optrun._figures.coding import Coding
from optrun._figures.labels import axis_label
from optrun._figures.points import OVER_TRAINING, Panel

_MOST_COLUMNS = 4
_NARROWEST, _NARROWEST_FACET = 1.6, 1.05  # inches. Facets share the labels of their y axis


@dataclass
class Chart:
    rows: Sequence[Sequence[Panel]]  # each starts a row of the figure, and goes on in the next if need be
    coding: Coding
    title: str = ""
    notes: list[str] = field(default_factory=list)
    shares_axes: bool = False  # the panels of a row are facets, on the same scales
    best: Keys | None = None  # the setting that stands out from a crowd of curves
    xscale: str | None = None
    yscale: str | None = None


@style.styled
def draw(chart: Chart) -> Figure:
    figure, placed = _grid(chart)
    entries = marks.Entries()
    for row in placed:
        for group in [row] if chart.shares_axes else [[each] for each in row]:
            entries |= _draw_together(group, chart)
    pairs = [each for row in placed for each in row]
    has_points = any(panel.x not in OVER_TRAINING for _, panel in pairs)
    coded = chart.coding.explain(figure, [axes for axes, _ in pairs], with_markers=has_points)
    layout.caption(figure, chart.title, [*coded, *entries.items()], chart.notes)
    return figure


def _grid(chart: Chart) -> tuple[Figure, list[list[tuple[Axes, Panel]]]]:
    longest, narrowest = max(map(len, chart.rows)), _NARROWEST_FACET if chart.shares_axes else _NARROWEST
    columns = layout.columns_that_fit(_columns_for(longest, may_be_square=len(chart.rows) == 1), narrowest)
    cells = [columns * math.ceil(len(row) / columns) for row in chart.rows]
    size = {1: (6.5, 3.8), 2: (4.8, 3.2), 3: (3.9, 2.9)}.get(columns, (3.0, 2.3))
    figure, free = layout.grid_of(sum(cells), columns, size, narrowest)
    placed = []
    for row, count in zip(chart.rows, cells, strict=True):
        own, free = free[:count], free[count:]
        placed.append(list(zip(own, row, strict=False)))
        for axes in own[len(row) :]:
            axes.remove()
    return figure, placed


def _columns_for(panels: int, may_be_square: bool) -> int:
    if panels == 4 and may_be_square:
        return 2
    return 3 if panels in (5, 6, 9) else min(panels, _MOST_COLUMNS)


def _draw_together(group: Sequence[tuple[Axes, Panel]], chart: Chart) -> marks.Entries:
    """Panels on the same scales. Returns what the legend must explain beside the keys."""
    (first, panel), entries = group[0], marks.Entries()
    together = pd.concat([each.points for _, each in group], ignore_index=True)
    leaves_off = panel.x not in OVER_TRAINING and marks.leaves_off_collapsed(together, panel.y)
    columns = first.get_gridspec().ncols  # type: ignore[union-attr]
    for place, (axes, each) in enumerate(group):
        places = scales.set_x(axes, panel.x, together, chart.xscale)
        if places is None:
            entries |= marks.draw_curves(axes, each.points, chart.coding, chart.best)
        else:
            entries |= marks.draw_finals(axes, each, places, chart.coding, leaves_off)
        axes.set_title(style.clip(each.title))
        if place + columns >= len(group):
            axes.set_xlabel(axis_label(panel.x))
        if place % columns == 0:
            axes.set_ylabel(panel.y_label or axis_label(panel.y))
        else:
            axes.tick_params(labelleft=False)
    shown = together[~together["collapsed"].astype(bool)] if leaves_off else together
    scales.set_y([axes for axes, _ in group], panel.y, shown, panel.x in OVER_TRAINING, chart.yscale)
    return entries
