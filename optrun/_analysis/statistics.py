"""Intervals and p-values that cover the luck of seeds and of tuning. docs/compare.md gives the method."""

import math
from typing import NamedTuple

import numpy as np

LEVEL = 0.05
_MOST_LENT = 5  # degrees of freedom. With more, a candidate of unusual luck would too often seem to differ
_MUCH_NOISIER = 4  # a pair whose seeds have over this many times another's variance says nothing of it


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float
    is_exact: bool = False  # it has no interval and no test, as where seeds change nothing
    p_value: float | None = None  # of the hypothesis that it is 0

    @property
    def margin(self) -> float | None:
        return None if self.is_exact else self.high - self.mean

    @property
    def is_clear(self) -> bool:
        """Whether its interval leaves out 0."""
        return self.mean != 0 if self.p_value is None else self.p_value < LEVEL


class Spread(NamedTuple):
    """The variance of a mean, and the degrees of freedom behind it."""

    variance: float
    freedom: int


def exact(value: float) -> Estimate:
    return Estimate(value, value, value, is_exact=True)


def around(mean: float, spread: Spread, tests: int = 1) -> Estimate:
    """Return Student's interval and p-value. By Šidák's correction, so many `tests` hold together."""
    if not (error := math.sqrt(spread.variance)):
        return Estimate(mean, mean, mean, p_value=float(mean == 0))
    from scipy.special import stdtr, stdtrit  # slow to load, and a single run has no need of it

    level = 1 - (1 - LEVEL) ** (1 / tests)
    margin = float(stdtrit(spread.freedom, 1 - level / 2)) * error
    alone = float(2 * stdtr(spread.freedom, -abs(mean) / error))
    p_value = -math.expm1(tests * math.log1p(-alone)) if alone < 1 else 1.0
    return Estimate(mean, mean - margin, mean + margin, p_value=p_value)


def _width(found: Estimate) -> float:
    return found.high - found.low


def _between_tunings(sample: np.ndarray) -> Spread:
    tunings = len(sample)
    return Spread(float(sample.mean(1).var(ddof=1)) / tunings if tunings > 1 else 0.0, tunings - 1)


def _between_seeds(sample: np.ndarray) -> Spread:
    tunings, seeds = sample.shape
    variance = float(sample.var(1, ddof=1).mean()) / sample.size if seeds > 1 else 0.0
    return Spread(variance, tunings * (seeds - 1))


def estimate(sample: np.ndarray, tunings: int = 1) -> Estimate:
    """Return the mean of the seeds, which stand tuning after tuning, with its 95% interval."""
    if sample.size == 1:
        return exact(float(sample.mean()))
    sample = sample.reshape(tunings, -1)
    mean = float(sample.mean())
    # A few tunings may agree by chance, so no interval is narrower than the seeds alone would give.
    return max(around(mean, _between_tunings(sample)), around(mean, _between_seeds(sample)), key=_width)


class Differences:
    """Estimates the differences within one table. All its pairs have intervals that hold together.

    Three tunings say little about a pair's variance. So, as in Smyth's moderated t test, it is drawn up
    towards that of other pairs, and gains a degree of freedom for each further candidate in them.
    """

    def __init__(self, scores: np.ndarray, tunings: int) -> None:
        """`scores` is [candidates, seeds]."""
        self.tunings, self.pairs = tunings, np.column_stack(np.triu_indices(len(scores), 1))
        samples = [(scores[first] - scores[second]).reshape(tunings, -1) for first, second in self.pairs]
        self.of_tunings = np.array([_between_tunings(sample).variance for sample in samples])
        self.of_seeds = np.array([_between_seeds(sample).variance for sample in samples])

    def estimate(self, differences: np.ndarray) -> Estimate:
        """Return the mean of one pair's differences, seed by seed."""
        sample = differences.reshape(self.tunings, -1)
        of_tunings, of_seeds = _between_tunings(sample), _between_seeds(sample)
        mean, tests = float(sample.mean()), len(self.pairs)
        moderated = around(mean, self._moderated(of_tunings, of_seeds.variance), tests)
        # The other pairs may be far more erratic. So its own variance may speak too, at half the level.
        by_tunings = min(moderated, around(mean, of_tunings, 2 * tests), key=_width)
        return max(by_tunings, around(mean, of_seeds, tests), key=_width)

    def _moderated(self, own: Spread, of_seeds: float) -> Spread:
        lenders = (self.of_seeds > 0) & (self.of_seeds <= _MUCH_NOISIER * of_seeds)
        lent = min(_MOST_LENT, len(np.unique(self.pairs[lenders])) - 2)
        if lent <= 0 or not own.freedom:
            return own
        usual = max(of_seeds, float(np.median(self.of_tunings[lenders])) / _median_share(own.freedom))
        moderated = (own.freedom * own.variance + lent * usual) / (own.freedom + lent)
        return Spread(max(own.variance, moderated), own.freedom + lent)


def _median_share(freedom: int) -> float:
    """Return the median of an estimated variance over the true one, by Wilson and Hilferty's formula."""
    return (1 - 2 / (9 * freedom)) ** 3
