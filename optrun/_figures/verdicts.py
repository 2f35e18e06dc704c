"""The figures of a comparison's verdict: scores with their intervals, and speed-ups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from optrun._analysis.candidates import Candidate
from optrun._analysis.keys import STEPS, Keys, short_names
from optrun._analysis.ranking import by_scale
from optrun._analysis.speedup import AT_LEAST, AT_MOST
from optrun._analysis.standings import Standing, by_workload, standings_of
from optrun._analysis.statistics import Estimate, estimate
from optrun._analysis.verdict import Group, candidates_in
from optrun._figures import layout, style
from optrun._figures.axes import fonts_across, set_ticks
from optrun._figures.channels import Channels, Quantity
from optrun._figures.chart import Chart, Event, Mark, Panel, Point
from optrun._figures.drawing import draw
from optrun._figures.labels import LABEL, SCALE, clip, keys_label
from optrun._figures.line_styles import LineStyles
from optrun._schema.metrics import Metric

_SPEEDUP_TICKS = (0.25, 0.5, 1, 2, 4)
_BOUND_MARKERS = {AT_LEAST: ">", AT_MOST: "<"}


class _Spread(NamedTuple):
    estimate: Estimate
    values: Sequence[float]  # those behind it
    bound: str = ""


class _Column(NamedTuple):
    title: str
    metric: Metric | None  # None for speed-ups
    rows: Sequence[_Spread | None]


def scores(groups: Sequence[Group]) -> Figure | None:
    """Draw the scores on one workload, in a panel for each scale."""
    shown = [rival for rival in candidates_in(groups) if rival.score and not rival.score.is_exact]
    if not shown:
        return None
    metric, columns = groups[0].metric, []
    for same_scale in by_scale([rival.setting for rival in shown if rival.setting], metric):
        rows = [_score_of(rival) if rival.setting in same_scale else None for rival in shown]
        columns.append(_Column(f"{metric.label}: seeds, mean and 95% interval", metric, rows))
    return _draw_intervals([rival.keys for rival in shown], columns)


def of_workloads(groups: Sequence[Group]) -> Figure:
    """Draw the scores on each workload, and the speed-ups over them all."""
    standings = [standing for rivals in standings_of(groups) for standing in rivals]
    columns = []
    for workload, (group, *_) in by_workload(groups).items():
        rows = [_score_of(standing.entries.get(workload)) for standing in standings]
        columns.append(_Column(f"{workload}: {group.metric.label.lower()}", group.metric, rows))
    if groups[0].baseline:
        columns.append(_Column("Speed-up: workloads and mean", None, list(map(_speedup_of, standings))))
    return _draw_intervals([standing.keys for standing in standings], columns)


def _score_of(candidate: Candidate | None) -> _Spread | None:
    return _Spread(candidate.score, candidate.scores or []) if candidate and candidate.score else None


def _speedup_of(standing: Standing) -> _Spread | None:
    if not standing.speedup:
        return None
    values = [entry.speedup.estimate.mean for entry in standing.entries.values() if entry.speedup]
    return _Spread(standing.speedup.estimate, values, standing.speedup.bound)


@style.styled
def _draw_intervals(names: Sequence[Keys], columns: Sequence[_Column]) -> Figure:
    """Draw a row for each candidate, in a panel for each column."""
    figure, all_axes = layout.grid_of(len(columns), 4, (7.5 if len(columns) == 1 else 3.4, 1), narrowest=2.2)
    row_height = style.points_of("font.size") * (0.09 + 0.033 * len(names))
    figure.set_figheight(all_axes[0].get_gridspec().nrows * row_height)
    labels = [clip(keys_label(keys), int(fonts_across(all_axes[0]))) for keys in names]  # half of its width
    for axes, column in zip(all_axes, columns, strict=True):
        for place, spread in enumerate(column.rows):
            if spread:
                _draw_spread(axes, place, spread)
        axes.set_yticks(range(len(labels)), labels)
        axes.tick_params(labelleft=axes.get_subplotspec().is_first_col())
        axes.set(title=clip(column.title), ylim=(len(labels) - 0.5, -0.5))
        if column.metric:
            set_ticks(axes.xaxis, column.metric.name)
        else:
            axes.axvline(1, color="#444444", linewidth=0.8)
            axes.set(xscale="log", xlim=(0.22, 4.5))
            axes.set_xticks(_SPEEDUP_TICKS, [f"{tick:g}×" for tick in _SPEEDUP_TICKS])
            axes.minorticks_off()
    layout.finish(figure, beside=0.55 * max(map(len, labels)))
    return figure


def _draw_spread(axes: Any, place: int, spread: _Spread) -> None:
    below = [place + 0.22] * len(spread.values)  # the interval would hide them
    axes.plot(spread.values, below, "o", color="#999999", alpha=0.6, markeredgewidth=0)
    interval, color, size = spread.estimate, style.COLORS[0], 1.4 * style.points_of("lines.markersize")
    axes.plot([interval.low, interval.high], [place, place], color=color, linewidth=2.2)
    axes.plot(interval.mean, place, _BOUND_MARKERS.get(spread.bound, "o"), color=color, markersize=size)


def speedups(groups: Sequence[Group]) -> Figure | None:
    """Draw the scores of complete runs against their steps. A dotted line spans each speed-up."""
    panels = [panel for panel in map(_against_steps, groups) if panel.points]
    all_keys = [keys for panel in panels for keys in panel.all_keys]
    return draw(Chart([panels], LineStyles(all_keys, Channels(color=(LABEL,))))) if panels else None


def _against_steps(group: Group) -> Panel:
    has_sam = any(rival.planned.gradients_per_step > 1 for rival in group.candidates)
    label = f"{'Gradients' if has_sam else 'Steps'} of a complete run"
    x, y = Quantity(STEPS, label, "log"), Quantity(group.metric.name, scale="linear")
    panel = Panel(x, y, keys_label(group.keys), joined_by=[LABEL])
    rivals = sorted(group.candidates, key=lambda candidate: candidate.index)
    for rival, name in zip(rivals, short_names([rival.keys for rival in rivals]), strict=True):
        if not rival.budgets:
            continue
        keys = {LABEL: keys_label(name) + (" (baseline)" if rival.is_baseline else ""), SCALE: group.keys}
        for steps, seeds in zip(rival.budgets.gradients, rival.budgets.scores, strict=True):
            score = estimate(seeds, group.tunings)
            panel.points.append(Point(keys | {STEPS: steps}, score.mean, score.low, score.high, len(seeds)))
        if rival.speedup and not rival.is_baseline and group.baseline and group.baseline.budgets:
            # The better one reaches the final score of the worse one sooner.
            both = (rival.budgets, group.baseline.budgets)
            worse = min(both, key=lambda runs: group.metric.sign * runs.scores[-1].mean())
            speedup, last = rival.speedup.estimate.mean, worse.gradients[-1]
            sooner = last * speedup if worse is rival.budgets else last / speedup
            panel.marks.append(Mark(Event.SAME_SCORE, keys, [sooner, last], [worse.scores[-1].mean()] * 2))
    return panel
