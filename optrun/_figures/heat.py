"""Final results over two keys."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from optrun._analysis.keys import is_decided_by, is_number, only, varying
from optrun._analysis.pooling import Setting, grouped_by
from optrun._analysis.ranking import ranked
from optrun._base.text import show
from optrun._figures import layout, style, ticks
from optrun._figures.labels import axis_label, keys_label, value_label
from optrun._figures.marks import DIVERGED
from optrun._figures.search import Searches
from optrun._schema.metrics import Metric
from optrun._store.summary import Status

_MOST_MAPS = 12
_FONTS_IN_A_CELL = 4  # what its number needs, side by side


class _Map(NamedTuple):
    title: str
    across: str
    up: str
    cells: list[Setting]
    best_of: list[str]  # the numbers in which the settings behind a cell differ


def _maps_of(label: str, settings: Sequence[Setting], metric: Metric) -> list[_Map]:
    """Numbers take the axes first. Any other name, such as an optimizer's, gets a map for each value."""
    all_keys = [each.keys for each in settings]
    values = varying(all_keys)
    names = [key for key in values if not all(map(is_number, values[key]))]
    if len(order := sorted(values, key=lambda key: (key in names, -len(values[key])))) < 2:
        return []
    across, up = order[:2]
    apart, maps = [key for key in names if key not in (across, up)], []
    for group in grouped_by((each for each in settings if {across, up} <= each.keys.keys()), apart):
        cells = [ranked(each, metric)[0] for each in grouped_by(group, [across, up])]
        own = [each.keys for each in group]
        best_of = [key for key in order[2:] if not is_decided_by(key, [across, up], own)]
        title = ", ".join(filter(None, [value_label(label), keys_label(only(group[0].keys, apart))]))
        maps.append(_Map(title, across, up, cells, best_of))
    return maps


@style.styled
def heat_maps(searches: Searches, metric: Metric) -> Figure | None:
    every = [each for label, settings in searches.items() for each in _maps_of(label, settings, metric)]
    maps, notes = every[:_MOST_MAPS], []
    means = [mean for each in maps for cell in each.cells if (mean := cell.mean(metric)) is not None]
    if not means:
        return None
    size = (6.5, 4) if len(maps) == 1 else (3.9, 3.1)
    figure, panels = layout.grid_of(len(maps), 2 if len(maps) == 4 else 3, size, narrowest=2.2)
    is_log = not metric.higher_is_better and style.wants_log(means)
    # The few that blow up must not take the whole scale.
    ceiling = min(max(means), max(1e3 * min(means), np.quantile(means, 0.75)))
    norm = LogNorm(min(means), ceiling) if is_log else Normalize(min(means), max(means))
    look: dict[str, Any] = {"norm": norm, "cmap": "viridis" if metric.higher_is_better else "viridis_r"}
    for axes, each in zip(panels, maps, strict=True):
        drawn = _draw_map(axes, each, metric, look)
    bar = figure.colorbar(
        drawn, ax=panels, label=metric.label, pad=0.015, aspect=layout.bar_aspect(panels[0])
    )
    ticks.label_axis(bar.ax.yaxis, metric)
    if best_of := dict.fromkeys(key for each in maps for key in each.best_of):
        notes.append(f"Each cell is at its best {', '.join(best_of)}.")
    if len(maps) < len(every):
        notes.append(f"These are {len(maps)} of {len(every):,} maps.")
    has_lost = any(_is_lost(cell) for each in maps for cell in each.cells)
    layout.caption(figure, entries=[("diverged", DIVERGED)] if has_lost else (), notes=notes)
    return figure


def _is_lost(cell: Setting) -> bool:
    return cell.count(Status.DIVERGED) == len(cell.trials)


def _draw_map(axes: Axes, heat: _Map, metric: Metric, look: dict[str, Any]) -> Any:
    """As cells where the settings form a grid, and as dots where they were sampled."""
    columns = [[cell.keys[key] for cell in heat.cells] for key in (heat.across, heat.up)]
    is_grid = np.prod([len(set(map(show, each))) for each in columns]) <= 2 * len(heat.cells)
    coordinates = []
    for axis, key, values in zip((axes.xaxis, axes.yaxis), (heat.across, heat.up), columns, strict=True):
        places = ticks.place_values(axis, values, "names" if is_grid else None)
        coordinates.append(np.array([places[show(each)] for each in values]))
        axis.set_label_text(axis_label(key))
    xs, ys = coordinates
    means = np.array([cell.mean(metric) for cell in heat.cells], dtype=float)
    if is_grid:
        drawn = _draw_cells(axes, xs, ys, means, metric, look)
    else:
        drawn = axes.scatter(xs, ys, 1.8 * style.setting("lines.markersize") ** 2, means, **look)
    is_lost = np.array(list(map(_is_lost, heat.cells)))
    axes.plot(xs[is_lost], ys[is_lost], **DIVERGED)
    axes.set_title(style.clip(heat.title))
    return drawn


def _draw_cells(
    axes: Axes, xs: np.ndarray, ys: np.ndarray, means: np.ndarray, metric: Metric, look: dict[str, Any]
) -> Any:
    cells = np.full((ys.max() + 1, xs.max() + 1), np.nan)
    cells[ys, xs] = means
    axes.grid(False)
    mesh = axes.pcolormesh(
        np.arange(cells.shape[1] + 1) - 0.5, np.arange(len(cells) + 1) - 0.5, cells, **look
    )
    font = 0.85 * style.setting("font.size")
    needed_width = cells.shape[1] * _FONTS_IN_A_CELL * font
    has_room = len(cells) <= 10 and needed_width <= 0.8 * ticks.points_across(axes)
    for row, column in np.argwhere(np.isfinite(cells)) if has_room else ():
        ink = "black" if sum(mesh.to_rgba(cells[row, column])[:2]) > 0.8 else "white"
        axes.text(
            column, row, metric.format(cells[row, column]), ha="center", va="center", color=ink, size=font
        )
    return mesh
