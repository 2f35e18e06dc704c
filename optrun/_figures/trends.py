"""A comparison against each number in `compare.by`: the candidates' scores, best rates and speed-ups."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from optrun._analysis.candidates import Candidate
from optrun._analysis.keys import RATE, in_common, is_number, is_size, only, varying, without
from optrun._analysis.verdict import Group, in_planned_order
from optrun._figures.channels import Quantity
from optrun._figures.chart import Chart, Event, Mark, Panel, Point
from optrun._figures.drawing import draw
from optrun._figures.line_styles import LineStyles

_NOTE = "Bars are 95% intervals, and for a rate the range of the tunings' choices. Speed-ups end at ¼ and 4."
Bar = tuple[float, float, float] | None  # a value and its two ends


def against_numbers(groups: Sequence[Group]) -> Figure | None:
    """Draw a row of panels for each key of `compare.by` whose values are numbers, or lists of them."""
    by = varying(group.keys for group in groups)
    numbers = [key for key, values in by.items() if all(is_number(x) or is_size(x) for x in values)]
    candidates = [rival for rival in in_planned_order(groups) if rival.score]
    if not (numbers and candidates):
        return None
    common = in_common([rival.keys for rival in candidates])
    names = [without(rival.keys, *common) | only(rival.keys, by) for rival in candidates]
    metric, rows = groups[0].metric, []
    ys = {
        Quantity(metric.name): _score,
        Quantity(RATE, "Tuned learning rate", "log"): _rate,
        Quantity("speedup", "Speed-up", "log"): _speedup,
    }
    for key in numbers:
        panels = []
        for y, value_of in ys.items():
            values = zip(names, map(value_of, candidates), strict=True)
            points = [Point(keys, *found, seeds=1) for keys, found in values if found]
            joined_by = [other for other in varying(names) if other != key]
            panels.append(Panel(Quantity(key), y, points=points, joined_by=joined_by, parts_bars=True))
        panels[-1].marks = [
            Mark(Event.BOUND, keys, [keys[key]], [rival.speedup.estimate.mean])
            for keys, rival in zip(names, candidates, strict=True)
            if rival.speedup and rival.speedup.bound and is_number(keys[key])
        ]
        rows.append([panel for panel in panels if panel.points])
    in_lines = [without(keys, *numbers) if len(numbers) == 1 else keys for keys in names]
    return draw(Chart(rows, LineStyles.chosen(in_lines), notes=[_NOTE]))


def _score(candidate: Candidate) -> Bar:
    return candidate.score[:3] if candidate.score else None


def _rate(candidate: Candidate) -> Bar:
    if RATE not in candidate.planned.ranges:
        return None
    rates = [choice.planned.swept[RATE] for choice in candidate.choices]
    return candidate.tuned_values[RATE], min(rates), max(rates)


def _speedup(candidate: Candidate) -> Bar:
    return candidate.speedup.estimate[:3] if candidate.speedup else None
