"""The standard figures of training: its curves, and what was probed."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from optrun._analysis.keys import TENSOR, is_number, varying
from optrun._analysis.pooling import Setting, grouped_by
from optrun._analysis.ranking import ranked
from optrun._figures import marks, search, style
from optrun._figures.chart import Chart, draw
from optrun._figures.coding import Coding
from optrun._figures.labels import keys_label
from optrun._figures.points import UPDATE_RATIO, Logs, Panel, over_training
from optrun._problems.surface import Surface
from optrun._schema.metrics import METRICS, NORMS, PROBES, TRAIN_LOSS, Metric
from optrun._store.log import PROBES_LOG

_MOST_SETTINGS, _MOST_SEEDS, _MOST_KEYS = 64, 16, 3
_MOST_BY_TENSOR = 4  # settings, each in a column


def overview(settings: Sequence[Setting], metric: Metric, title: str) -> Figure:
    """The picture of a run folder."""
    return curves(settings, metric, title, list(varying(each.keys for each in settings))[:_MOST_KEYS])


def curves(settings: Sequence[Setting], metric: Metric, title: str, keys: Sequence[str] = ()) -> Figure:
    """The columns of the log over steps, then the final `metric` against each of `keys`."""
    chart, shown = _chart_of(settings, metric, title)
    panels = _logged_panels(shown, metric)
    chart.rows = [[*panels, *(search.panel_against(settings, key, metric) for key in keys)]]
    return draw(chart)


def in_rows(rows: Sequence[tuple[str, Sequence[Setting], Metric]]) -> Figure:
    """The curves of the same settings on each of several workloads."""
    panels = [_logged_panels(settings[:_MOST_SETTINGS], metric, name) for name, settings, metric in rows]
    every = [each for _, settings, _ in rows for each in settings]
    notes = about_seeds(every, lines=max(len(settings) for _, settings, _ in rows))
    return draw(Chart(panels, Coding.chosen([each.keys for each in every]), notes=notes))


def probes(settings: Sequence[Setting], metric: Metric, title: str) -> dict[str, Figure]:
    """By name: a figure of the whole model's probes, and one of each tensor's."""
    probed = [each for each in settings if (each.trials[0].path / PROBES_LOG).exists()]
    if not probed:
        return {}
    chart, shown = _chart_of(probed, metric, title)
    logs, figures = _logs_for(shown, with_probes=True), {}
    found = logs.names_in(shown, by_tensor=False)
    if names := [name for own in PROBES.values() for name in own if name in found and own != NORMS]:
        chart.rows = [[Panel("step", name, over_training(shown, name, logs)) for name in names]]
        figures["probes"] = draw(chart)
    if by_tensor := _by_tensor(probed, metric, title, logs):
        figures["tensors"] = draw(by_tensor)
    return figures


def _by_tensor(settings: Sequence[Setting], metric: Metric, title: str, logs: Logs) -> Chart | None:
    """Of a few settings. From many, the best for each of the names that were swept."""
    shown, notes = settings, []
    if len(settings) > _MOST_BY_TENSOR:
        values = varying(each.keys for each in settings)
        groups = grouped_by(settings, [key for key in values if not all(map(is_number, values[key]))])
        shown = ranked([ranked(each, metric)[0] for each in groups], metric)[:_MOST_BY_TENSOR]
        notes = [f"{len(shown)} of {len(settings):,} settings, chosen by {metric.label.lower()}."]
    found = logs.names_in(shown, by_tensor=True)
    names = dict.fromkeys([*(name for name in (UPDATE_RATIO, *NORMS) if name in found), *found])
    rows = [
        [
            Panel("step", name, over_training([each], name, logs, by_tensor=True), keys_label(each.keys))
            for each in shown
        ]
        for name in names
    ]
    if not rows:
        return None
    coding = Coding([keys for row in rows for panel in row for keys in panel.points["keys"]], color=[TENSOR])
    notes += about_seeds(shown, lines=len(coding.color))
    if len(shown) == 1:
        return Chart([[panel for [panel] in rows]], coding, title, notes)
    return Chart(rows, coding, title, notes, shares_axes=True)


def _chart_of(settings: Sequence[Setting], metric: Metric, title: str) -> tuple[Chart, list[Setting]]:
    """Without its panels yet, and the settings whose curves it has room for."""
    best = ranked(settings, metric)[0]
    shown = [settings[index] for index in style.evenly_spaced(len(settings), _MOST_SETTINGS)]
    chart = Chart([], Coding.chosen([each.keys for each in settings]), title)
    if len(shown) < len(settings):
        shown = [*(each for each in shown if each is not best), best]
        chart.notes.append(f"The curves are those of {len(shown)} of {len(settings):,} settings.")
    if not marks.has_bands(len(settings)) and best.mean(metric) is not None:
        chart.best = best.keys
    chart.notes += about_seeds(shown, lines=len(shown))
    return chart, shown


def about_seeds(settings: Sequence[Setting], lines: int) -> list[str]:
    counts = sorted({len(each.trials) for each in settings})
    if counts == [1]:
        return []
    seeds = f"{counts[0]} seeds" if len(counts) == 1 else f"{counts[0]} to {counts[-1]} seeds"
    return [f"Mean and range of {seeds}." if marks.has_bands(lines) else f"Means of {seeds}."]


def _logs_for(settings: Sequence[Setting], with_probes: bool) -> Logs:
    """The more curves a panel has, the smoother they are made."""
    points = 400 if len(settings) == 1 or with_probes else 100 if len(settings) <= 10 else 50
    return Logs(points, _MOST_SEEDS, with_probes)


def _logged_panels(settings: Sequence[Setting], metric: Metric, title: str = "") -> list[Panel]:
    """A constant rate gets none, nor does a share that does not rank. A surface has a figure of its own."""
    logs = _logs_for(settings, with_probes=False)
    left_out = [
        *Surface.readings,
        *(each.name for each in METRICS.values() if each.is_share and each != metric),
    ]
    names = [name for name in logs.names_in(settings, by_tensor=False) if name not in left_out]
    points = {name: over_training(settings, name, logs) for name in names or [TRAIN_LOSS.name]}
    if len(points) > 1 and "lr" in points and (points["lr"].groupby("line")["y"].nunique() == 1).all():
        del points["lr"]
    return [Panel("step", name, each, title) for name, each in points.items()]
