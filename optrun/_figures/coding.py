"""Shows the values of keys by colour, by dashes and markers, and by weight."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize, to_rgb
from matplotlib.figure import Figure

from optrun._analysis.keys import RATE, Keys, is_decided_by, is_number, only, text_of, varying
from optrun._figures import layout, style, ticks
from optrun._figures.labels import axis_label, keys_label
from optrun._figures.layout import Entry

_DASHES = (*style.DASHES, (0, (6, 1)), (0, (1, 3)), (0, (4, 1, 1, 1, 1, 1)), (0, (2, 3)))
_MARKERS = "os^Dv<>P"
MOST_STYLES = len(_DASHES)
_MOST_ENTRIES = len(style.COLORS) * len(style.DASHES)
_ORDERED = ListedColormap(colormaps["viridis"](range(225)))  # without its palest end, which is lost on white
_FEWEST_ORDERED = 4  # fewer numbers are told apart better by distinct colours
_PALEST = 0.65  # the share of white
_THINNEST, _THICKEST = 0.6, 1.5


class _Channel:
    """One way to tell lines apart, with a level for each combination of its keys' values."""

    def __init__(self, keys: Sequence[str], all_keys: Sequence[Keys]) -> None:
        self.keys = keys
        levels = list(
            {text_of(each, keys): only(each, keys) for each in all_keys if only(each, keys)}.values()
        )
        self.is_numeric = bool(levels) and all(is_number(each.get(keys[0])) for each in levels)
        self.levels = sorted(levels, key=lambda each: each[keys[0]]) if self.is_numeric else levels
        self.places = {text_of(each, keys): place for place, each in enumerate(self.levels)}

    def __len__(self) -> int:
        return len(self.levels)

    def place_of(self, keys: Keys) -> int | None:
        return self.places.get(text_of(keys, self.keys))


class Coding:
    def __init__(
        self,
        all_keys: Sequence[Keys],
        color: Sequence[str] = (),
        dashes: Sequence[str] = (),
        weight: Sequence[str] = (),
        color_labels: Sequence[str] | None = None,
    ) -> None:
        """Each way shows the keys that it is given. Those of `weight` are numbers."""
        self.color, self.dashes, self.weight = (_Channel(each, all_keys) for each in (color, dashes, weight))
        self.color_labels = color_labels or list(map(keys_label, self.color.levels))
        self.is_ordered = self.color.is_numeric and len(self.color) >= _FEWEST_ORDERED
        self.scale: ScalarMappable | None = None
        if self.is_ordered and len(self.color) > len(style.COLORS):
            values = [each[color[0]] for each in self.color.levels]
            norm = (LogNorm if style.wants_log(values) else Normalize)(values[0], values[-1])
            self.scale = ScalarMappable(norm, _ORDERED)
            self.scaled_colors = self.scale.to_rgba(np.array(values, float))

    @staticmethod
    def chosen(all_keys: Sequence[Keys]) -> "Coding":
        """Names get the colours before numbers do. Dashes show a key of few values, and weight a number."""
        values = varying(all_keys)
        numeric = [key for key in values if all(map(is_number, values[key]))]
        waiting = [key for key in values if key not in numeric and len(values[key]) <= _MOST_ENTRIES]
        waiting += sorted(numeric, key=lambda key: (key != RATE, -len(values[key])))

        def take(candidates: Sequence[str]) -> list[str]:
            """The first, with any keys that advance together with it."""
            taken = [
                key for key in waiting if candidates and _go_together(key, candidates[0], all_keys, values)
            ]
            waiting[:] = [key for key in waiting if key not in taken]
            return taken

        color = take(waiting[:1])
        few = [key for key in waiting if len(values[key]) <= len(style.DASHES)]
        few.sort(key=lambda key: (key in numeric, len(values[key])))
        dashes = take(
            few or [key for key in waiting if key not in numeric and len(values[key]) <= MOST_STYLES]
        )
        return Coding(all_keys, color, dashes, weight=take([key for key in waiting if key in numeric]))

    @property
    def keys(self) -> list[str]:
        return [*self.color.keys, *self.dashes.keys, *self.weight.keys]

    def look(self, keys: Keys, on_axis: str | None = None) -> dict[str, Any]:
        """Of a line, and with the marker of a point. A key `on_axis` needs no weight to show it."""
        look = self._plain_look() | self._colored(self.color.place_of(keys))
        if (place := self.dashes.place_of(keys)) is not None:
            look |= _dashed(place)
        if on_axis not in self.weight.keys and (place := self.weight.place_of(keys)) is not None:
            look |= self._weighted(place, look["color"])
        return look

    def hue(self, keys: Keys) -> Any:
        return self._colored(self.color.place_of(keys)).get("color", style.GREY)

    @staticmethod
    def _plain_look() -> dict[str, Any]:
        sizes = {
            "linewidth": style.setting("lines.linewidth"),
            "markersize": style.setting("lines.markersize"),
        }
        return {"color": style.GREY, **_dashed(0), **sizes}

    def _colored(self, place: int | None) -> dict[str, Any]:
        count = len(self.color)
        if place is None:
            return {} if count else {"color": style.COLORS[0]}
        if self.scale:
            return {"color": tuple(self.scaled_colors[place])}
        if self.is_ordered:
            return {"color": _ORDERED(place / (count - 1))}
        if count <= len(style.COLORS):
            return {"color": style.COLORS[place]}
        if count <= _MOST_ENTRIES and not self.dashes:
            return style.line_style(place) | _dashed(place // len(style.COLORS))
        return {"color": colormaps["turbo"](0.02 + 0.96 * place / (count - 1))}

    def _weighted(self, place: int, color: Any) -> dict[str, Any]:
        """A colour that stands for a number cannot also be made paler."""
        share, look = place / max(1, len(self.weight) - 1), self._plain_look()
        white = 0 if self.is_ordered else _PALEST * (1 - share)
        factor = _THINNEST + share * (_THICKEST - _THINNEST)
        return {
            "color": tuple(np.array(to_rgb(color)) * (1 - white) + white),
            "linewidth": look["linewidth"] * factor,
            "markersize": look["markersize"] * factor,
        }

    def explain(self, figure: Figure, panels: Sequence[Axes], with_markers: bool = False) -> list[Entry]:
        """Add the colour bar if there is one, and return the entries for the legend."""
        plain, entries = self._plain_look(), list[Entry]()
        if self.scale:
            label = axis_label(self.color.keys[0])
            bar = figure.colorbar(
                self.scale, ax=list(panels), label=label, aspect=layout.bar_aspect(panels[0]), pad=0.015
            )
            ticks.label_axis(bar.ax.yaxis)
        elif len(self.color):
            places = range(len(self.color))
            shown = places if len(places) <= _MOST_ENTRIES else style.evenly_spaced(len(places), 10)
            entries += [(self.color_labels[place], plain | self._colored(place)) for place in shown]
        entries += [
            (keys_label(each), plain | _dashed(place)) for place, each in enumerate(self.dashes.levels)
        ]
        for place in style.evenly_spaced(len(self.weight), 4) if len(self.weight) else ():
            entries.append((keys_label(self.weight.levels[place]), plain | self._weighted(place, "#333333")))
        return entries if with_markers else [(label, look | {"marker": None}) for label, look in entries]


def _dashed(place: int) -> dict[str, Any]:
    return {"linestyle": _DASHES[place], "marker": _MARKERS[place]}


def _go_together(key: str, other: str, all_keys: Sequence[Keys], values: dict[str, list[Any]]) -> bool:
    """Sampled numbers decide each other too, but are too many to share a legend."""
    if key == other:
        return True
    is_few = len(values[key]) <= len(style.COLORS)
    return is_few and is_decided_by(key, [other], all_keys) and is_decided_by(other, [key], all_keys)
