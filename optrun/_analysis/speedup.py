"""How many times fewer steps than the baseline a candidate needs for the same score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from optrun._analysis.statistics import Estimate, jackknife

LIMIT = 4.0  # the shortest run has a quarter of the steps, so nothing beyond this is seen
AT_LEAST, AT_MOST, EITHER = "≥", "≤", "≈"


class Budgets(NamedTuple):
    """Complete runs of one setting."""

    steps: Sequence[int]  # rising
    scores: np.ndarray  # [budgets, seeds]


@dataclass(frozen=True)
class Speedup:
    log: float
    without_each_seed: np.ndarray  # the logarithm again, for its interval. Empty if seeds change nothing
    bound: str = ""  # AT_LEAST, AT_MOST, or for a mean of both kinds EITHER

    @property
    def estimate(self) -> Estimate:
        logs = jackknife(self.log, self.without_each_seed)
        ratios = map(math.exp, (logs.mean, logs.low, logs.high))
        mean, low, high = (min(LIMIT, max(1 / LIMIT, ratio)) for ratio in ratios)
        return Estimate(mean, low, high)


def _steps_to_reach(target: float, steps: Sequence[int], gains: np.ndarray) -> float:
    """Interpolate in log steps. The last of `gains` is known to reach the target."""
    first = int((gains >= target).argmax())
    if first == 0:
        return steps[0]
    share = (target - gains[first - 1]) / (gains[first] - gains[first - 1])
    return steps[first - 1] * (steps[first] / steps[first - 1]) ** share


def _logarithm(rival: Budgets, baseline: Budgets, sign: int) -> tuple[float, str]:
    """Return the logarithm of the speed-up, and the kind of bound that it is."""
    ours, theirs = sign * rival.scores.mean(1), sign * baseline.scores.mean(1)
    if ours[-1] == theirs[-1]:
        ratio, bound = baseline.steps[-1] / rival.steps[-1], ""
    elif ours[-1] > theirs[-1]:
        ratio = baseline.steps[-1] / _steps_to_reach(theirs[-1], rival.steps, ours)
        bound = AT_LEAST if ours[0] >= theirs[-1] else ""
    else:
        ratio = _steps_to_reach(ours[-1], baseline.steps, theirs) / rival.steps[-1]
        bound = AT_MOST if theirs[0] >= ours[-1] else ""
    if not 1 / LIMIT < ratio < LIMIT:
        ratio, bound = (LIMIT, AT_LEAST) if ratio > 1 else (1 / LIMIT, AT_MOST)
    return math.log(ratio), bound


def without_progress(rival: Budgets, baseline: Budgets, sign: int) -> Budgets | None:
    """Return the one whose score more steps do not improve, if that leaves a speed-up without meaning."""
    worse, better = sorted((rival, baseline), key=lambda runs: sign * runs.scores[-1].mean())
    low, high = sign * worse.scores.mean(1), sign * better.scores.mean(1)
    if high[-1] <= high[0]:
        return better
    is_behind_throughout = low.max() <= high[0]  # then the bound holds, whichever run of it is taken
    return worse if low[-1] < low[0] and not is_behind_throughout else None


def speedup_of(rival: Budgets, baseline: Budgets, sign: int, is_exact: bool) -> Speedup:
    def without(seed: int) -> float:
        ours, theirs = (Budgets(runs.steps, np.delete(runs.scores, seed, 1)) for runs in (rival, baseline))
        return _logarithm(ours, theirs, sign)[0]

    log, bound = _logarithm(rival, baseline, sign)
    seeds = 0 if is_exact else rival.scores.shape[1]
    return Speedup(log, np.array([without(seed) for seed in range(seeds)]), bound)


def geometric_mean(speedups: Sequence[Speedup]) -> Speedup:
    """Return the mean over workloads, which have the same seeds."""
    seeds = max(len(speedup.without_each_seed) for speedup in speedups)
    replicates = [
        speedup.without_each_seed if len(speedup.without_each_seed) else np.full(seeds, speedup.log)
        for speedup in speedups
    ]
    bounds = {speedup.bound for speedup in speedups} - {""}
    bound = EITHER if len(bounds) > 1 else "".join(bounds)
    return Speedup(float(np.mean([speedup.log for speedup in speedups])), np.mean(replicates, 0), bound)
