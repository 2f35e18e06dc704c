"""Turns the values of keys into colours, dashes, markers and weights, and explains them in a legend."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize, to_rgb

from optrun._analysis.keys import Keys, only
from optrun._figures import layout, style
from optrun._figures.axes import off_the_scale, suits_log
from optrun._figures.channels import PLAIN_DASHES, Channels, Chooser, Levels
from optrun._figures.labels import SCALE, key_label, keys_label
from optrun._figures.style import COLORS, Look

_DASHES = ("-", "--", ":", "-.", (0, (6, 1)), (0, (1, 3)), (0, (4, 1, 1, 1, 1, 1)), (0, (2, 3)))
_MARKERS = "os^Dv<>P"
_MOST_ENTRIES = len(COLORS) * PLAIN_DASHES
_ORDERED = ListedColormap(colormaps["viridis"](range(225)))  # without its palest end, which is lost on white
_BESIDE_THE_BAR = ("#D55E00", "#CC79A7")  # for null and 0. Viridis has neither colour
_FEWEST_ORDERED = 4  # fewer numbers are told apart better by distinct colours
_PALEST = 0.65  # the share of white
_THINNEST, _THICKEST = 0.6, 1.5


class LineStyles:
    def __init__(self, all_keys: Sequence[Keys], channels: Channels) -> None:
        self.color = Levels(channels.color, all_keys)
        self.dashes = Levels(channels.dashes, all_keys)
        self.weight = Levels(channels.weight, all_keys)
        self.color_labels = list(map(keys_label, self.color))
        self._is_ordered = self.color.are_numbers and len(self.color) >= _FEWEST_ORDERED
        self._bar: ScalarMappable | None = None
        self._in_legend: Sequence[int] = range(len(self.color))  # the places of the colours that it lists
        if self._is_ordered and len(self.color) > len(COLORS) and len(channels.color) == 1:
            self._colors = self._colors_on_a_bar([level[channels.color[0]] for level in self.color])
        else:
            self._colors = list(map(self._distinct_color, range(len(self.color))))
        if len(self._in_legend) > _MOST_ENTRIES:
            self._in_legend = style.evenly_spaced(self._in_legend, len(COLORS))

    @staticmethod
    def chosen(all_keys: Sequence[Keys], in_titles: Collection[str] = ()) -> "LineStyles":
        """Return styles that show all the keys that they can, but for those in the panels' titles."""
        chooser = Chooser(all_keys, Channels())
        keys = [key for key in chooser.values if key not in (SCALE, *in_titles)]
        chooser.assign(keys, ("color", "dashes", "weight"))
        return LineStyles(all_keys, chooser.channels)

    def _colors_on_a_bar(self, values: list[Any]) -> list[Look]:
        is_log = suits_log(values)
        self._in_legend = range(len(off_the_scale(values, is_log)))
        on_bar = values[len(self._in_legend) :]
        self._bar = ScalarMappable((LogNorm if is_log else Normalize)(on_bar[0], on_bar[-1]), _ORDERED)
        colors = map(tuple, self._bar.to_rgba(np.array(on_bar, float)))
        return [{"color": color} for color in (*_BESIDE_THE_BAR[: len(self._in_legend)], *colors)]

    def _distinct_color(self, place: int) -> Look:
        count = len(self.color)
        if self._is_ordered:
            return {"color": _ORDERED(place / (count - 1))}
        if count <= len(COLORS):
            return {"color": COLORS[place]}
        if count <= _MOST_ENTRIES and not self.dashes:
            return {"color": COLORS[place % len(COLORS)]} | _dashed(place // len(COLORS))
        return {"color": colormaps["turbo"](0.02 + 0.96 * place / (count - 1))}

    def look(self, keys: Keys, on_axis: str | None = None) -> Look:
        """Return the look of a line and its marker. A key `on_axis` needs no weight to show it."""
        look = _plain() if self.color else _plain() | {"color": COLORS[0]}
        if (place := self.color.place_of(keys)) is not None:
            look |= self._colors[place]
        if (place := self.dashes.place_of(keys)) is not None:
            look |= _dashed(place)
        if on_axis not in self.weight.keys and (place := self.weight.place_of(keys)) is not None:
            look |= self._weighted(place, look["color"])
        return look

    def hue(self, keys: Keys) -> Any:
        """Return a line's colour at its full strength."""
        return self.look(only(keys, self.color.keys))["color"]

    def _weighted(self, place: int, color: Any) -> Look:
        share = place / max(1, len(self.weight) - 1)
        # A colour that stands for a number cannot also be made paler.
        white = 0 if self._is_ordered else _PALEST * (1 - share)
        paler = tuple(np.array(to_rgb(color)) * (1 - white) + white)
        return {"color": paler} | _sizes(_THINNEST + share * (_THICKEST - _THINNEST))

    def explain(self, all_axes: Sequence[Axes], with_markers: bool = False) -> list[layout.Entry]:
        """Add the colour bar if there is one, and return the entries for the legend."""
        if self._bar:
            layout.add_color_bar(self._bar, all_axes, key_label(self.color.keys[0]))
        entries = [(self.color_labels[place], self._colors[place]) for place in self._in_legend]
        entries += [(keys_label(level), _dashed(place)) for place, level in enumerate(self.dashes)]
        for place in style.evenly_spaced(range(len(self.weight)), 4):
            entries.append((keys_label(self.weight[place]), self._weighted(place, "#333333")))
        marker = {} if with_markers else {"marker": None}
        return [(label, _plain() | look | marker) for label, look in entries]


def _plain() -> Look:
    return {"color": style.GREY} | _dashed(0) | _sizes(1)


def _dashed(place: int) -> Look:
    return {"linestyle": _DASHES[place], "marker": _MARKERS[place]}


def _sizes(factor: float) -> Look:
    return {name: factor * style.points_of(f"lines.{name}") for name in ("linewidth", "markersize")}
