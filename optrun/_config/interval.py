"""A range that a search samples."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    log: bool

    def at(self, share: float) -> float:
        is_whole = isinstance(self.low, int)
        low, high = self.low, self.high + is_whole
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        if is_whole:
            return min(math.floor(value), self.high)
        # Short enough to type again, and still fine enough for a narrow interval such as 0.999 to 0.9999.
        digits = 4 + max(0, round(math.log10(max(abs(low), abs(high)) / (high - low))))
        return min(max(float(f"{value:.{digits}g}"), low), high)

    def share_of(self, value: float) -> float:
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)
