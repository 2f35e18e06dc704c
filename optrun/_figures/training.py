"""Curves over the steps of training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from optrun._figures import search, style
from optrun._figures.colors import Coloring, varying
from optrun._metrics import METRICS, RANKINGS, TRAIN_LOSS, VAL_LOSS, Metric
from optrun._results.log import NORMS, Curves, read_curves
from optrun._results.table import Setting, describe, ranked

_MOST_SETTINGS, _MOST_SEEDS = 64, 16
_BEST: dict[str, Any] = {"color": "black", "linewidth": 1.6}


@style.styled
def curves(settings: Sequence[Setting], metric: Metric, title: str, keys: Sequence[str] = ()) -> Figure:
    """Rate, loss and validation score over steps, then the final `metric` against each of `keys`."""
    best = ranked(settings, metric)[0]
    shown = [settings[index] for index in style.evenly_spaced(len(settings), _MOST_SETTINGS)]
    shown = [*(each for each in shown if each is not best), best]
    points = 400 if len(settings) == 1 else 100 if len(settings) <= 10 else 50
    logs = [[read_curves(path, points) for path in setting.logs[:_MOST_SEEDS]] for setting in shown]
    columns = _columns_in(logs, metric)
    count = len(columns) + len(keys)
    figure, panels = style.grid_of(count, 2 if count == 4 else 3, (5.2, 3.2) if count == 4 else (3.9, 3.1))
    coloring, is_crowded = Coloring(settings), len(settings) > len(style.COLORS)
    for axes, column in zip(panels, columns, strict=False):
        for setting, seeds in zip(shown, logs, strict=True):
            look = coloring.look(setting) | {"linewidth": 0.8 if is_crowded else 1.4}
            _draw_mean(
                axes, seeds, column, look | _BEST if is_crowded and setting is best else look, not is_crowded
            )
        if len(settings) == 1 and column == TRAIN_LOSS.name and VAL_LOSS.name not in columns:
            _draw_mean(axes, logs[0], VAL_LOSS.name, {"color": style.COLORS[1]}, True)
            if len(axes.lines) == 2:
                axes.legend(axes.lines, ["training", "validation"])
        _finish_panel(axes, column, [log[column][1] for seeds in logs for log in seeds if column in log])
    for axes, key in zip(panels[len(columns) :], keys, strict=True):
        search.draw_against(axes, settings, key, metric, coloring)
    more = [(f"best: {describe(best.swept)}", _BEST)] if is_crowded and best.mean(metric) is not None else []
    coloring.explain(figure, panels, more + (search.lost_entries(settings) if keys else []))
    notes = []
    if len(shown) < len(settings):
        notes.append(f"{len(shown)} of {len(settings):,} settings")
    if any(len(each.trials) > 1 for each in settings):
        notes.append("means over seeds" if is_crowded else "mean and range over seeds")
    figure.suptitle(
        style.clip(title, 110) + (f" ({'; '.join(notes)})" if notes else ""),
        x=0.006,
        ha="left",
        fontsize=11.5,
    )
    return figure


def _columns_in(logs: Sequence[Sequence[Curves]], metric: Metric) -> list[str]:
    present = {name for seeds in logs for log in seeds for name in log}
    scores = [each.name for each in (metric, *RANKINGS) if each.split == "val" and each.name in present]
    return ["lr", TRAIN_LOSS.name, *scores[:1], *(name for name in NORMS if name in present)]


@style.styled
def in_rows(rows: Sequence[tuple[str, Sequence[Setting], Metric]]) -> Figure:
    """Rate, loss and validation score of the same settings on each of several workloads."""
    figure, panels = style.grid_of(3 * len(rows), size=(3.9, 2.8))
    coloring = Coloring([each for _, settings, _ in rows for each in settings])
    for row, (name, settings, metric) in enumerate(rows):
        shown = settings[:_MOST_SETTINGS]
        logs = [[read_curves(path, 100) for path in setting.logs[:_MOST_SEEDS]] for setting in shown]
        own, columns = panels[3 * row : 3 * row + 3], _columns_in(logs, metric)
        for axes, column in zip(own, columns, strict=False):
            for setting, seeds in zip(shown, logs, strict=True):
                _draw_mean(axes, seeds, column, coloring.look(setting), with_band=True)
            _finish_panel(axes, column, [log[column][1] for seeds in logs for log in seeds if column in log])
            axes.set_title(f"{style.clip(name, 20)}: {style.LABELS[column].lower()}")
        for axes in own[len(columns) :]:
            axes.set_visible(False)
    coloring.explain(figure, panels)
    return figure


def overview(settings: Sequence[Setting], metric: Metric, title: str) -> Figure:
    """The picture of a run folder."""
    return curves(settings, metric, title, list(varying(settings))[:3])


def _draw_mean(
    axes: Axes, seeds: Sequence[Curves], column: str, look: dict[str, Any], with_band: bool
) -> None:
    series = [log[column] for log in seeds if column in log]
    if not series:
        return
    steps = max((steps for steps, _ in series), key=lambda each: each[-1])
    values = np.array([np.interp(steps, *each, right=np.nan) for each in series])
    axes.plot(steps, np.nanmean(values, 0), marker="o" if len(steps) == 1 else None, **look)
    if with_band and len(series) > 1:
        axes.fill_between(
            steps, np.nanmin(values, 0), np.nanmax(values, 0), color=look["color"], alpha=0.15, linewidth=0
        )


def _finish_panel(axes: Axes, column: str, series: Sequence[np.ndarray]) -> None:
    axes.set_title("Loss" if axes.get_legend() else style.LABELS[column])
    style.label_steps(axes)
    metric = METRICS.get(column)
    peaks = [float(each.max()) for each in series]
    if column == "lr" and style.wants_log(peaks):
        axes.set_yscale("log")
        axes.set_ylim(min(peaks) / 30, max(peaks) * 2)  # a rate that ends at 0 would take up the whole axis
    elif column == "lr":
        axes.set_ylim(bottom=0)
    elif series and not (metric and metric.is_share):
        drawn = np.concatenate([line.get_ydata() for line in axes.lines])
        if np.nanmin(drawn) >= 0 and np.nanmax(drawn) > 0:
            _use_log_scale(axes, drawn[drawn > 0], [each[0] for each in series] if metric else [])
    style.label_axis(axes.yaxis, metric)


def _use_log_scale(axes: Axes, drawn: np.ndarray, first_losses: Sequence[float]) -> None:
    lowest, highest = drawn.min(), drawn.max()
    if len(first_losses) > 1:
        # The trials that blow up must not flatten those that learn.
        highest = min(highest, 10 * max(min(first_losses), lowest))
    axes.set_yscale("log")
    margin = max((highest / lowest) ** 0.04, 1.02)
    axes.set_ylim(lowest / margin, highest * margin)
