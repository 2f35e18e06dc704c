"""The tests of a comparison that began before there were tunings, so that its verdict stays as it was.

Its p-values are Holm's, its intervals are not corrected, and its speed-ups have a jackknife's interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from optrun._analysis.judge import Judge
from optrun._analysis.speedup import Budgets, Speedup, crossing, geometric_mean, leads_of
from optrun._analysis.statistics import Estimate, Spread, around, estimate


@dataclass(frozen=True)
class _Jackknifed(Speedup):
    without_each_seed: Sequence[float] = ()


def _jackknifed(log: float, without_each_seed: np.ndarray, bound: str) -> Speedup:
    freedom = len(without_each_seed) - 1
    found = around(log, Spread(freedom * float(without_each_seed.var()), freedom))
    return _Jackknifed(log, found.low, found.high, bound, list(without_each_seed))


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


class EarlierJudge(Judge):
    @cached_property
    def _among_all_pairs(self) -> dict[tuple[int, int], float]:
        return self._p_values(list(combinations(range(len(self.scores)), 2)))

    def _p_values(self, pairs: list[tuple[int, int]]) -> dict[tuple[int, int], float]:
        plain = [estimate(self.scores[row] - self.scores[other]).p_value or 0 for row, other in pairs]
        return dict(zip(pairs, holm(plain), strict=True))

    def _with_p_value(self, row: int, other: int, p_value: float) -> Estimate:
        found = estimate(self.scores[row] - self.scores[other])
        return found if found.is_exact else found._replace(p_value=p_value)

    def difference(self, row: int, other: int) -> Estimate:
        return self._with_p_value(row, other, self._among_all_pairs[min(row, other), max(row, other)])

    def from_baseline(self, row: int, baseline: int) -> Estimate:
        pairs = [(rival, baseline) for rival in range(len(self.scores)) if rival != baseline]
        return self._with_p_value(row, baseline, self._p_values(pairs)[row, baseline])

    def speedup(self, row: int, baseline: int, runs: Budgets, baselines_runs: Budgets) -> Speedup:
        logs, leads = leads_of(runs, baselines_runs, self.sign)
        log, bound = crossing(logs, leads.mean(1))
        if (seeds := self.scores.shape[1]) == 1:
            return Speedup(log, log, log, bound)
        others = [crossing(logs, np.delete(leads, seed, 1).mean(1))[0] for seed in range(seeds)]
        return _jackknifed(log, np.array(others), bound)

    @staticmethod
    def mean_speedup(speedups: Sequence[Speedup]) -> Speedup:
        mean = geometric_mean(speedups)
        varying = [found for found in speedups if isinstance(found, _Jackknifed)]
        if not varying:
            return mean
        shifts = sum(np.array(found.without_each_seed) - found.log for found in varying) / len(speedups)
        return _jackknifed(mean.log, mean.log + np.asarray(shifts), mean.bound)
