"""Steps beyond the values that were tried: a range that grows, and a number that is halved or doubled."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from optrun._schema.interval import Interval, Value, number_in

_EDGE = 0.2  # the share of a range, at each end, that counts as its edge
_GROWTH = 1 / 3  # of a range's width
_SHARES_OF_A_STEP = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16)  # tried in turn, until the option allows one
_NARROW = 99  # a range's high end over its low one
_BELOW_ONE = 1 - 1e-6

IsAllowed = Callable[[Value], bool]


def grown(interval: Interval, best: Value, is_allowed: IsAllowed) -> Interval:
    """Return the range with more room beyond the best value, if that lies at its edge."""
    share = interval.share_of(best)
    if _EDGE <= share <= 1 - _EDGE:
        return interval
    end, start, direction = ("low", 0, -1) if share < _EDGE else ("high", 1, 1)
    growth = _GROWTH
    if interval.log:  # a narrow range gains at least a factor of 10
        growth = max(growth, 1 / math.log10(interval.high / interval.low))
    numbers = (interval.number_at(start + direction * growth * part) for part in _SHARES_OF_A_STEP)
    farthest = _first_allowed(interval, numbers, is_allowed)
    if farthest is None or direction * (farthest - getattr(interval, end)) <= 0:
        return interval
    return replace(interval, low=farthest) if end == "low" else replace(interval, high=farthest)


def may_be_too_low(rates: Interval, best: Value) -> bool:
    """Return whether the range is narrow, and its best gives no sign that lower rates are wanted."""
    return rates.log and rates.high / rates.low < _NARROW and rates.share_of(best) >= _EDGE


def scaled(interval: Interval, value: Value, factor: float, is_allowed: IsAllowed) -> Value:
    """Return the value, or its distance from 1, times a factor. It goes only as far as is allowed."""
    origin = 1 if interval.near_one else 0
    numbers = (origin + (number_in(value) - origin) * factor**part for part in _SHARES_OF_A_STEP)
    farthest = _first_allowed(interval, numbers, is_allowed)
    return value if farthest is None else interval.value_of(farthest)


def _first_allowed(interval: Interval, numbers: Iterable[float], is_allowed: IsAllowed) -> float | None:
    lowest, highest = _limits_of(interval)
    for number in numbers:
        if number < highest:
            number = interval.rounded(max(number, lowest))
            if (number > 0 or not interval.log) and is_allowed(interval.value_of(number)):
                return number
    return None


def _limits_of(interval: Interval) -> tuple[float, float]:
    """Keep the sign, and keep a fraction below 1. An option of the user's code may declare no limits."""
    lowest = 0.0 if interval.low >= 0 else -math.inf
    if interval.percent:
        return lowest, math.nextafter(100, math.inf)
    is_a_fraction = not interval.log and interval.low >= 0 and interval.high < 1
    return lowest, _BELOW_ONE if is_a_fraction else math.inf
