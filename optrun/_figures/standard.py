"""The figures that a folder or a report gets unasked: curves, probes, and the results of a search."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from optrun._analysis.keys import (
    TENSOR,
    WORKLOAD,
    Keys,
    grouped,
    in_common,
    is_number,
    keys_in,
    only,
    varying,
)
from optrun._analysis.pooling import Setting, grouped_by
from optrun._analysis.ranking import ranked
from optrun._analysis.results import Results
from optrun._figures.axes import spans_decades
from optrun._figures.channels import MOST_SCALES, Channels, Quantity, are_numbers
from optrun._figures.chart import Chart, Line, Panel
from optrun._figures.drawing import draw
from optrun._figures.labels import SCALE, UPDATE_RATIO, keys_label
from optrun._figures.line_styles import LineStyles
from optrun._figures.panels import MODEL_PROBES, Logs, about_seeds, against_key, over_training, with_scales
from optrun._figures.style import evenly_spaced
from optrun._problems.surface import Surface
from optrun._schema.metrics import METRICS, NORMS, TRAIN_LOSS, VAL_LOSS, Metric
from optrun._store.log import PROBES_LOG
from optrun._store.summary import Status

_MOST_SETTINGS, _MOST_SEEDS = 64, 16  # whose curves are read
_MOST_KEYS_BESIDE_CURVES, _MOST_KEYS = 3, 12
_MOST_BY_TENSOR = 4  # settings, each in a column
_STEP = Quantity("step")


class _Row(NamedTuple):
    """The settings in a row of panels. They have one scale, unless there are too many for a row each."""

    settings: list[Setting]
    metric: Metric

    @property
    def scale(self) -> Keys:
        return in_common([setting.keys for setting in self.settings]).get(SCALE, {})

    @property
    def best(self) -> Setting | None:
        if len(grouped_by(self.settings, [SCALE])) > 1:
            return None
        best = ranked(self.settings, self.metric)[0]
        return best if best.values(self.metric) else None

    @property
    def with_curves(self) -> list[Setting]:
        """The settings whose curves there is room for, the best among them."""
        shown, best = evenly_spaced(self.settings, _MOST_SETTINGS), self.best
        return shown if best is None or best in shown else [*shown, best]


def _rows_of(settings: Sequence[Setting], metric: Metric, drawn: Metric = VAL_LOSS) -> list[_Row]:
    """Return a row for each scale of the metric that is `drawn`."""
    settings = with_scales(settings, drawn)
    groups = grouped_by(settings, [SCALE])
    return [_Row(group, metric) for group in (groups if len(groups) <= MOST_SCALES else [settings])]


def _chart_of(rows: Sequence[_Row], panels: Sequence[Sequence[Panel]], title: str = "") -> Chart:
    all_keys = [setting.keys for row in rows for setting in row.settings]
    styles = LineStyles.chosen(all_keys, in_titles=keys_in(row.scale for row in rows))
    for row, in_row in zip(rows, panels, strict=True):
        for panel in in_row:
            panel.title = keys_label(row.scale)
    if all(len(in_row) <= 1 for in_row in panels):
        panels = [[panel for in_row in panels for panel in in_row]]
    return Chart(panels, styles, title)


def _draw_curves(rows: Sequence[_Row], panels: Sequence[Sequence[Panel]], title: str) -> Figure:
    chart = _chart_of(rows, panels, title)
    settings = [setting for row in rows for setting in row.settings]
    if (shown := sum(len(row.with_curves) for row in rows)) < len(settings):
        chart.notes.append(f"The curves are those of {shown} of {len(settings):,} settings.")
    if not all(panel.has_bands for panel in chart.panels):
        chart.best = [best.keys for row in rows if (best := row.best)]
    chart.notes += about_seeds(chart.panels, settings, _MOST_SEEDS)
    return draw(chart)


def overview(results: Results) -> Figure:
    """Draw the picture of a folder: its curves, and its final results against the first swept keys."""
    if not results.workloads:
        rows = _rows_of(results.shown_settings, results.ranking)
        panels = [[*_logged_panels(row), *_final_panels(row, _MOST_KEYS_BESIDE_CURVES)] for row in rows]
        return _draw_curves(rows, panels, results.title)
    rows = []
    for name, workload in results.workloads.items():
        for row in _rows_of(workload.shown_settings, workload.ranking):
            rows.append(_Row([_in_workload(setting, name) for setting in row.settings], row.metric))
    return _draw_curves(rows, list(map(_logged_panels, rows)), title="")


def _in_workload(setting: Setting, workload: str) -> Setting:
    return setting.with_keys({SCALE: {WORKLOAD: workload} | setting.keys.get(SCALE, {})})


def curves(settings: Sequence[Setting], metric: Metric, title: str) -> Figure:
    rows = _rows_of(settings, metric)
    return _draw_curves(rows, list(map(_logged_panels, rows)), title)


def _logged_panels(row: _Row) -> list[Panel]:
    """Return a panel for each column of the logs, but for a constant rate and a share that does not rank."""
    settings = row.with_curves
    # The more curves a panel has, the smoother they are made.
    points = 400 if len(settings) == 1 else 100 if len(settings) <= 10 else 50
    logs = Logs(points, _MOST_SEEDS, with_probes=False)
    left_out = [name for name, metric in METRICS.items() if metric.is_share and metric != row.metric]
    left_out += Surface.readings  # which the figure of paths shows
    names = [name for name in logs.names_in(settings, by_tensor=False) if name not in left_out]
    panels = [over_training(settings, _STEP, Quantity(name), logs) for name in names or [TRAIN_LOSS.name]]
    return [panel for panel in panels if not _is_a_constant_rate(panel)] or panels


def _is_a_constant_rate(panel: Panel) -> bool:
    return panel.y.name == "lr" and not any(np.ptp(line.y) for line in panel.lines)


def _final_panels(row: _Row, most: int) -> list[Panel]:
    """Return a panel for each key. A line joins the settings that differ only in that key."""
    keys = [key for key in varying(setting.keys for setting in row.settings) if key != SCALE]
    y = Quantity(row.metric.name, f"Final {row.metric.label.lower()}")
    panels = [against_key(row.settings, Quantity(key), y, Logs(points=1)) for key in keys[:most]]
    every_key = keys_in(setting.keys for setting in row.settings)
    for panel in panels:
        panel.joined_by = [key for key in every_key if key not in (panel.x.name, SCALE)]
    return panels


def probes(settings: Sequence[Setting], metric: Metric, title: str) -> dict[str, Figure]:
    """Return by name a figure of the whole model's probes, and one of each tensor's."""
    probed = [setting for setting in settings if (setting.trials[0].path / PROBES_LOG).exists()]
    if not probed:
        return {}
    rows, logs, figures = _rows_of(probed, metric), Logs(400, _MOST_SEEDS), {}
    found = logs.names_in([setting for row in rows for setting in row.with_curves], by_tensor=False)
    if ys := [Quantity(name) for name in MODEL_PROBES if name in found]:
        panels = [[over_training(row.with_curves, _STEP, y, logs) for y in ys] for row in rows]
        figures["probes"] = _draw_curves(rows, panels, title)
    shown = _few_of([setting for row in rows for setting in row.settings], metric)
    if chart := _by_tensor(shown, logs, title):
        if len(shown) < len(probed):
            note = f"{len(shown)} of {len(probed):,} settings, chosen by {metric.label.lower()}."
            chart.notes.insert(0, note)
        figures["tensors"] = draw(chart)
    return figures


def _few_of(settings: list[Setting], metric: Metric) -> list[Setting]:
    """Return a few settings. From many, take on each scale the best for each of the names that were swept."""
    if len(settings) <= _MOST_BY_TENSOR:
        return settings
    values = varying(setting.keys for setting in settings)
    names = [key for key in values if not are_numbers(values[key])]
    scales, few = grouped_by(settings, [SCALE]), []
    for same_scale in scales:
        leaders = [best for best, *_ in grouped_by(ranked(same_scale, metric), names)]
        few += leaders[: max(1, _MOST_BY_TENSOR // len(scales))]
    return few[:_MOST_BY_TENSOR]


def _by_tensor(settings: Sequence[Setting], logs: Logs, title: str) -> Chart | None:
    """Return a chart with a row for each probe, and a column for each setting."""
    found = logs.names_in(settings, by_tensor=True)
    if not found:
        return None
    first = [name for name in (UPDATE_RATIO, *NORMS) if name in found]
    rows: list[list[Panel]] = []
    for y in (Quantity(name, by_tensor=True) for name in dict.fromkeys([*first, *found])):
        rows.append([over_training([setting], _STEP, y, logs) for setting in settings])
        for panel, setting in zip(rows[-1], settings, strict=True):
            panel.title = keys_label(setting.keys)
    panels = [panel for row in rows for panel in row]
    styles = LineStyles([keys for panel in panels for keys in panel.all_keys], Channels(color=(TENSOR,)))
    notes = about_seeds(panels, settings, _MOST_SEEDS)
    return Chart(rows if len(settings) > 1 else [panels], styles, title, notes)


def searches_in(results: Results) -> list[tuple[Keys, list[Setting]]]:
    """Return the settings that competed with each other, under the keys of their candidate and scale."""
    tried = [setting for candidate in results.candidates for setting in candidate.tried]
    naming = [SCALE, *keys_in(candidate.keys for candidate in results.candidates)]
    settings = with_scales(tried if results.groups else results.settings, results.ranking)
    return [(only(rivals[0].keys, naming), rivals) for rivals in grouped_by(settings, naming)]


def against_options(settings: Sequence[Setting], metric: Metric) -> Figure | None:
    rows = _rows_of(settings, metric, drawn=metric)
    panels = [_final_panels(row, _MOST_KEYS) for row in rows]
    if not any(panels):
        return None
    chart = _chart_of(rows, panels)
    chart.notes = about_seeds(chart.panels, settings)
    return draw(chart)


def against_budget(results: Results) -> Figure | None:
    """Draw the best result of each search against the number of its trials."""
    metric, lines = results.ranking, []
    in_order = results.folder.plan.is_adaptive  # each trial was chosen by those before it
    for keys, settings in searches_in(results):
        ended = [setting for setting in settings if setting.values(metric) or setting.count(Status.DIVERGED)]
        tunings = [[setting.mean(metric) for setting in same] for same in grouped(ended, _tuning_of)]
        curves = [_best_so_far(means, metric, in_order) for means in tunings if any(map(is_number, means))]
        if (length := min(map(len, curves), default=0)) > 2:
            lines.append(Line(keys, np.arange(1, length + 1), np.array([curve[:length] for curve in curves])))
    if not lines:
        return None
    panels = []
    for same_scale in grouped(lines, lambda line: repr(line.keys.get(SCALE))):
        is_log = not metric.is_share and spans_decades(np.concatenate([line.y for line in same_scale]))
        label = f"{'Best' if in_order else 'Expected best'} {metric.label.lower()}"
        y = Quantity(metric.name, label, "log" if is_log else "linear")
        title = keys_label(same_scale[0].keys.get(SCALE, {}))
        panels.append(Panel(Quantity("trials", scale="log"), y, title, same_scale))
    in_titles = keys_in(line.keys.get(SCALE, {}) for line in lines)
    chart = Chart([panels], LineStyles.chosen([line.keys for line in lines], in_titles))
    if any(len(line.values) > 1 for line in lines):
        chart.notes.append("Mean and range of the tunings.")
    return draw(chart)


def _tuning_of(setting: Setting) -> int | None:
    return setting.planned.tuning


def _best_so_far(means: list[float | None], metric: Metric, in_order: bool) -> np.ndarray:
    # A diverged trial spends budget too. It counts as the worst of the others.
    worst = min(metric.sign * mean for mean in means if mean is not None)
    gains = np.array([worst if mean is None else metric.sign * mean for mean in means])
    return metric.sign * (np.maximum.accumulate(gains) if in_order else expected_best(np.sort(gains)[::-1]))


def expected_best(best_first: np.ndarray) -> np.ndarray:
    """Return, for each n, the mean best of n values that are drawn without replacement."""
    count, ranks = len(best_first), np.arange(len(best_first))
    chance, expected = np.full(count, 1 / count), []  # that each value is the best of those drawn
    for drawn in range(1, count + 1):
        expected.append(chance @ best_first)
        chance = chance * np.maximum(count - ranks - drawn, 0)
        chance /= chance.sum() or 1
    return np.array(expected)
