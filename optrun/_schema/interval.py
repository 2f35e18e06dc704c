"""The interval that a search samples. A share says where a value lies in it, from 0 to 1."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

TAGS = ("log", "near_one", "percent")
Value = float | str  # a text is a percentage, such as 12.5%
_DIGITS = 4  # few enough to type again


def number_in(value: Value) -> float:
    return float(value.removesuffix("%")) if isinstance(value, str) else value


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    log: bool = False
    near_one: bool = False  # it is even in log(1 − x), as suits a momentum
    percent: bool = False  # its values are durations

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int)

    def at(self, share: float) -> Value:
        number = self.number_at(share)
        return self.value_of(min(max(self.rounded(number), self.low), self.high))

    def number_at(self, share: float) -> float:
        """Return the number at this share, which may lie outside the interval."""
        low, high = self._ends_on_axis()
        place = low + (high - low) * share
        if self.near_one:
            return 1 - math.exp(-place)
        return math.exp(place) if self.log else place

    def share_of(self, value: Value) -> float:
        """Return the share at which `at` gives this value. A whole number has many, so take their middle."""
        low, high = self._ends_on_axis()
        return (self._on_axis(number_in(value) + 0.5 * self.is_whole) - low) / (high - low)

    def _ends_on_axis(self) -> tuple[float, float]:
        return self._on_axis(self.low), self._on_axis(self.high + self.is_whole)

    def _on_axis(self, number: float) -> float:
        if self.near_one:
            return -math.log(1 - number)
        return math.log(number) if self.log else number

    def rounded(self, number: float) -> float:
        if self.is_whole:
            return math.floor(number)
        # A narrow interval, such as 0.999 to 0.9999, needs more digits.
        size = 1 - self.low if self.near_one else max(abs(self.low), abs(self.high))
        digits = _DIGITS + max(0, round(math.log10(size / (self.high - self.low))))
        if self.near_one:  # its distance from 1 has one digit fewer
            return round(number, digits - 2 - math.floor(math.log10(1 - number)))
        return float(f"{number:.{digits}g}")

    def value_of(self, number: float) -> Value:
        return f"{number:g}%" if self.percent else number

    def __str__(self) -> str:
        ends = f"interval({self.low:.12g},{self.high:.12g})"
        typed = f"int({ends})" if self.is_whole else ends
        tags = [tag for tag in TAGS if getattr(self, tag)]
        return f"tag({','.join(tags)},{typed})" if tags else typed


def sobol_points(
    ranges: Mapping[str, Interval], count: int, seed: int = 0, margin: float = 0
) -> list[dict[str, Any]]:
    """Return quasi-random points, a share of `margin` or more from each end. A larger count adds some."""
    from scipy.stats import qmc

    keys = sorted(ranges, key=lambda key: (key != "optimizer.lr", key))
    # A fixed number of dimensions, so that a second interval does not move the first one's values.
    rows = qmc.Sobol(max(len(keys), 16), rng=seed).random_base2(math.ceil(math.log2(count)))[:count]
    shares = margin + (1 - 2 * margin) * rows
    return [{key: ranges[key].at(float(row[keys.index(key)])) for key in ranges} for row in shares]
