"""Gives each setting of a sweep its colour."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure

from optrun._figures import style
from optrun._results.log import LARGEST
from optrun._results.table import Setting, describe, show


def is_number(value: Any) -> bool:
    """Whether it can be placed on an axis."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < LARGEST


def varying(settings: Sequence[Setting]) -> dict[str, list[Any]]:
    """Each key that takes several values, with those values in order of appearance."""
    found: dict[str, dict[str, Any]] = {}
    for setting in settings:
        for key, value in setting.swept.items():
            found.setdefault(key, {})[show(value)] = value
    return {key: list(values.values()) for key, values in found.items() if len(values) > 1}


class Coloring:
    """By the first keys that hold names, if their values are few; else along a scale of the first number."""

    def __init__(self, settings: Sequence[Setting]) -> None:
        keys = varying(settings)
        numeric = [key for key, values in keys.items() if all(map(is_number, values))]
        few = [key for key, values in keys.items() if len(values) <= len(style.COLORS)]
        self.scale: ScalarMappable | None = None
        self.keys = list(keys)
        if len(settings) > len(style.COLORS):
            named = [key for key in few if key not in numeric]
            while math.prod(len(keys[key]) for key in named) > len(style.COLORS):
                named.pop()
            self.keys = named or (few or numeric or list(keys))[:1]
            if self.keys and self.keys[0] in numeric and self.keys[0] not in few:
                values = keys[self.keys[0]]
                norm = (LogNorm if style.wants_log(values) else Normalize)(min(values), max(values))
                # Without viridis's palest end, which is lost on white.
                self.scale = ScalarMappable(norm, ListedColormap(colormaps["viridis"](range(235))))
        self.labels = list(dict.fromkeys(map(self._label, settings)))

    def _label(self, setting: Setting) -> str:
        return describe({key: setting.swept[key] for key in self.keys if key in setting.swept})

    def look(self, setting: Setting) -> dict[str, Any]:
        if self.scale:
            value = setting.swept.get(self.keys[0])
            return {"color": "#777777" if value is None else self.scale.to_rgba(value), "linestyle": "-"}
        return style.line_style(self.labels.index(self._label(setting)))

    def explain(
        self, figure: Figure, panels: Sequence[Axes], more: Sequence[tuple[str, dict[str, Any]]] = ()
    ) -> None:
        """Add the colour bar or the legend. `more` holds further entries for the legend."""
        entries = list(more)
        if self.scale:
            bar = figure.colorbar(
                self.scale, ax=list(panels), label=style.clip(self.keys[0]), aspect=30, pad=0.015
            )
            style.label_axis(bar.ax.yaxis)
        elif 1 < len(self.labels) <= len(style.COLORS) * len(style.DASHES):
            entries[:0] = [
                (label or "others", style.line_style(index)) for index, label in enumerate(self.labels)
            ]
        if entries:
            style.add_legend(figure, entries)
