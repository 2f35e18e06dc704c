"""Gives an axis its scale, its limits and its ticks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, FixedLocator, Locator, LogLocator, MaxNLocator, NullLocator

from optrun._base.errors import InputError
from optrun._base.text import show
from optrun._figures import style
from optrun._figures.channels import Quantity, are_numbers, null_first
from optrun._figures.labels import Percentage, clip, value_label
from optrun._schema.metrics import METRICS

_MOST_TICKS = 7
_CROWDING = {"x": 0.85, "y": 1}  # matplotlib's count of the ticks that fit is for short labels
_MARGIN = 0.05


def spans_decades(values: Sequence[float] | np.ndarray) -> bool:
    return len(values) > 0 and 0 < 20 * np.min(values) <= np.max(values)


def suits_log(values: Sequence[float | None]) -> bool:
    """Return whether a key's values span decades, or grow as 16, 32 and 64 do, perhaps after a 0."""
    numbers = sorted({value for value in values if value is not None})
    grown = [number for number in numbers if number != 0]
    are_geometric = len(grown) > 2 and all(0 < 1.7 * low <= high for low, high in pairwise(grown))
    return are_geometric or spans_decades(numbers)


def off_the_scale(values: Sequence[float | None], is_log: bool) -> list[float | None]:
    return sorted({value for value in values if value is None or (is_log and value <= 0)}, key=null_first)


def with_margins(low: float, high: float, is_log: bool) -> tuple[float, float]:
    if is_log:
        factor = max((high / low) ** _MARGIN, 1.02)
        return low / factor, high * factor
    margin = _MARGIN * ((high - low) or abs(high) or 1)
    return low - margin, high + margin


def set_range(axis: Any, quantity: Quantity, is_log: bool, ends: Sequence[float], is_count: bool) -> None:
    """Set up an axis of numbers. Its `ends` hold unless the quantity has limits."""
    along = axis.axis_name
    low, high = (end if limit is None else limit for end, limit in zip(ends, quantity.limits, strict=True))
    if low >= high:
        raise InputError(f"plot.{along}lim: {quantity.name} lies between {ends[0]:.3g} and {ends[1]:.3g}.")
    axis.axes.set(**{f"{along}scale": "log" if is_log else "linear", f"{along}lim": (low, high)})
    set_ticks(axis, quantity.name, is_count)


def set_ticks(axis: Any, name: str = "", is_count: bool = False) -> None:
    """Put plain numbers at round places, once the axis has its limits.

    Their count is fixed now. If it followed the axis through the layout, a new label could be cut off.
    """
    low, high = sorted(axis.get_view_interval())
    room = int(np.clip(round(_CROWDING[axis.axis_name] * axis.get_tick_space()), 2, _MOST_TICKS))
    if axis.get_scale() == "log" and high >= 5 * low:
        axis.set_major_locator(_log_locator(low, high, room))
    else:
        axis.set_major_locator(MaxNLocator(room, steps=(1, 2, 2.5, 5, 10), integer=is_count))
    axis.set_minor_locator(NullLocator())
    factor, sign = (100, "%") if name in METRICS and METRICS[name].is_share else (1, "")
    if is_count and high >= 1e5:
        axis.set_major_formatter(EngFormatter(sep=""))
    else:
        axis.set_major_formatter(lambda value, _: f"{value * factor:z.6g}{sign}")  # z turns -0 into 0


def _log_locator(low: float, high: float, room: int) -> Locator:
    """Return ticks at each decade, or where there is room at 1 and 3, or at 1, 2 and 5 times it."""

    def count(locator: Locator) -> int:
        return sum(low <= tick <= high for tick in locator.tick_values(low, high))

    chosen = LogLocator(numticks=room)
    for digits in ((1, 3), (1, 2, 5)):
        finer = LogLocator(subs=digits, numticks=1000)  # with fewer than the decades, it would give none
        if count(finer) <= room or count(chosen) < 2:
            chosen = finer
    return chosen


def place_values(axis: Any, quantity: Quantity, values: Sequence[Any]) -> dict[str, float]:
    """Set up an axis for a key's values, and return the place of each by its text.

    A value that the scale lacks, such as null or 0 on a logarithmic one, gets a place before the others.
    """
    if not are_numbers(values):
        return place_evenly(axis, quantity, values)
    is_log = quantity.scale == "log" if quantity.scale else suits_log(values)
    apart = off_the_scale(values, is_log)
    numbers = sorted(set(values) - set(apart))
    if apart and len(numbers) < 2:
        return place_evenly(axis, quantity, values)
    low, high = numbers[0], numbers[-1]
    gap = 1 / np.clip(axis.get_tick_space() - 1, 1.5, 4)  # as a share of that range
    gaps = gap * np.arange(len(apart), 0, -1)
    extra = low / (high / low) ** gaps if is_log else low - (high - low) * gaps
    are_whole = all(isinstance(number, int) for number in numbers)
    set_range(axis, quantity, is_log, with_margins(min([low, *extra]), high, is_log), are_whole)
    are_spread_out = is_log or len(numbers) == 2
    if are_whole and are_spread_out and len(numbers) <= _MOST_TICKS:
        axis.set_major_locator(FixedLocator(numbers, nbins=max(2, axis.get_tick_space())))
    if isinstance(low, Percentage):
        axis.set_major_formatter(lambda tick, _: f"{tick:g}%")
    places = dict(zip(apart, extra, strict=True))
    if apart:
        formatter = axis.get_major_formatter()
        labels = {tick: formatter(tick) for tick in axis.get_majorticklocs() if tick >= 0.999 * low}
        labels |= {place: show(value) for value, place in places.items()}
        axis.set_major_locator(FixedLocator(sorted(labels)))
        axis.set_major_formatter(lambda tick, _: labels.get(tick, ""))
    return {show(value): places.get(value, value) for value in values}


def place_evenly(axis: Any, quantity: Quantity, values: Sequence[Any]) -> dict[str, float]:
    """Set up an axis with a tick for each value, and return the place of each by its text."""
    along, font = axis.axis_name, style.points_of("font.size")
    if any(limit is not None for limit in quantity.limits):
        raise InputError(f"plot.{along}lim: that axis shows the names of {quantity.name}, and has no range.")
    names = list(dict.fromkeys(map(show, sorted(values, key=null_first) if are_numbers(values) else values)))
    labels = [clip(value_label(quantity.name, name), 26) for name in names]
    characters = fonts_across(axis.axes)
    look: style.Look = {"fontsize": min(font, max(4.5, font * characters / len(names)))}
    neighbours = max((len(first + second) / 2 for first, second in pairwise(labels)), default=0)
    if along == "x" and len(labels) * (neighbours + 1) > 1.7 * (characters - 5):
        look |= {"rotation": 90} if 2.5 * len(labels) > characters else {"rotation": 35, "ha": "right"}
    axis.set_ticks(range(len(names)), labels, **look)
    axis.axes.set(**{f"{along}lim": (-0.5, len(names) - 0.5)})
    return {name: place for place, name in enumerate(names)}


def fonts_across(axes: Any) -> float:
    """Return a panel's share of the figure's width, in sizes of the font."""
    inches = axes.figure.bbox.width / axes.figure.dpi / axes.get_gridspec().ncols
    return inches * style.POINTS_IN_AN_INCH / style.points_of("font.size")
