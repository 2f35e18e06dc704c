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
_FEWEST_ON_AN_AXIS = 3


class Quantity(NamedTuple):
    """What an axis shows: a column, a probe or a key. What is left empty is chosen to suit the values."""

    name: str
    label: str | None = None
    scale: str | None = None
    limits: Sequence[float | None] = (None, None)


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

    def adding(self, channel: str, *keys: str) -> "Channels":
        changed: dict[str, Any] = {channel: (*getattr(self, channel), *keys)}
        return replace(self, **changed)


class Levels(list[Keys]):
    """The combinations of values that one channel shows. Numbers are in their order."""

    def __init__(self, keys: Sequence[str], all_keys: Sequence[Keys], with_blank: bool = False) -> None:
        """`with_blank` adds a level for whatever has none of the keys."""
        distinct = {text_of(own, keys): only(own, keys) for own in all_keys}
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
    numbers = [key for key, own in values.items() if are_numbers(own) and len(own) >= _FEWEST_ON_AN_AXIS]
    return max(numbers, key=lambda key: (key == RATE, len(values[key])), default=None)


def with_panels(channels: Channels, all_keys: Sequence[Keys], verdict_keys: Sequence[str]) -> Channels:
    """Give a panel to each of a few scales, and to each verdict of a comparison."""
    has_few_scales = len(varying(all_keys).get(SCALE, ())) <= MOST_SCALES
    for key in [SCALE, *verdict_keys] if has_few_scales else verdict_keys:
        channels = channels.adding("facet", *_not_yet_shown(channels, all_keys, [key]))
    return channels


def with_tensors(channels: Channels, name: str) -> Channels:
    """Give a channel to the tensors, each of which has a value of `name`."""
    if TENSOR in channels.keys:
        return channels
    for channel in ("color", "facet", "dashes"):
        if not getattr(channels, channel):
            return channels.adding(channel, TENSOR)
    raise InputError(
        f"plot.y={name}: each tensor has one. Set plot.color, plot.style or plot.facet to tensor."
    )


def with_candidates(
    channels: Channels, all_keys: Sequence[Keys], keys: Sequence[str], free: Sequence[str]
) -> Channels:
    """Show every one of `keys`. Those that suit no `free` channel share the colours."""
    channels = assign(channels, all_keys, keys, free)
    for key in keys:
        channels = channels.adding("color", *_not_yet_shown(channels, all_keys, [key]))
    return channels


def with_other_keys(channels: Channels, all_keys: Sequence[Keys]) -> Channels:
    values = varying(all_keys)
    keys = [key for key in values if key != SCALE]
    channels = assign(channels, all_keys, keys, ["color"])
    if channels.x in OVER_TRAINING:  # curves say most where each is tuned, so numbers are left at their best
        keys = [key for key in keys if not are_numbers(values[key])]
    return assign(channels, all_keys, keys, ["facet", "dashes"])


def _not_yet_shown(channels: Channels, all_keys: Sequence[Keys], keys: Iterable[str]) -> list[str]:
    """Return those of `keys` that vary in a way that the channels do not show."""
    values = varying(all_keys)
    return [
        key
        for key in keys
        if key in values
        and key not in channels.keys
        and not _are_zipped(key, channels.x, all_keys, values)
        and not is_decided_by(key, channels.line_keys, all_keys)
    ]


def assign(
    channels: Channels, all_keys: Sequence[Keys], keys: Sequence[str], offered: Sequence[str]
) -> Channels:
    """Give each `offered` channel that is still free the key that suits it best, with any zipped to that."""
    values = varying(all_keys)
    for channel in offered:
        if getattr(channels, channel):
            continue
        waiting = _not_yet_shown(channels, all_keys, keys)
        if first := _best_for(channel, {key: values[key] for key in waiting}):
            zipped = [key for key in waiting if key != first and _are_zipped(key, first, all_keys, values)]
            channels = channels.adding(channel, first, *zipped)
    return channels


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


def _are_zipped(key: str, other: str, all_keys: Sequence[Keys], values: dict[str, list[Any]]) -> bool:
    are_few = len(values[key]) == len(values.get(other, ())) <= MOST_ZIPPED
    return are_few and is_decided_by(key, [other], all_keys)
