"""The paths of optimizers over a surface's contours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from optrun._analysis.pooling import Setting
from optrun._figures import layout, style
from optrun._figures.coding import Coding
from optrun._problems.surface import Point
from optrun._store.summary import Status

_LEVELS = 16
_GROUND = LinearSegmentedColormap.from_list("ground", ["#FFFFFF", "#AEB9C4"])  # pale, so that paths stand out
_START: dict[str, Any] = {"marker": "s", "markersize": 8, "color": "black", "markeredgecolor": "white"}
_MINIMUM: dict[str, Any] = {"marker": "*", "markersize": 12, "color": "white", "markeredgecolor": "black"}
_END: dict[str, Any] = {"marker": "o", "markeredgecolor": "white"}
_PACE: dict[str, Any] = {"marker": "D", "markersize": 6.5, "markeredgecolor": "white", "linestyle": "none"}
_PACE_MARKS = 10
_DIVERGED: dict[str, Any] = {"linestyle": ":", "linewidth": 1.3}
_THINNEST, _WIDER_BY, _WIDEST = 1.2, 1.6, 4.6  # points
_MOST_NESTED = 4


class Descent(NamedTuple):
    """The path of one trial."""

    setting: Setting
    steps: np.ndarray
    points: np.ndarray  # [steps, x or y]
    has_diverged: bool


@dataclass
class Terrain:
    """One function, and the paths on it."""

    name: str
    corners: np.ndarray  # [lowest or highest, x or y]
    heights: np.ndarray | None  # [y, x], evenly spaced between the corners
    minima: Sequence[Point]
    paths: list[Descent]


@style.styled
def paths_figure(terrains: Sequence[Terrain], title: str) -> Figure:
    size = (7, 5.9) if len(terrains) == 1 else (4.4, 3.9)
    figure, panels = layout.grid_of(len(terrains), 2 if len(terrains) == 4 else 3, size, narrowest=2.2)
    settings = [path.setting for terrain in terrains for path in terrain.paths]
    coding = Coding.chosen([each.keys for each in settings])
    for axes, terrain in zip(panels, terrains, strict=True):
        _draw_ground(axes, terrain)
        _draw_paths(axes, terrain, coding)
    points = [("start", _START), ("end", _END | {"color": "#777777", "markersize": 9})]
    if any(len(terrain.paths) <= _MOST_NESTED for terrain in terrains):
        points.insert(1, (f"every {1 / _PACE_MARKS:.0%} of steps", _PACE | {"color": "#777777"}))
    if any(terrain.minima for terrain in terrains):
        points.append(("minimum", _MINIMUM))
    marks = [(label, look | {"linestyle": "none"}) for label, look in points]
    if any(each.count(Status.DIVERGED) for each in settings):
        marks.append(("diverged", _DIVERGED | {"color": "#777777"}))
    layout.caption(figure, title, [*coding.explain(figure, panels), *marks])
    return figure


def _draw_ground(axes: Axes, terrain: Terrain) -> None:
    (left, bottom), (right, top) = terrain.corners
    axes.set(title=style.clip(terrain.name), xlabel="x", ylabel="y", xlim=(left, right), ylim=(bottom, top))
    axes.grid(False)
    axes.spines[:].set_visible(True)
    if 1 / 3 < (right - left) / (top - bottom) < 3:
        axes.set_aspect("equal")
    for x, y in terrain.minima:
        axes.plot(x, y, zorder=5, **_MINIMUM)
    if terrain.heights is None or not np.isfinite(terrain.heights).any():
        return
    heights = np.ma.masked_invalid(terrain.heights)
    # Bands that widen with height show a narrow valley and its steep walls alike.
    levels = np.unique(np.quantile(heights.compressed(), np.linspace(0, 1, _LEVELS) ** 1.7))
    if len(levels) > 1:
        grid = np.linspace(left, right, heights.shape[1]), np.linspace(bottom, top, len(heights)), heights
        axes.contourf(*grid, levels, colors=_GROUND(np.linspace(0, 1, len(levels) - 1)), zorder=0)
        axes.contour(*grid, levels[1:-1], colors="#8794A1", linewidths=0.4, linestyles="-", zorder=1)


def _line_widths(count: int) -> np.ndarray:
    """Paths often share a valley. A few are each thinner than the one beneath, so that all stay visible."""
    if count > _MOST_NESTED:
        return np.full(count, _THINNEST)
    return np.linspace(min(_WIDEST, _THINNEST + _WIDER_BY * max(0.3, count - 1)), _THINNEST, count)


def _draw_paths(axes: Axes, terrain: Terrain, coding: Coding) -> None:
    for path, width in zip(terrain.paths, _line_widths(len(terrain.paths)), strict=True):
        if not len(path.points):
            continue
        coded = coding.look(path.setting.keys)
        look = {"color": coded["color"], "linestyle": coded["linestyle"], "linewidth": width}
        x, y = path.points.T
        axes.plot(x[0], y[0], zorder=5, **_START)
        axes.plot(x, y, zorder=3, **(look | _DIVERGED if path.has_diverged else look))
        if not path.has_diverged and len(terrain.paths) <= _MOST_NESTED:
            marked = np.searchsorted(path.steps, np.linspace(0, path.steps[-1], _PACE_MARKS + 1)[1:-1])
            axes.plot(x[marked], y[marked], zorder=3.5, color=look["color"], **_PACE)
        if not path.has_diverged:
            axes.plot(x[-1], y[-1], zorder=4, color=look["color"], markersize=7 + 2.2 * width, **_END)
