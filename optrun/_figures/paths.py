"""Draws the paths of optimizers over the contours of a surface."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from optrun._analysis.keys import Keys, grouped
from optrun._analysis.pooling import Setting
from optrun._base.files import replace_file
from optrun._figures import layout, style
from optrun._figures.labels import clip
from optrun._figures.line_styles import LineStyles
from optrun._figures.style import Look
from optrun._problems.surface import LANDSCAPES, Point, Surface, surface
from optrun._schema.presets import choice_in
from optrun._store.plan import title_of
from optrun._store.reading import read_rows
from optrun._store.summary import Status

_MOST_FUNCTIONS, _MOST_PATHS = 9, 64
_ROWS_IN_FULL = 2000
_GRID_POINTS = 240  # along each axis
_MARGIN = 0.15
_LEVELS = 16
_GROUND = LinearSegmentedColormap.from_list("ground", ["#FFFFFF", "#AEB9C4"])  # pale, so that paths stand out
_START: Look = {"marker": "s", "markersize": 8, "color": "black", "markeredgecolor": "white"}
_MINIMUM: Look = {"marker": "*", "markersize": 12, "color": "white", "markeredgecolor": "black"}
_END: Look = {"marker": "o", "markeredgecolor": "white"}
_PACE: Look = {"marker": "D", "markersize": 6.5, "markeredgecolor": "white", "linestyle": "none"}
_PACE_MARKS = 10
_DIVERGED: Look = {"linestyle": ":", "linewidth": 1.3}
_THINNEST, _WIDER_BY, _WIDEST = 1.2, 1.6, 4.6  # points
_MOST_NESTED = 4  # paths that are each thinner than the one beneath, since they often share a valley


class Descent(NamedTuple):
    """The path of one trial."""

    keys: Keys
    steps: np.ndarray
    points: np.ndarray  # [steps, x or y]
    has_diverged: bool


class Terrain(NamedTuple):
    """One function, and the paths on it."""

    name: str
    corners: np.ndarray  # [lowest or highest, x or y]
    heights: np.ndarray | None  # [y, x], evenly spaced between the corners
    minima: Sequence[Point]
    paths: list[Descent]


def figure_of_paths(settings: Sequence[Setting], may_import: bool) -> Figure | None:
    """Return None without surfaces. A user's function is called only if `may_import`."""
    on_surfaces = [tried for tried in settings if tried.planned.config["model"]["_target_"] in Surface.models]
    by_function = grouped(on_surfaces, lambda setting: _surface_of(setting).function)
    terrains = [_terrain(same, may_import) for same in by_function[:_MOST_FUNCTIONS]]
    planned = [trial.planned for setting in on_surfaces for trial in setting.trials]
    return draw_terrains(terrains, title_of(planned), len(planned)) if terrains else None


def _surface_of(setting: Setting) -> Surface:
    return surface(**choice_in(setting.planned.config["model"]).options)


def _terrain(settings: Sequence[Setting], may_import: bool) -> Terrain:
    problem, shown, paths = _surface_of(settings[0]), style.evenly_spaced(settings, _MOST_PATHS), []
    for setting in shown:
        for trial in setting.trials[: _MOST_PATHS // len(shown)]:
            rows = read_rows(trial.log_path, ("step", *Surface.readings), _ROWS_IN_FULL)
            paths.append(Descent(setting.keys, rows[:, 0], rows[:, 1:], trial.status is Status.DIVERGED))
    starts = np.array([_surface_of(setting).start for setting in settings])
    ended = [path.points for path in paths if len(path.points) and not path.has_diverged]
    if landscape := LANDSCAPES.get(problem.function):
        corners = _widened(np.array(landscape.view, float), starts, ended)
        return Terrain(problem.function, corners, _heights(problem, corners), landscape.minima, paths)
    # The heights of a user's function are kept, so that a report need not import it.
    corners, heights = _around(np.vstack([starts, *ended])), None
    file = settings[0].trials[0].folder.private / f"{problem.function}.heights.npz"
    if may_import:
        np.savez_compressed(content := io.BytesIO(), corners=corners, heights=_heights(problem, corners))
        replace_file(file, content.getvalue())
    with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(file) as kept:  # or else plain ground
        corners, heights = kept["corners"], kept["heights"]
    return Terrain(problem.function, corners, heights, [], paths)


def _heights(problem: Surface, corners: np.ndarray) -> np.ndarray:
    xs, ys = np.meshgrid(*np.linspace(corners[0], corners[1], _GRID_POINTS).T)
    return problem.heights(np.stack([xs.ravel(), ys.ravel()], 1)).reshape(xs.shape)


def _around(points: np.ndarray) -> np.ndarray:
    """Return the corners of a box with some room around these points, and neither side much the shorter."""
    low, high = points.min(0), points.max(0)
    longest = (high - low).max() or max(1, abs(high).max())
    reach = np.maximum(high - low, longest / 2) / 2 + _MARGIN * longest
    return (low + high) / 2 + np.array([-reach, reach])


def _widened(view: np.ndarray, starts: np.ndarray, paths: Sequence[np.ndarray]) -> np.ndarray:
    """Return a function's own view, with every start, and with the paths that stay near it."""
    corners = _including(view, starts)
    span = corners[1] - corners[0]
    near = [path for path in paths if ((corners[0] - span < path) & (path < corners[1] + span)).all()]
    return _including(corners, np.vstack([starts, *near]))


def _including(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    room = np.ptp(np.vstack([corners, points]), axis=0) * _MARGIN / 3
    around = np.vstack([corners, points - room, points + room])
    return np.array([around.min(0), around.max(0)])


@style.styled
def draw_terrains(terrains: Sequence[Terrain], title: str, trials: int) -> Figure:
    size = (7, 5.9) if len(terrains) == 1 else (4.4, 3.9)
    figure, all_axes = layout.grid_of(len(terrains), 2 if len(terrains) == 4 else 3, size, narrowest=2.2)
    paths = [path for terrain in terrains for path in terrain.paths]
    styles = LineStyles.chosen([path.keys for path in paths], in_titles=["model.function"])
    for axes, terrain in zip(all_axes, terrains, strict=True):
        _draw_ground(axes, terrain)
        _draw_paths(axes, terrain, styles)
    marks = [("start", _START), ("end", _END | {"markersize": 9})]
    if any(len(terrain.paths) <= _MOST_NESTED for terrain in terrains):
        marks.insert(1, (f"every {1 / _PACE_MARKS:.0%} of steps", _PACE))
    if any(terrain.minima for terrain in terrains):
        marks.append(("minimum", _MINIMUM))
    if any(path.has_diverged for path in paths):
        marks.append(("diverged", _DIVERGED))
    marks = [(label, {"color": style.GREY, "linestyle": "none"} | look) for label, look in marks]
    notes = [f"These are {len(paths)} of {trials:,} trials."] if len(paths) < trials else []
    layout.finish(figure, title, styles.explain(all_axes) + marks, notes)
    return figure


def _draw_ground(axes: Axes, terrain: Terrain) -> None:
    (left, bottom), (right, top) = terrain.corners
    axes.set(title=clip(terrain.name), xlabel="x", ylabel="y", xlim=(left, right), ylim=(bottom, top))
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


def _draw_paths(axes: Axes, terrain: Terrain, styles: LineStyles) -> None:
    count = len(terrain.paths)
    widest = min(_WIDEST, _THINNEST + _WIDER_BY * max(0.3, count - 1)) if count <= _MOST_NESTED else _THINNEST
    for path, width in zip(terrain.paths, np.linspace(widest, _THINNEST, count), strict=True):
        if not len(path.points):
            continue
        look: Look = styles.look(path.keys) | {"marker": None, "linewidth": width}
        x, y = path.points.T
        axes.plot(x[0], y[0], zorder=5, **_START)
        axes.plot(x, y, zorder=3, **(look | _DIVERGED if path.has_diverged else look))
        if not path.has_diverged and count <= _MOST_NESTED:
            marked = np.searchsorted(path.steps, np.linspace(0, path.steps[-1], _PACE_MARKS + 1)[1:-1])
            axes.plot(x[marked], y[marked], zorder=3.5, color=look["color"], **_PACE)
        if not path.has_diverged:
            axes.plot(x[-1], y[-1], zorder=4, color=look["color"], markersize=7 + 2.2 * width, **_END)
