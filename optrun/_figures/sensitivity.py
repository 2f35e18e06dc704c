"""The figure of `compare.sensitivity`: a panel for each tuned number, with a curve for each candidate."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from optrun._analysis.candidates import Candidate
from optrun._analysis.keys import Keys, keys_in, short_names
from optrun._analysis.verdict import Group, in_planned_order
from optrun._figures.axes import with_margins
from optrun._figures.channels import Channels, Quantity
from optrun._figures.chart import Chart, Event, Mark, Panel, Point
from optrun._figures.drawing import draw
from optrun._figures.labels import LABEL, key_label, keys_label
from optrun._figures.line_styles import LineStyles
from optrun._schema.interval import Interval, Value, number_in

_MOST_IN_A_PANEL = 4  # candidates. More get a row of panels each
_NOTE = "Each neighbour is paired by seed with the tuned setting. Bars are 95% intervals."


def figure_of_neighbours(groups: Sequence[Group]) -> Figure | None:
    candidates = in_planned_order(groups)
    if not any(rival.neighbours for rival in candidates):
        return None
    labels = map(keys_label, short_names([rival.keys for rival in candidates]))
    names: dict[Candidate, Keys] = {
        rival: {LABEL: label} for rival, label in zip(candidates, labels, strict=True)
    }
    metric, shown = groups[0].metric, [rival for rival in candidates if rival.neighbours]
    factor, unit = (100, ", points") if metric.is_share else (1, "")
    ends = [factor * end for rival in shown for found in rival.neighbours for end in found.difference[:3]]
    # One range for all panels, so that a number which does not matter looks flat.
    limits = with_margins(min(0, *ends), max(0, *ends), is_log=False)
    y = Quantity("change", f"Change in {metric.label.lower()}{unit}", "linear", limits)
    rows: list[list[Panel]] = []
    for rivals in [shown] if len(shown) <= _MOST_IN_A_PANEL else [[rival] for rival in shown]:
        keys = keys_in(rival.tuned_values for rival in rivals)
        rows.append([])
        for key in keys:
            having = [rival for rival in rivals if key in rival.tuned_values]
            interval = having[0].planned.ranges[key]
            panel = Panel(_axis_for(key, interval, keys), y, joined_by=[LABEL])
            for rival in having:
                _add_curve(panel, rival, names[rival], interval, factor)
            rows[-1].append(panel)
    styles = LineStyles(list(names.values()), Channels(color=(LABEL,)))
    return draw(Chart(rows, styles, notes=[_NOTE], labels_every_x=True))


def _axis_for(key: str, interval: Interval, among: Sequence[str]) -> Quantity:
    label = key_label(key, among)
    if interval.near_one:
        label = f"1 − {label[0].lower()}{label[1:]}"
    scale = "log" if interval.log or interval.near_one else "linear"
    return Quantity(key, f"{label}, %" if interval.percent else label, scale)


def _add_curve(panel: Panel, candidate: Candidate, name: Keys, interval: Interval, factor: float) -> None:
    key = panel.x.name

    def place_of(value: Value) -> float:
        return 1 - number_in(value) if interval.near_one else number_in(value)

    tuned = place_of(candidate.tuned_values[key])
    panel.points.append(Point({**name, key: tuned}, 0, 0, 0, seeds=1))
    panel.marks.append(Mark(Event.TUNED, name, [tuned], [0]))
    for neighbour in candidate.neighbours:
        if neighbour.key == key:
            mean, low, high = (factor * number for number in neighbour.difference[:3])
            panel.points.append(Point({**name, key: place_of(neighbour.value)}, mean, low, high, seeds=1))
