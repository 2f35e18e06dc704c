"""Whether a candidate's speed-up changes from the smallest size in `compare.by` to the largest."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from optrun._analysis.candidates import Candidate
from optrun._analysis.keys import amount_of, grouped, keys_in, sizes_among, without
from optrun._analysis.speedup import AT_LEAST, AT_MOST, Speedup
from optrun._analysis.verdict import Group

_HOLDING = 1.2  # a speed-up holds if it surely changes by less than this factor


class Course(Enum):
    GROWS = auto()
    SHRINKS = auto()
    HOLDS = auto()
    UNCLEAR = auto()


class Trend(NamedTuple):
    """Two verdicts that differ in one size. Any other size is at its largest."""

    smallest: Group
    largest: Group

    def pairs(self) -> list[tuple[Candidate, Candidate]]:
        """Return each rival of the baseline at both ends, if it has a speed-up there and both have learnt."""
        if not all(group.baseline and group.baseline.has_trained for group in self):
            return []
        rivals = [
            rival
            for group in (self.smallest, self.largest)
            for rival in sorted(group.candidates, key=lambda rival: rival.index)
            if rival.speedup and rival.has_trained and not rival.is_baseline
        ]
        namesakes = grouped(rivals, lambda rival: repr(without(rival.keys, *self.largest.keys)))
        return [(same[0], same[1]) for same in namesakes if len(same) == 2]


def trends_in(groups: Sequence[Group]) -> list[Trend]:
    all_keys, trends = [group.keys for group in groups], []
    sizes = sizes_among(keys_in(all_keys), all_keys)

    def amounts(group: Group) -> list[float]:
        return [amount_of(group.keys[key]) for key in sizes]

    for alike in grouped(sorted(groups, key=amounts), lambda group: repr(without(group.keys, *sizes))):
        largest, found = alike[-1], []
        for key in sizes:
            others = without(largest.keys, key)
            smallest = next(group for group in alike if without(group.keys, key) == others)
            if smallest is not largest:
                found.append(Trend(smallest, largest))
        if not found and len(alike) > 1:  # the sizes were zipped
            found = [Trend(alike[0], largest)]
        trends += found
    return trends


class Change(NamedTuple):
    """The 95% interval for the logarithm of one speed-up over another."""

    low: float
    high: float

    @property
    def course(self) -> Course:
        if self.low > 0 or self.high < 0:
            return Course.GROWS if self.low > 0 else Course.SHRINKS
        return Course.HOLDS if max(-self.low, self.high) < math.log(_HOLDING) else Course.UNCLEAR


def change_between(small: Speedup, large: Speedup) -> Change:
    """Margins add in squares, which is cautious where the two share their luck."""
    (small_below, small_above), (large_below, large_above) = _margins(small), _margins(large)
    log = large.log - small.log
    return Change(log - math.hypot(large_below, small_above), log + math.hypot(large_above, small_below))


def _margins(speedup: Speedup) -> tuple[float, float]:
    """Return how far the truth may lie below and above its logarithm. Beyond a bound, nothing is known."""
    below = math.inf if speedup.bound == AT_MOST else speedup.log - speedup.low
    above = math.inf if speedup.bound == AT_LEAST else speedup.high - speedup.log
    return below, above
