"""Scales and ticks. A panel gets as many ticks as it has room for."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FixedLocator, FuncFormatter, Locator, MaxNLocator, NullLocator

from optrun._analysis.keys import is_number
from optrun._base.text import show
from optrun._figures import style
from optrun._figures.labels import value_label
from optrun._schema.metrics import Metric

_MOST_TICKS = 7
_STEPS = (1, 2, 2.5, 5, 10)
_FONTS_FOR_A_TICK = {"x": 3.6, "y": 1.9}  # the room that one needs, in sizes of the font


class _EvenTicks(MaxNLocator):
    room = 5

    def __call__(self) -> Sequence[float]:
        self.set_params(nbins=self.room)
        return super().__call__()


class _LogTicks(Locator):
    """At 1, 2 and 5 in each decade, or at fewer. Within less than a decade they are even."""

    room = 5

    def __call__(self) -> Sequence[float]:
        assert self.axis
        (low, high), room = sorted(self.axis.get_view_interval()), self.room
        if high < 5 * low:
            return [each for each in MaxNLocator(room + 1, steps=_STEPS).tick_values(low, high) if each > 0]
        decades = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
        found: list[float] = []
        for digits in ((1, 2, 5), (1, 3), (1,)):
            places = (digit * 10.0**decade for decade in decades for digit in digits)
            fewer = [each for each in places if low <= each <= high]
            if len(fewer) < 2 <= len(found):
                break
            if len(found := fewer) <= room:
                break
        return found[:: max(1, math.ceil(len(found) / room))]


def fit(axis: Any, points: float) -> None:
    """To an axis of about this length. If ticks followed its true length, the layout would never settle."""
    if isinstance(locator := axis.get_major_locator(), _EvenTicks | _LogTicks):
        room = points / style.setting("font.size") / _FONTS_FOR_A_TICK[axis.axis_name]
        locator.room = max(2, min(_MOST_TICKS, int(room)))


def points_across(axes: Any) -> float:
    """A panel's share of the figure's width."""
    return axes.figure.get_figwidth() / axes.get_gridspec().ncols * style.POINTS


def label_axis(axis: Axis, metric: Metric | None = None, is_count: bool = False) -> None:
    """Plain numbers at round places."""
    if axis.get_scale() == "log":
        axis.set_major_locator(_LogTicks())
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(_EvenTicks(steps=_STEPS, integer=is_count))
    factor, sign = (100, "%") if metric and metric.is_share else (1, "")
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * factor + 0:.6g}{sign}"))


def label_steps(axes: Axes) -> None:
    axes.set_xlabel("Step")
    label_axis(axes.xaxis, is_count=True)


def place_values(axis: Any, values: Sequence[Any], scale: str | None = None) -> dict[str, float]:
    """Set up an axis for a key's values, and give the place of each by its text.

    Numbers get the `scale`, or one that suits them. Anything else, or the scale `names`, is evenly spaced.
    """
    axes, along, are_numbers = axis.axes, axis.axis_name, all(map(is_number, values))
    font = style.setting("font.size")
    characters = points_across(axes) / font  # each as wide as the font is high, which few are
    if are_numbers and scale != "names":
        is_log = style.wants_log(values) or _are_geometric(values)
        axes.set(**{f"{along}scale": scale or ("log" if is_log else "linear")})
        # The axis spans them all, also where only one has a score.
        axes.update_datalim([(each, each) for each in values], updatex=along == "x", updatey=along == "y")
        label_axis(axis, is_count=(are_whole := all(isinstance(each, int) for each in values)))
        if are_whole and axis.get_scale() == "log" and len(set(values)) <= _MOST_TICKS:
            axis.set_major_locator(FixedLocator(sorted(set(values)), nbins=int(characters / 3)))
        return {show(each): each for each in values}
    names = list(dict.fromkeys(map(show, sorted(values) if are_numbers else values)))
    labels = [style.clip(value_label(name), 26) for name in names]
    look: dict[str, Any] = {"fontsize": min(font, max(4.5, font * characters / len(names)))}
    neighbours = max((len(first + second) / 2 for first, second in pairwise(labels)), default=0)
    if along == "x" and len(labels) * (neighbours + 1) > 1.7 * (characters - 5):
        look |= {"rotation": 90} if 2.5 * len(labels) > characters else {"rotation": 35, "ha": "right"}
    axis.set_ticks(range(len(names)), labels, **look)
    axes.set(**{f"{along}lim": (-0.5, len(names) - 0.5)})
    return {name: place for place, name in enumerate(names)}


def _are_geometric(values: Sequence[float]) -> bool:
    """As are 16, 32 and 64."""
    ordered = sorted(set(values))
    if len(ordered) < 3 or ordered[0] <= 0:
        return False
    return all(high >= 1.7 * low for low, high in pairwise(ordered))
