"""Draws a chart."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from optrun._analysis.keys import grouped, is_number, text_of
from optrun._base.text import show
from optrun._figures import layout, style
from optrun._figures.axes import place_values, set_range, spans_decades, with_margins
from optrun._figures.channels import are_numbers
from optrun._figures.chart import Chart, Event, Line, Mark, Panel, Point
from optrun._figures.labels import clip, key_label, keys_label
from optrun._figures.line_styles import LineStyles
from optrun._figures.style import Look
from optrun._schema.metrics import METRICS

_HOLLOW: Look = {"marker": "o", "markerfacecolor": "white"}
_RING: Look = {"marker": "o", "markerfacecolor": "none", "markersize": 11, "linestyle": "none"}
EVENT_LOOKS: dict[Event, Look] = {
    Event.DIVERGED: {"marker": "x", "linestyle": "none"},
    Event.FAILED: {"marker": "P", "linestyle": "none"},
    Event.UNFINISHED: {"marker": "|", "linestyle": "none"},
    Event.COLLAPSED: _HOLLOW | {"linestyle": "none"},
    Event.STABILITY_LIMIT: {"linestyle": (0, (1.5, 1.5))},
    Event.WARMUP_END: _HOLLOW | {"linestyle": "none"},
    Event.PLATEAU_CUT: {"marker": "v", "linestyle": "none"},
    Event.SAME_SCORE: _HOLLOW | {"linestyle": ":", "markevery": [0]},
    Event.TUNED: _HOLLOW | {"linestyle": "none"},
    Event.BEST_RATE: _RING,
    Event.BOUND: _RING,
}
_BEST: Look = {"color": "black", "zorder": 3}
_MOST_COLUMNS = 4
_PANEL_SIZES = {1: (6.5, 3.8), 2: (4.8, 3.2), 3: (3.9, 2.9), 4: (3.0, 2.3)}  # in inches, by columns
_NARROWEST, _NARROWEST_FACET = 1.6, 1.05  # inches. Facets share the labels of their y axis
_MOST_JOINED = 40  # lines between points
_MANY_POINTS = 200
_DODGE = 0.5  # the share of a name's place over which its points are spread
_BETWEEN_BARS, _ALL_BARS = 0.012, 0.06  # of an axis of numbers. All must fit into its margin
_FLATTENING = 2  # times the range of the other scores
_ABOVE_THE_START = 10  # a loss axis ends at this many times the lowest first value of its curves
# These end near 0 when the rate does, which would take up a log axis. It leaves out a share of each curve.
_FADING, _LEFT_OUT = ("lr", "update_norm", "update_ratio"), 0.12


@style.styled
def draw(chart: Chart, with_notes: bool = True) -> Figure:
    """Draw a chart, and add to its notes what the figure cannot show."""
    figure, cells = _grid(chart)
    events: list[Event] = []
    for (row, column), (axes, panel) in cells.items():
        events += _draw_panel(axes, panel, chart)
        axes.set_title(clip(panel.title, 95))
        below, left = cells.get((row + 1, column)), cells.get((row, column - 1))
        if chart.labels_every_x or not (below and below[1].x == panel.x):
            axes.set_xlabel(clip(panel.x.label or key_label(panel.x.name), 200))
        if left and _are_facets(left[1], panel):
            axes.tick_params(labelleft=False)
        else:
            axes.set_ylabel(clip(panel.y.label or key_label(panel.y.name), 200))
    has_points = any(panel.points for panel in chart.panels)
    entries = chart.styles.explain([axes for axes, _ in cells.values()], with_markers=has_points)
    entries += [(f"best: {keys_label(keys)}", _BEST) for keys in chart.best]
    entries += [(event, _event_look(event, style.GREY)) for event in Event if event in events]
    if any(len(panel.scales) > 1 for panel in chart.panels):
        chart.notes.append("A panel holds several data sets or losses, whose scores do not compare.")
    chart.notes = list(dict.fromkeys(chart.notes))
    layout.finish(figure, chart.title, entries, chart.notes if with_notes else ())
    return figure


def _are_facets(first: Panel, second: Panel) -> bool:
    return (first.x, first.y, first.scales) == (second.x, second.y, second.scales)


def _grid(chart: Chart) -> tuple[Figure, dict[tuple[int, int], tuple[Axes, Panel]]]:
    """Return the figure, and each panel with its axes by row and column."""
    longest = max(chart.rows, key=len)
    wanted = 3 if len(longest) in (5, 6, 9) else min(len(longest), _MOST_COLUMNS)
    if len(chart.panels) == len(longest) == 4:
        wanted = 2
    narrowest = _NARROWEST_FACET if _are_facets(longest[0], longest[-1]) else _NARROWEST
    columns = layout.columns_that_fit(wanted, narrowest)
    slots: list[Panel | None] = []
    for row in chart.rows:
        slots += [*row, *[None] * (-len(row) % columns)]
    if chart.heights:
        figure, all_axes = layout.stack_of(chart.heights)
    else:
        figure, all_axes = layout.grid_of(len(slots), columns, _PANEL_SIZES[columns], narrowest)
    cells = {}
    for index, (axes, panel) in enumerate(zip(all_axes, slots, strict=True)):
        if panel:
            cells[divmod(index, columns)] = axes, panel
        else:
            axes.remove()
    return figure, cells


def _draw_panel(axes: Axes, panel: Panel, chart: Chart) -> list[Event]:
    """Draw a panel, and return the events that it marks."""
    on_this_x = [other for other in chart.panels if (other.x, other.scales) == (panel.x, panel.scales)]
    facets = [other for other in on_this_x if other.y == panel.y]
    points = [point for facet in facets for point in facet.points]
    leaves_off = panel.y.name in METRICS and _collapsed_would_flatten(points)
    scored = [point for point in points if point.seeds and not (leaves_off and point.collapsed)]
    marks, cut_off = list(panel.marks), _set_y(axes, panel, facets, scored)
    if panel.points:
        values = [point.keys[panel.x.name] for other in on_this_x for point in other.points]
        places = place_values(axes.xaxis, panel.x, values)
        marks += _draw_points(axes, panel, places, chart.styles, leaves_off)
    else:
        cut_off += _set_x_of_lines(axes, panel, on_this_x)
    for line in panel.lines:
        _draw_line(axes, line, panel, chart)
    _draw_marks(axes, marks, panel, chart.styles)
    chart.notes += [f"{key_label(name)}: a logarithmic axis cannot show 0 or less." for name in cut_off]
    has_own_top = panel.y.limits[1] is not None
    if not has_own_top and any(line.y.min() > axes.get_ylim()[1] for line in panel.lines):
        chart.notes.append(f"{key_label(panel.y.name)}: some curves lie above the axis. See plot.ylim.")
    return [mark.event for mark in marks]


def _collapsed_would_flatten(points: Sequence[Point]) -> bool:
    scores = [point.y for point in points if point.seeds]
    others = [point.y for point in points if point.seeds and not point.collapsed]
    return bool(others) and np.ptp(scores) > _FLATTENING * np.ptp(others)


def _set_x_of_lines(axes: Axes, panel: Panel, on_this_x: Sequence[Panel]) -> list[str]:
    """Set up the x axis. Return its name, if it cannot show all the values."""
    parts = [part.x for other in on_this_x for parts in (other.lines, other.marks) for part in parts]
    values = np.concatenate([[], *parts])
    positive = values[values > 0] if values.any() else np.ones(1)
    is_log = panel.x.scale == "log"
    ends = with_margins(positive.min() if is_log else 0, positive.max(), is_log)
    set_range(axes.xaxis, panel.x, is_log, ends, is_count=panel.x.name != "seconds")
    return [panel.x.name] if is_log and len(positive) < len(values) else []


def _set_y(axes: Axes, panel: Panel, facets: Sequence[Panel], points: Sequence[Point]) -> list[str]:
    """Set up the y axis. Return its name, if it cannot show all the values."""
    name, lines = panel.y.name, [line for facet in facets for line in facet.lines]
    marks = [mark for facet in facets for mark in facet.marks]
    # Only the lowest of each, since it grows without bound as a rate falls.
    limits = [np.nanmin(mark.y) for mark in marks if mark.event is Event.STABILITY_LIMIT]
    has_bands = all(facet.has_bands for facet in facets)
    parts = [_in_view(line, line.values if has_bands else line.y, panel) for line in lines]
    values = np.concatenate([limits, *parts, *((point.low, point.high) for point in points)])
    values = values[np.isfinite(values)]
    wants_log = panel.y.scale == "log" if panel.y.scale else not limits and _suits_log(name, lines, values)
    is_log = wants_log and bool((values > 0).any())
    shown = values[values > 0] if is_log else values
    low, high = (shown.min(), shown.max()) if len(shown) else (0, 1)
    # The trials that blow up must not flatten those that learn.
    is_loss = name in METRICS and not METRICS[name].higher_is_better
    if is_loss and len(lines) > 1 and low > 0:
        high = min(high, _ABOVE_THE_START * max(min(line.y[0] for line in lines), low))
    if limits and len(limits) == len(lines):
        high = min(high, 3 * max(limits))
    if lines and is_log and name in _FADING and not panel.y.scale:
        low = min(high, max(low, min(np.quantile(line.y, _LEFT_OUT) for line in lines) / 2))
    if lines and not is_log and name in ("lr", "sharpness"):
        low = min(low, 0)
    set_range(axes.yaxis, panel.y, is_log, with_margins(low, high, is_log), is_count=False)
    return [name] if wants_log and (values <= 0).any() else []


def _in_view(line: Line, values: np.ndarray, panel: Panel) -> np.ndarray:
    """Return the values within the limits of the x axis, so that the y axis follows a zoom."""
    first, last = panel.x.limits
    is_in_view = (line.x >= (first or 0)) & (line.x <= (math.inf if last is None else last))
    return values[..., is_in_view].ravel()


def _suits_log(name: str, lines: Sequence[Line], values: np.ndarray) -> bool:
    if (values < 0).any() or not values.any() or (name in METRICS and METRICS[name].is_share):
        return False
    if not lines:
        return spans_decades(values)
    if name == "lr":
        return spans_decades([line.y.max() for line in lines])
    return name in METRICS or spans_decades(values[values > 0])


def _draw_line(axes: Axes, line: Line, panel: Panel, chart: Chart) -> None:
    look: Look = chart.styles.look(line.keys) | {"drawstyle": "steps-post" if line.is_stepped else "default"}
    look["linewidth"] *= line.width if panel.has_bands else 0.6
    if len(line.x) > 1:
        look["marker"] = None
    if line.keys in chart.best:
        look |= _BEST | {"linewidth": 1.2 * style.points_of("lines.linewidth")}
    axes.plot(line.x, line.y, **look)
    if panel.has_bands and len(line.values) > 1:
        opacity = min(0.18, 1 / len(panel.lines))
        axes.fill_between(line.x, *line.band, color=look["color"], alpha=opacity, linewidth=0)


def _draw_points(
    axes: Axes, panel: Panel, places: dict[str, float], styles: LineStyles, leaves_off: bool
) -> list[Mark]:
    """Draw the points that have a score, and return marks for those that lost it."""
    key = panel.x.name
    values = [point.keys[key] for point in panel.points]
    is_ordered = are_numbers(values) or all(is_number(value) or isinstance(value, list) for value in values)
    placed: list[tuple[float, Point, Look]] = []
    marks = []
    for rivals in grouped(panel.points, lambda point: show(point.keys[key])):
        for rank, point in enumerate(rivals):
            dodge = 0 if is_ordered else _DODGE * ((rank + 0.5) / len(rivals) - 0.5)
            x = places[show(point.keys[key])] + dodge
            if panel.parts_bars:
                gap = min(_BETWEEN_BARS, _ALL_BARS / len(rivals))
                x = _shifted(axes, x, gap * (rank - (len(rivals) - 1) / 2))
            if point.diverged:
                marks.append(Mark(Event.DIVERGED, point.keys, [x]))
            if leaves_off and point.collapsed:
                marks.append(Mark(Event.COLLAPSED, point.keys, [x]))
            elif point.seeds:
                placed.append((x, point, styles.look(point.keys, on_axis=key)))
    placed.sort(key=lambda entry: entry[0])
    if is_ordered:  # null is no end of a range, so no line leads to it
        _join(axes, [entry for entry in placed if entry[1].keys[key] is not None], panel.joined_by)
    shrink = 0.6 if len(placed) > _MANY_POINTS else 1
    for same_marker in grouped(placed, lambda entry: entry[2]["marker"]):
        xs, points, looks = zip(*same_marker, strict=True)
        _, ys, lows, highs, *_ = zip(*points, strict=True)
        colors = [look["color"] for look in looks]
        sizes = [(shrink * look["markersize"]) ** 2 for look in looks]
        if lows != highs:
            axes.vlines(xs, lows, highs, colors, linewidth=0.7 * style.points_of("lines.linewidth"))
        axes.scatter(xs, ys, sizes, color=colors, marker=looks[0]["marker"], linewidths=0, zorder=2)
    return marks


def _shifted(axes: Axes, x: float, share: float) -> float:
    """Return x, moved by a share of its axis."""
    low, high = axes.get_xlim()
    return x * (high / low) ** share if axes.get_xscale() == "log" else x + (high - low) * share


def _join(axes: Axes, placed: Sequence[tuple[float, Point, Look]], joined_by: Sequence[str]) -> None:
    groups = grouped(placed, lambda entry: text_of(entry[1].keys, joined_by))
    lines = [group for group in groups if len(group) > 1]
    if len(lines) > _MOST_JOINED:
        return
    for line in lines:
        xs, points, looks = zip(*line, strict=True)
        look = looks[0] | {"marker": None, "zorder": 1}
        # Where the key on the axis also has a colour or dashes, the line between its points is plain.
        if look["color"] != looks[-1]["color"]:
            look["color"] = "#BBBBBB"
        if look["linestyle"] != looks[-1]["linestyle"]:
            look["linestyle"] = "-"
        axes.plot(xs, [point.y for point in points], **look)


def _draw_marks(axes: Axes, marks: Sequence[Mark], panel: Panel, styles: LineStyles) -> None:
    metric = METRICS.get(panel.y.name)
    edge = 0.025 if metric and metric.higher_is_better else 0.975
    at_edge = [mark for mark in marks if mark.y is None]
    for alike in grouped(at_edge, lambda mark: (mark.event, styles.hue(mark.keys))):
        xs = [x for mark in alike for x in mark.x]
        look = _event_look(alike[0].event, styles.hue(alike[0].keys))
        axes.plot(xs, [edge] * len(xs), transform=axes.get_xaxis_transform(), **look)
    for mark in marks:
        if mark.y is not None:
            axes.plot(mark.x, mark.y, **_event_look(mark.event, styles.hue(mark.keys)))


def _event_look(event: Event, color: Any) -> Look:
    thin = 0.8 * style.points_of("lines.linewidth")
    return EVENT_LOOKS[event] | {"color": color, "linewidth": thin, "zorder": 3}
