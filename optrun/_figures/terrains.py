"""Gathers what the figure of paths shows of a folder's surfaces."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from matplotlib.figure import Figure

from optrun._analysis.pooling import Setting
from optrun._base.files import replace_file
from optrun._figures.paths import Descent, Terrain, paths_figure
from optrun._figures.style import evenly_spaced
from optrun._problems.surface import LANDSCAPES, Surface, surface
from optrun._schema.presets import choice_in
from optrun._store.folder import RunFolder
from optrun._store.plan import title_of
from optrun._store.reading import read_rows
from optrun._store.summary import Status
from optrun._store.trial import Trial

_MOST_FUNCTIONS, _MOST_PATHS = 9, 64
_ROWS_IN_FULL = 2000
_GRID_POINTS = 240  # along each axis
_MARGIN = 0.15


def figure_of_paths(folder: RunFolder, settings: Sequence[Setting], may_import: bool) -> Figure | None:
    """None without surfaces. A user's function is called only if `may_import`, and its heights are kept."""
    found: dict[str, list[tuple[Surface, Setting]]] = {}
    for setting in settings:
        model = choice_in(setting.planned.config["model"])
        if model.target in Surface.models:
            problem = surface(**model.options)
            found.setdefault(problem.function, []).append((problem, _without_function(setting)))
    terrains = [_terrain(folder, each, may_import) for each in list(found.values())[:_MOST_FUNCTIONS]]
    return paths_figure(terrains, title_of(folder.plan.trials)) if terrains else None


def _without_function(setting: Setting) -> Setting:
    """Each function has a panel, so it needs no colour."""
    return replace(setting, keys={key: each for key, each in setting.keys.items() if key != "model.function"})


def _terrain(folder: RunFolder, members: Sequence[tuple[Surface, Setting]], may_import: bool) -> Terrain:
    problem = members[0][0]
    shown = [members[index][1] for index in evenly_spaced(len(members), _MOST_PATHS)]
    paths = [
        _descent(setting, trial) for setting in shown for trial in setting.trials[: _MOST_PATHS // len(shown)]
    ]
    starts = np.array([each.start for each, _ in members])
    ended = [each.points for each in paths if len(each.points) and not each.has_diverged]
    if landscape := LANDSCAPES.get(problem.function):
        corners = _widened(np.array(landscape.view, float), starts, ended)
        return Terrain(problem.function, corners, _heights(problem, corners), landscape.minima, paths)
    corners = _around(np.vstack([starts, *ended]))
    file = folder.private_path(f"{problem.function}.heights.npz")
    if may_import:
        np.savez_compressed(content := io.BytesIO(), corners=corners, heights=_heights(problem, corners))
        replace_file(file, content.getvalue())
    corners, heights = _kept_heights(file) or (corners, None)
    return Terrain(problem.function, corners, heights, [], paths)


def _descent(setting: Setting, trial: Trial) -> Descent:
    rows = read_rows(trial.log_path, ("step", *Surface.readings), _ROWS_IN_FULL)
    return Descent(setting, rows[:, 0], rows[:, 1:], has_diverged=trial.status is Status.DIVERGED)


def _kept_heights(file: Path) -> tuple[np.ndarray, np.ndarray] | None:
    try:
        with np.load(file) as kept:
            return kept["corners"], kept["heights"]
    except (OSError, ValueError, EOFError, BadZipFile):  # the paths are then drawn on plain ground
        return None


def _heights(problem: Surface, corners: np.ndarray) -> np.ndarray:
    xs, ys = np.meshgrid(*np.linspace(corners[0], corners[1], _GRID_POINTS).T)
    return problem.heights(np.stack([xs.ravel(), ys.ravel()], 1)).reshape(xs.shape)


def _around(points: np.ndarray) -> np.ndarray:
    """The corners of a box with some room around these points, and neither side much the shorter."""
    low, high = points.min(0), points.max(0)
    longest = (high - low).max() or max(1, abs(high).max())
    reach = np.maximum(high - low, longest / 2) / 2 + _MARGIN * longest
    return (low + high) / 2 + np.array([-reach, reach])


def _widened(view: np.ndarray, starts: np.ndarray, paths: Sequence[np.ndarray]) -> np.ndarray:
    """A function's own view, with every start, and with the paths that stay near it."""
    corners = _including(view, starts)
    span = corners[1] - corners[0]
    near = [each for each in paths if ((corners[0] - span < each) & (each < corners[1] + span)).all()]
    return _including(corners, np.vstack([starts, *near]))


def _including(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    room = np.ptp(np.vstack([corners, points]), axis=0) * _MARGIN / 3
    return np.array(
        [np.minimum(corners[0], points.min(0) - room), np.maximum(corners[1], points.max(0) + room)]
    )
