"""Final results against the options and the tuning budget."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from optrun._analysis.keys import keys_in, varying
from optrun._analysis.pooling import Setting
from optrun._figures import layout, style, ticks
from optrun._figures.chart import Chart, draw
from optrun._figures.coding import Coding
from optrun._figures.labels import value_label
from optrun._figures.points import Logs, Panel, against_key
from optrun._schema.metrics import Metric
from optrun._store.summary import Status

Searches = Mapping[str, Sequence[Setting]]  # the settings tried for each candidate
_MOST_KEYS = 12


def panel_against(settings: Sequence[Setting], key: str, metric: Metric) -> Panel:
    """Every setting is a point, and a line joins those that differ only in `key`."""
    others = [each for each in keys_in(setting.keys for setting in settings) if each != key]
    points = against_key(settings, key, metric.name, others, Logs(points=1))
    return Panel(key, metric.name, points, y_label=f"Final {metric.label.lower()}")


def against_options(settings: Sequence[Setting], metric: Metric) -> Figure | None:
    all_keys = [each.keys for each in settings]
    panels = [panel_against(settings, key, metric) for key in list(varying(all_keys))[:_MOST_KEYS]]
    return draw(Chart([panels], Coding.chosen(all_keys))) if panels else None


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
        label: [each.mean(metric) for each in settings if each.values(metric) or each.count(Status.DIVERGED)]
        for label, settings in searches.items()
    }
    means = {
        label: each
        for label, each in means.items()
        if len(each) > 2 and any(mean is not None for mean in each)
    }
    if not means:
        return None
    figure, (axes,) = layout.grid_of(1, size=(6.5, 3.4))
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
    if not metric.is_share and style.wants_log(drawn):
        axes.set_yscale("log")
    ticks.label_axis(axes.yaxis, metric)
    ticks.label_axis(axes.xaxis, is_count=True)
    entries = [(value_label(label), style.line_style(index)) for index, label in enumerate(means)]
    layout.caption(figure, entries=entries if len(searches) > 1 else ())
    return figure
