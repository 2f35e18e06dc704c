"""Final results against the options and the tuning budget."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from optrun._figures import style
from optrun._figures.colors import Coloring, is_number, varying
from optrun._metrics import Metric
from optrun._results.table import Setting, show

Searches = Mapping[str, Sequence[Setting]]  # the settings tried for each candidate
_DIVERGED: dict[str, Any] = {"marker": "x", "linestyle": "none", "color": "#B00020"}
_COLLAPSED = _DIVERGED | {"marker": "o", "markerfacecolor": "none"}


def _left_off(settings: Sequence[Setting]) -> list[Setting]:
    """Those with a collapsed trial, whose scores would flatten the differences between the others."""
    has_others = any(each.count("completed") and not each.collapsed for each in settings)
    return [each for each in settings if each.collapsed] if has_others else []


def lost_entries(settings: Sequence[Setting]) -> list[tuple[str, dict[str, Any]]]:
    entries = [("diverged", _DIVERGED)] if any(each.count("diverged") for each in settings) else []
    return [*entries, ("collapsed", _COLLAPSED)] if _left_off(settings) else entries


def _positions(
    axes: Axes, along: str, key: str, values: Sequence[Any], as_names: bool = False
) -> list[float]:
    """Set up the x or y axis for a key's values, and return their places on it."""
    axis = axes.xaxis if along == "x" else axes.yaxis
    axis.set_label_text(style.clip(key))
    if all(map(is_number, values)) and not as_names:
        axes.set(**{f"{along}scale": "log" if style.wants_log(values) else "linear"})
        # The axis spans them all, also where only one has a score.
        axes.update_datalim([(each, each) for each in values], updatex=along == "x", updatey=along == "y")
        return list(values)
    names = list(dict.fromkeys(map(show, sorted(values) if all(map(is_number, values)) else values)))
    labels = [style.clip(name, 26) for name in names]
    is_tight = along == "x" and len(labels) * max(map(len, labels)) > 45
    look: Any = (
        {"rotation": 90 if len(labels) > 12 else 35, "ha": "center" if len(labels) > 12 else "right"}
        if is_tight
        else {}
    )
    axis.set_ticks(range(len(names)), labels, fontsize=min(9.5, max(4.5, 300 / len(names))), **look)
    axes.set(**{f"{along}lim": (-0.5, len(names) - 0.5)})
    return [names.index(show(value)) for value in values]


def _scale_for_metric(axes: Axes, metric: Metric, values: Sequence[float]) -> None:
    if not metric.is_share and style.wants_log(values):
        axes.set_yscale("log")
    axes.autoscale_view()
    style.label_axis(axes.yaxis, metric)
    style.label_axis(axes.xaxis)


def draw_against(
    axes: Axes, settings: Sequence[Setting], key: str, metric: Metric, coloring: Coloring
) -> None:
    having = [each for each in settings if key in each.swept]
    places = _positions(axes, "x", key, [each.swept[key] for each in having])
    collapsed = {id(each) for each in _left_off(settings)}
    scored = [
        (x, mean, each)
        for x, each in zip(places, having, strict=True)
        if (mean := each.mean(metric)) is not None and id(each) not in collapsed
    ]
    lines: dict[str, list[tuple[float, float, Setting]]] = {}
    for point in sorted(scored, key=lambda point: point[0]):
        lines.setdefault(show([value for name, value in point[2].swept.items() if name != key]), []).append(
            point
        )
    if all(is_number(each.swept[key]) for each in having) and len(lines) <= len(style.COLORS):
        for line in lines.values():
            colors = {str(coloring.look(each)["color"]): coloring.look(each)["color"] for _, _, each in line}
            color = next(iter(colors.values())) if len(colors) == 1 else "#BBBBBB"
            axes.plot([x for x, _, _ in line], [y for _, y, _ in line], color=color, linewidth=1, zorder=1)
    if scored:
        xs, ys, members = zip(*scored, strict=True)
        colors_of = [coloring.look(each)["color"] for each in members]
        axes.vlines(
            xs,
            [min(each.values(metric)) for each in members],
            [max(each.values(metric)) for each in members],
            colors_of,
            linewidth=1,
        )
        axes.scatter(xs, ys, 22 if len(xs) < 200 else 8, colors_of, zorder=2)
    worst_edge = 0.025 if metric.higher_is_better else 0.975
    placed = list(zip(places, having, strict=True))
    for look, lost in (
        (_DIVERGED, [x for x, each in placed if each.count("diverged")]),
        (_COLLAPSED, [x for x, each in placed if id(each) in collapsed]),
    ):
        if lost:
            axes.plot(lost, [worst_edge] * len(lost), transform=axes.get_xaxis_transform(), **look)
    axes.set_title(f"Final {metric.label.lower()}")
    _scale_for_metric(axes, metric, [y for _, y, _ in scored])


@style.styled
def against_options(settings: Sequence[Setting], metric: Metric) -> Figure | None:
    if not (keys := list(varying(settings))[:12]):
        return None
    figure, panels = style.grid_of(len(keys))
    coloring = Coloring(settings)
    for axes, key in zip(panels, keys, strict=True):
        draw_against(axes, settings, key, metric, coloring)
    coloring.explain(figure, panels, lost_entries(settings))
    return figure


@style.styled
def heat_maps(searches: Searches, metric: Metric) -> Figure | None:
    """The metric over the two keys with the most values. A cell shows the best over any other keys."""
    searches = dict([(label, each) for label, each in searches.items() if len(varying(each)) > 1][:12])
    means = [
        mean for settings in searches.values() for each in settings if (mean := each.mean(metric)) is not None
    ]
    if not means:
        return None
    figure, panels = style.grid_of(len(searches), size=(6.5, 4) if len(searches) == 1 else (3.9, 3.1))
    is_log = not metric.higher_is_better and style.wants_log(means)
    # The few that blow up must not take the whole scale.
    ceiling = min(max(means), max(1e3 * min(means), np.quantile(means, 0.75)))
    norm = LogNorm(min(means), ceiling) if is_log else Normalize(min(means), max(means))
    look: dict[str, Any] = {"norm": norm, "cmap": "viridis" if metric.higher_is_better else "viridis_r"}
    for axes, (label, settings) in zip(panels, searches.items(), strict=True):
        keys = varying(settings)
        across, up = sorted(keys, key=lambda key: -len(keys[key]))[:2]
        having = [each for each in settings if across in each.swept and up in each.swept]
        is_grid = len(keys[across]) * len(keys[up]) <= 2 * len(having)
        xs, ys = (
            _positions(axes, along, key, [each.swept[key] for each in having], is_grid)
            for along, key in (("x", across), ("y", up))
        )
        values = np.array([each.mean(metric) for each in having], dtype=float)
        drawn = (
            _draw_cells(axes, xs, ys, values, metric, look)
            if is_grid and having
            else axes.scatter(xs, ys, 45, values, **look)
        )
        if lost := [
            (x, y)
            for x, y, each in zip(xs, ys, having, strict=True)
            if each.count("diverged") == len(each.trials)
        ]:
            axes.plot(*zip(*lost, strict=True), **_DIVERGED)
        axes.set_title(style.clip(label, 40))
        for axis in (axes.xaxis, axes.yaxis):
            style.label_axis(axis)
    style.label_axis(figure.colorbar(drawn, ax=panels, label=metric.label, pad=0.015).ax.yaxis, metric)
    return figure


def _draw_cells(
    axes: Axes,
    xs: Sequence[float],
    ys: Sequence[float],
    values: np.ndarray,
    metric: Metric,
    look: dict[str, Any],
) -> Any:
    cells = np.full((int(max(ys)) + 1, int(max(xs)) + 1), np.nan)
    (np.fmax if metric.higher_is_better else np.fmin).at(
        cells, (np.array(ys, int), np.array(xs, int)), values
    )
    axes.grid(False)
    mesh = axes.pcolormesh(
        np.arange(cells.shape[1] + 1) - 0.5, np.arange(len(cells) + 1) - 0.5, cells, **look
    )
    for row, column in np.argwhere(np.isfinite(cells)) if max(cells.shape) <= 10 else ():
        ink = "black" if sum(mesh.to_rgba(cells[row, column])[:2]) > 0.8 else "white"
        axes.text(
            column,
            row,
            metric.format(cells[row, column]),
            ha="center",
            va="center",
            color=ink,
            fontsize=8,
        )
    return mesh


def expected_best(best_first: np.ndarray) -> np.ndarray:
    """For each n, the mean best of n values drawn without replacement."""
    count, ranks = len(best_first), np.arange(len(best_first))
    chance, expected = np.full(count, 1 / count), []  # that each value is the best of those drawn
    for drawn in range(1, count + 1):
        expected.append(chance @ best_first)
        chance = chance * np.maximum(count - ranks - drawn, 0)
        chance /= chance.sum() or 1
    return np.array(expected)


@style.styled
def against_budget(searches: Searches, metric: Metric, in_order: bool) -> Figure | None:
    """`in_order` is for trials that were chosen by those before them, and could not have come earlier."""
    means = {
        label: [each.mean(metric) for each in settings if each.values(metric) or each.count("diverged")]
        for label, settings in searches.items()
    }
    means = {
        label: each
        for label, each in means.items()
        if len(each) > 2 and any(mean is not None for mean in each)
    }
    if not means:
        return None
    figure, (axes,) = style.grid_of(1, size=(6.5, 3.4))
    drawn: list[float] = []
    for index, values in enumerate(means.values()):
        best_first = sorted((mean for mean in values if mean is not None), reverse=metric.higher_is_better)
        # A diverged trial spends budget too. It counts as the worst of the others.
        if in_order:
            results = np.array([best_first[-1] if mean is None else mean for mean in values])
            expected = metric.sign * np.maximum.accumulate(metric.sign * results)
        else:
            expected = expected_best(np.array(best_first + best_first[-1:] * values.count(None)))
        axes.plot(range(1, len(expected) + 1), expected, **style.line_style(index))
        drawn += expected.tolist()
    axes.set(
        title=f"{'Best' if in_order else 'Expected best'} {metric.label.lower()}",
        xlabel="Trials",
        xscale="log",
    )
    _scale_for_metric(axes, metric, drawn)
    if len(searches) > 1:
        style.add_legend(figure, [(label, style.line_style(index)) for index, label in enumerate(means)])
    return figure
