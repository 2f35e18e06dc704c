"""Chooses which key a figure shows on its x axis, by colour, by dashes, by weight and by panel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from optrun._analysis.keys import FOLDER, RATE, TENSOR, Keys, is_decided_by, is_number, only, text_of, varying
from optrun._base.errors import InputError
from optrun._figures.labels import SCALE

OVER_TRAINING = ("step", "seconds", "examples", "tokens")  # what the x axis of a curve can show
MOST_ZIPPED = 8  # more values that advance together are taken for sampled ones
MOST_DASHES, PLAIN_DASHES = 8, 4  # the first few are the easiest to tell apart
MOST_SCALES = 8  # that get panels of their own
_MOST_FACETS = 6
_MOSTLY = 0.8  # rounding makes some sampled values equal
_FEWEST_ON_AN_AXIS = 3


class Quantity(NamedTuple):
    """What an axis shows: a column, a probe or a key. What is left empty is chosen to suit the values."""

    name: str
    label: str | None = None
    scale: str | None = None
    limits: Sequence[float | None] = (None, None)
    by_tensor: bool = False  # whether it is drawn for each tensor, and not for the whole model


@dataclass(frozen=True)
class Channels:
    """The keys that each channel shows. A channel with several has a level for each combination."""

    x: str = "step"
    color: tuple[str, ...] = ()
    dashes: tuple[str, ...] = ()  # and markers
    weight: tuple[str, ...] = ()  # of a line
    facet: tuple[str, ...] = ()

    @property
    def line_keys(self) -> list[str]:
        """The keys that tell lines and panels apart."""
        return [*self.color, *self.dashes, *self.weight, *self.facet]

    @property
    def keys(self) -> list[str]:
        return self.line_keys if self.x in OVER_TRAINING else [self.x, *self.line_keys]

    def joining_keys(self, all_keys: Sequence[Keys]) -> list[str]:
        """Return the keys that are equal along a line between points."""
        x_shows_the_scale = is_decided_by(SCALE, [self.x], all_keys)
        return [*self.line_keys, TENSOR] if x_shows_the_scale else [*self.line_keys, TENSOR, SCALE]

    def moving_with_x(self, all_keys: Sequence[Keys]) -> list[str]:
        """Return the keys that were zipped or sampled with x, so that a point has no rival to beat."""
        if len({text_of(keys, [*self.keys, SCALE]) for keys in all_keys}) < _MOSTLY * len(all_keys):
            return []
        hidden = [key for key in varying(all_keys) if key not in (*self.keys, SCALE)]
        return [key for key in hidden if not is_decided_by(key, self.line_keys, all_keys)]

    def adding(self, channel: str, *keys: str) -> "Channels":
        changed: dict[str, Any] = {channel: (*getattr(self, channel), *keys)}
        return replace(self, **changed)


class Levels(list[Keys]):
    """The combinations of values that one channel shows. Numbers are in their order."""

    def __init__(self, keys: Sequence[str], all_keys: Sequence[Keys], with_blank: bool = False) -> None:
        """`with_blank` adds a level for whatever has none of the keys."""
        distinct = {text_of(line_keys, keys): only(line_keys, keys) for line_keys in all_keys}
        super().__init__(level for level in distinct.values() if level or with_blank)
        self.keys = keys
        self.are_numbers = are_numbers(level.get(keys[0]) for level in self)
        if self.are_numbers:
            self.sort(key=lambda level: null_first(level.get(keys[0])))
        self._places = {text_of(level, keys): place for place, level in enumerate(self)}

    def place_of(self, keys: Keys) -> int | None:
        return self._places.get(text_of(keys, self.keys))


def are_numbers(values: Iterable[Any]) -> bool:
    """Return whether these are numbers. A null may be among them, since it turns a number off."""
    given = [value for value in values if value is not None]
    return bool(given) and all(map(is_number, given))


def null_first(value: float | None) -> float:
    return float("-inf") if value is None else value


def number_for_x(all_keys: Sequence[Keys]) -> str | None:
    """Return the rate, or else the number with the most values."""
    values = varying(all_keys)
    numbers = [key for key in values if are_numbers(values[key]) and len(values[key]) >= _FEWEST_ON_AN_AXIS]
    return max(numbers, key=lambda key: (key == RATE, len(values[key])), default=None)


class Chooser:
    """Gives the keys in which some settings differ to the channels, one kind of key after another."""

    def __init__(self, all_keys: Sequence[Keys], channels: Channels) -> None:
        self.all_keys, self.values, self.channels = all_keys, varying(all_keys), channels

    def add_panels(self, verdict_keys: Sequence[str]) -> None:
        """Give a panel to each of a few scales, and to each verdict of a comparison."""
        has_few_scales = len(self.values.get(SCALE, ())) <= MOST_SCALES
        self.add_all("facet", [SCALE, *verdict_keys] if has_few_scales else verdict_keys)

    def add_tensors(self, name: str) -> None:
        """Give a channel to the tensors, each of which has a value of `name`."""
        if TENSOR in self.channels.keys:
            return
        if not (free := self._free(("color", "facet", "dashes"))):
            advice = "Set plot.color, plot.style or plot.facet to tensor."
            raise InputError(f"plot.y={name}: each tensor has one. {advice}")
        self.channels = self.channels.adding(free[0], TENSOR)

    def add_other_keys(self) -> None:
        keys = [key for key in self.values if key != SCALE]
        self.assign(keys, ["color"])
        # Curves say most where each is tuned, so numbers are left at their best.
        if self.channels.x in OVER_TRAINING:
            keys = [key for key in keys if not are_numbers(self.values[key])]
        self.assign(keys, ["facet", "dashes"])

    def add_all(self, channel: str, keys: Sequence[str]) -> None:
        """Let one channel show all those of `keys` that are not yet shown."""
        for key in filter(self._is_hidden, keys):
            self.channels = self.channels.adding(channel, key)

    def assign(self, keys: Sequence[str], offered: Sequence[str]) -> None:
        """Give each `offered` channel that is free the key that suits it best, with any zipped to that."""
        for channel in self._free(offered):
            waiting = {key: self.values[key] for key in keys if self._is_hidden(key)}
            if first := _best_for(channel, waiting):
                zipped = [key for key in waiting if key != first and self._are_zipped(key, first)]
                self.channels = self.channels.adding(channel, first, *zipped)

    def _free(self, offered: Sequence[str]) -> list[str]:
        return [channel for channel in offered if not getattr(self.channels, channel)]

    def _is_hidden(self, key: str) -> bool:
        """Return whether a key varies in a way that the channels do not show."""
        if key not in self.values or key in self.channels.keys or self._are_zipped(key, self.channels.x):
            return False
        return not is_decided_by(key, self.channels.line_keys, self.all_keys)

    def _are_zipped(self, key: str, other: str) -> bool:
        are_few = len(self.values[key]) == len(self.values.get(other, ())) <= MOST_ZIPPED
        return are_few and is_decided_by(key, [other], self.all_keys)


def _best_for(channel: str, values: dict[str, list[Any]]) -> str | None:
    """Return the key that suits a channel best. Names come before numbers."""
    names = [key for key in values if not are_numbers(values[key])]
    numbers = sorted(values.keys() - names, key=lambda key: (key != RATE, -len(values[key]), key))
    if channel == "color":
        suited = [*names, *numbers]
    elif channel == "facet":  # folders are named together to be compared in one panel
        suited = [key for key in (*names, *numbers) if len(values[key]) <= _MOST_FACETS and key != FOLDER]
    elif channel == "dashes":
        suited = [key for key in (*names, *reversed(numbers)) if len(values[key]) <= PLAIN_DASHES]
        suited += [key for key in names if len(values[key]) <= MOST_DASHES]
    else:
        suited = numbers
    return next(iter(suited), None)
