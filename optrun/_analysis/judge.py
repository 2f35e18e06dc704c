"""The tests behind one verdict. They all come from one family, so that none can contradict another."""

from collections.abc import Callable, Sequence

import numpy as np

from optrun._analysis import speedup
from optrun._analysis.speedup import Budgets, Speedup
from optrun._analysis.statistics import Differences, Estimate, estimate, exact


class Judge:
    """Candidates are known by their rows in `scores`, which is [candidates, seeds]."""

    def __init__(self, scores: np.ndarray, tunings: int, sign: int, is_lost: Sequence[bool]) -> None:
        """A candidate `is_lost` if it learnt nothing on any seed. One score each is taken as exact."""
        self.scores, self.tunings, self.sign, self.is_lost = scores, tunings, sign, is_lost
        self._differences = Differences(scores, tunings)

    def score(self, row: int) -> Estimate:
        return estimate(self.scores[row], self.tunings)

    def difference(self, row: int, other: int) -> Estimate:
        return self._measure_for(row, other)(self.scores[row] - self.scores[other])

    def from_baseline(self, row: int, baseline: int) -> Estimate:
        return self.difference(row, baseline)

    def is_ahead(self, row: int, other: int) -> bool:
        difference = self.difference(row, other)
        is_clear = difference.is_clear or self.is_lost[row] != self.is_lost[other]
        return is_clear and self.sign * difference.mean > 0

    def speedup(self, row: int, baseline: int, runs: Budgets, baselines_runs: Budgets) -> Speedup:
        return speedup.speedup_of(runs, baselines_runs, self.sign, self._measure_for(row, baseline))

    @staticmethod
    def mean_speedup(speedups: Sequence[Speedup]) -> Speedup:
        return speedup.geometric_mean(speedups)

    def _measure_for(self, row: int, other: int) -> Callable[[np.ndarray], Estimate]:
        """It takes no test to put a lost candidate behind one that learnt, so an unclear one is left out."""
        tested, differences = self._differences.estimate, self.scores[row] - self.scores[other]
        is_overruled = self.is_lost[row] != self.is_lost[other] and not tested(differences).is_clear
        return _untested if differences.size == 1 or is_overruled else tested


def _untested(differences: np.ndarray) -> Estimate:
    return exact(float(differences.mean()))
