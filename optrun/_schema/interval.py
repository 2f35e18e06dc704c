"""The interval that a search samples. A share says where a value lies in it, from 0 to 1."""

import math
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    log: bool

    def at(self, share: float) -> float:
        is_whole = isinstance(self.low, int)
        low, high = self.low, (self.high + 1 if is_whole else self.high)
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        if is_whole:
            return min(math.floor(value), self.high)
        # Short enough to type again, and still fine enough for a narrow interval such as 0.999 to 0.9999.
        digits = 4 + max(0, round(math.log10(max(abs(low), abs(high)) / (high - low))))
        return min(max(float(f"{value:.{digits}g}"), low), high)

    def middle_of(self, value: float) -> float:
        """Return the share at which `at` gives this value. A whole number has many, so take their middle."""
        if isinstance(self.low, int):
            return Interval(self.low, self.high + 1, self.log).share_of(value + 0.5)
        return min(1.0, max(0.0, self.share_of(value)))

    def share_of(self, value: float) -> float:
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def sobol_points(ranges: Mapping[str, Interval], count: int) -> list[dict[str, float]]:
    """Return quasi-random points, the same each time. A larger count only adds points."""
    from scipy.stats import qmc

    keys = sorted(ranges, key=lambda key: (key != "optimizer.lr", key))
    # A fixed number of dimensions, so that a second interval does not move the first one's values.
    rows = qmc.Sobol(max(len(keys), 16), rng=0).random_base2(math.ceil(math.log2(count)))[:count]
    return [{key: ranges[key].at(float(row[keys.index(key)])) for key in ranges} for row in rows]
