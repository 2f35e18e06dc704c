"""A chart says what a line plot shows. It can be drawn, or written as CSV."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from optrun._analysis.keys import Keys, keys_in
from optrun._base.errors import InputError
from optrun._base.text import show, to_csv
from optrun._figures.channels import Quantity
from optrun._figures.labels import SCALE
from optrun._figures.line_styles import LineStyles
from optrun._schema.metrics import METRICS
from optrun._schema.settings import Plot

_MOST_BANDS = 16  # in a panel


def as_typed(plot: Plot, along: str, name: str) -> Quantity:
    """Return a quantity with the label, scale and limits that were typed for the axis x or y."""
    label, scale, limits = (getattr(plot, along + option) for option in ("label", "scale", "lim"))
    ends = [end for end in limits or () if end is not None]
    if ends and min(ends) <= 0:
        if scale == "log":
            raise InputError(f"plot.{along}lim: the ends of a logarithmic axis must be above 0.")
        scale = "linear"
    if name in METRICS and METRICS[name].is_share and max(ends, default=0) > 2:
        raise InputError(f"plot.{along}lim: {name} runs from 0 to 1, so give 0.9 for 90%.")
    return Quantity(name, label, scale, limits or (None, None))


@dataclass
class Line:
    """A curve: the mean over seeds, in a band of their range."""

    keys: Keys
    x: np.ndarray
    values: np.ndarray  # [seeds, x]. NaN where a seed has ended
    width: float = 1  # a factor on the usual one
    is_stepped: bool = False

    @cached_property
    def y(self) -> np.ndarray:
        return np.nanmean(self.values, 0)

    @property
    def band(self) -> tuple[np.ndarray, np.ndarray]:
        return np.nanmin(self.values, 0), np.nanmax(self.values, 0)

    @property
    def seeds(self) -> np.ndarray:
        return np.isfinite(self.values).sum(0)


class Point(NamedTuple):
    """A final value, with a bar. Its x is the value of one of its keys."""

    keys: Keys
    y: float  # NaN if no seed has one
    low: float
    high: float
    seeds: int
    diverged: bool = False  # whether a seed did
    collapsed: bool = False


class Event(StrEnum):
    """What a mark stands for, in the words of the legend."""

    DIVERGED = "diverged"
    FAILED = "failed"
    UNFINISHED = "unfinished"
    COLLAPSED = "collapsed, off the scale"
    STABILITY_LIMIT = "2/lr"
    WARMUP_END = "end of warmup"
    PLATEAU_CUT = "plateau cut"
    SAME_SCORE = "the same score"
    TUNED = "the tuned setting"
    BOUND = "only a bound"
    BEST_RATE = "the best rate"


class Mark(NamedTuple):
    event: Event
    keys: Keys  # of the line whose colour it has
    x: Any
    y: Any = None  # None for the panel's edge, on the side of the worse values


@dataclass
class Panel:
    x: Quantity
    y: Quantity
    title: str = ""
    lines: list[Line] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    joined_by: Sequence[str] = ()  # a line joins the points that agree in these keys
    parts_bars: bool = False  # points at one number are set a little apart, so that no bar hides another

    @property
    def all_keys(self) -> list[Keys]:
        return [part.keys for parts in (self.lines, self.points, self.marks) for part in parts]

    @cached_property
    def scales(self) -> set[str]:
        """The scales of its scores. Only panels that agree in these share their axes."""
        return {show(keys.get(SCALE)) for keys in self.all_keys}

    @property
    def has_bands(self) -> bool:
        return len(self.lines) <= _MOST_BANDS

    def where(self, is_kept: Callable[[Keys], bool]) -> "Panel":
        return replace(
            self,
            lines=[line for line in self.lines if is_kept(line.keys)],
            marks=[mark for mark in self.marks if is_kept(mark.keys)],
            points=[point for point in self.points if is_kept(point.keys)],
        )


@dataclass
class Chart:
    rows: Sequence[Sequence[Panel]]  # each starts a row of the figure, and goes on in the next if need be
    styles: LineStyles
    title: str = ""
    notes: list[str] = field(default_factory=list)  # drawing adds what it could not show
    best: Sequence[Keys] = ()  # the settings that stand out from a crowd of curves
    labels_every_x: bool = False  # otherwise a panel leaves that to an equal one below
    heights: Sequence[float] = ()  # in inches, for a stack of wide panels

    @property
    def panels(self) -> list[Panel]:
        return [panel for row in self.rows for panel in row]

    def to_csv(self) -> str:
        """Return a row for each setting and x, with columns for each y."""
        places: dict[str, Keys] = {}
        rows: dict[str, dict[str, Any]] = {}
        for panel in self.panels:
            for place, cells in _cells_of(panel):
                identity = show(list(place.items()))
                places[identity] = place
                filled = {name: None if math.isnan(value) else value for name, value in cells.items()}
                rows.setdefault(identity, dict(place)).update(filled)
        header = [name for name in keys_in([*places.values(), *rows.values()]) if name != SCALE]
        return to_csv([header, *([row.get(name) for name in header] for row in rows.values())])


def _cells_of(panel: Panel) -> Iterator[tuple[Keys, dict[str, Any]]]:
    """Yield the keys and the x of each point, with its numbers by column."""

    def place(keys: Keys, x: float) -> Keys:
        return {**keys, panel.x.name: int(x) if float(x).is_integer() else float(x)}

    columns = [panel.y.name, f"{panel.y.name}_low", f"{panel.y.name}_high", "seeds"]
    for keys, *numbers in panel.points:
        yield keys, dict(zip([*columns, "diverged", "collapsed"], numbers, strict=True))
    for line in panel.lines:
        for x, *numbers in zip(line.x, line.y, *line.band, line.seeds, strict=True):
            yield place(line.keys, x), dict(zip(columns, numbers, strict=True))
    for mark in panel.marks:
        if mark.event is Event.STABILITY_LIMIT:
            for x, limit in zip(mark.x, mark.y, strict=True):
                yield place(mark.keys, x), {mark.event.value: limit}
