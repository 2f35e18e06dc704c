"""Draws final results over two keys."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from optrun._analysis.keys import Keys, grouped, is_decided_by, only, varying
from optrun._analysis.pooling import Setting, grouped_by
from optrun._analysis.ranking import ranked
from optrun._base.text import show
from optrun._figures import layout, style
from optrun._figures.axes import fonts_across, place_evenly, place_values, spans_decades
from optrun._figures.channels import Quantity, are_numbers
from optrun._figures.chart import Event
from optrun._figures.drawing import EVENT_LOOKS
from optrun._figures.labels import SCALE, clip, key_label, keys_label
from optrun._schema.metrics import Metric
from optrun._store.summary import Status

_MOST_MAPS = 12
_FONTS_IN_A_CELL = 4.25  # what its number needs, side by side
_DIVERGED: style.Look = EVENT_LOOKS[Event.DIVERGED] | {"color": "#B00020"}


class _Map(NamedTuple):
    keys: Keys  # which name it
    across: str
    up: str
    cells: list[Setting]
    best_of: list[str]  # the numbers in which the settings behind a cell differ


def _maps_of(keys: Keys, settings: Sequence[Setting], metric: Metric) -> list[_Map]:
    """Return the maps of one search. Numbers take the axes first. Other names get a map for each value."""
    values = varying(setting.keys for setting in settings)
    if len(values) < 2:
        return []
    names = [key for key in values if not are_numbers(values[key])]
    across, up, *others = sorted(values, key=lambda key: (key in names, -len(values[key])))
    apart, maps = [key for key in others if key in names], []
    for group in grouped_by((setting for setting in settings if {across, up} <= setting.keys.keys()), apart):
        cells = [ranked(rivals, metric)[0] for rivals in grouped_by(group, [across, up])]
        all_keys = [setting.keys for setting in group]
        best_of = [key for key in others if not is_decided_by(key, [across, up], all_keys)]
        maps.append(_Map({**keys, **only(group[0].keys, apart)}, across, up, cells, best_of))
    return maps


@style.styled
def heat_maps(searches: Sequence[tuple[Keys, list[Setting]]], metric: Metric) -> Figure | None:
    every = [heat for keys, settings in searches for heat in _maps_of(keys, settings, metric)]
    maps, notes = every[:_MOST_MAPS], []
    if not _means_in(maps, metric):
        return None
    size = (6.5, 4) if len(maps) == 1 else (3.9, 3.1)
    figure, all_axes = layout.grid_of(len(maps), 2 if len(maps) == 4 else 3, size, narrowest=2.2)
    scales = grouped(zip(all_axes, maps, strict=True), lambda placed: repr(placed[1].keys.get(SCALE)))
    for same_scale in scales:
        colors = _colors_for(_means_in([heat for _, heat in same_scale], metric) or [0], metric)
        for axes, heat in same_scale:
            _draw_map(axes, heat, metric, colors)
            if len(scales) > 1:
                layout.add_color_bar(colors, [axes], metric.label, metric.name)
    if len(scales) == 1:
        layout.add_color_bar(colors, all_axes, metric.label, metric.name)
    if best_of := dict.fromkeys(key for heat in maps for key in heat.best_of):
        notes.append(f"Each cell is at its best {', '.join(best_of)}.")
    if len(maps) < len(every):
        notes.append(f"These are {len(maps)} of {len(every):,} maps.")
    has_diverged = any(cell.count(Status.DIVERGED) for heat in maps for cell in heat.cells)
    layout.finish(figure, entries=[(Event.DIVERGED, _DIVERGED)] if has_diverged else (), notes=notes)
    return figure


def _means_in(maps: Sequence[_Map], metric: Metric) -> list[float]:
    return [mean for heat in maps for cell in heat.cells if (mean := cell.mean(metric)) is not None]


def _colors_for(means: list[float], metric: Metric) -> ScalarMappable:
    if metric.higher_is_better:
        return ScalarMappable(Normalize(min(means), max(means)), "viridis")
    # The few that blow up must not take the whole scale.
    ceiling = min(max(means), max(1e3 * min(means), np.quantile(means, 0.75)))
    norm = LogNorm(min(means), ceiling) if spans_decades(means) else Normalize(min(means), max(means))
    return ScalarMappable(norm, "viridis_r")


def _draw_map(axes: Axes, heat: _Map, metric: Metric, colors: ScalarMappable) -> None:
    """Draw cells where the settings form a grid, and dots where they were sampled."""
    columns = {key: [cell.keys[key] for cell in heat.cells] for key in (heat.across, heat.up)}
    is_grid = np.prod([len(set(map(show, values))) for values in columns.values()]) <= 2 * len(heat.cells)
    coordinates = []
    for axis, (key, values) in zip((axes.xaxis, axes.yaxis), columns.items(), strict=True):
        places = (place_evenly if is_grid else place_values)(axis, Quantity(key), values)
        coordinates.append(np.array([places[show(value)] for value in values]))
        axis.set_label_text(clip(key_label(key, list(columns))))
    xs, ys = coordinates
    means = np.array([cell.mean(metric) for cell in heat.cells], dtype=float)
    look: dict[str, Any] = {"norm": colors.norm, "cmap": colors.cmap}
    if is_grid:
        cells = np.full((ys.max() + 1, xs.max() + 1), np.nan)
        cells[ys, xs] = means
        axes.grid(False)
        axes.pcolormesh(np.arange(xs.max() + 2) - 0.5, np.arange(ys.max() + 2) - 0.5, cells, **look)
        _write_cells(axes, cells, metric, colors)
    else:
        axes.scatter(xs, ys, 1.8 * style.points_of("lines.markersize") ** 2, means, **look)
    has_diverged = np.array([cell.count(Status.DIVERGED) > 0 for cell in heat.cells])
    above_the_number = 0.3 * np.isfinite(means) if is_grid else 0
    axes.plot(xs[has_diverged], (ys + above_the_number)[has_diverged], **_DIVERGED)
    axes.set_title(clip(keys_label(heat.keys)))


def _write_cells(axes: Axes, cells: np.ndarray, metric: Metric, colors: ScalarMappable) -> None:
    """Write each cell's number into it, if there is room."""
    if len(cells) > 10 or cells.shape[1] * _FONTS_IN_A_CELL > fonts_across(axes):
        return
    font = 0.85 * style.points_of("font.size")
    for row, column in np.argwhere(np.isfinite(cells)):
        mean = cells[row, column]
        ink = "black" if sum(colors.to_rgba(mean)[:2]) > 0.8 else "white"
        axes.text(column, row, metric.format(mean), ha="center", va="center", color=ink, size=font)
