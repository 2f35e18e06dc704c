"""How many times fewer gradients than the baseline a candidate needs for the same score."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from optrun._analysis.statistics import Estimate

LIMIT = 4.0  # the shortest run has a quarter of the steps, so nothing beyond this is seen
AT_LEAST, AT_MOST, EITHER = "≥", "≤", "≈"


class Budgets(NamedTuple):
    """Complete runs of one candidate."""

    steps: Sequence[int]  # rising
    scores: np.ndarray  # [budgets, seeds]
    gradients_per_step: int = 1

    @property
    def gradients(self) -> list[int]:
        return [steps * self.gradients_per_step for steps in self.steps]


@dataclass(frozen=True)
class Speedup:
    """Logarithms. An end of the interval is infinite where no run was short enough to find it."""

    log: float = 0.0
    low: float = 0.0
    high: float = 0.0
    bound: str = ""  # AT_LEAST, AT_MOST, or EITHER where it may lie on both sides

    @property
    def estimate(self) -> Estimate:
        mean, low, high = (math.exp(_within_limits(log)) for log in (self.log, self.low, self.high))
        return Estimate(mean, low, high)


def _within_limits(log: float) -> float:
    return min(math.log(LIMIT), max(-math.log(LIMIT), log))


def leads_of(rival: Budgets, baseline: Budgets, sign: int) -> tuple[np.ndarray, np.ndarray]:
    """Pair each run of one with the full run of the other.

    Return the logarithms of the baseline's gradients over the rival's, rising, and the rival's leads as
    [pairs, seeds]. The full runs are the middle pair.
    """
    ratios, leads = [], []
    for gradients, scores in zip(baseline.gradients[:-1], baseline.scores[:-1], strict=True):
        ratios.append(gradients / rival.gradients[-1])
        leads.append(rival.scores[-1] - scores)
    for gradients, scores in zip(rival.gradients[::-1], rival.scores[::-1], strict=True):
        ratios.append(baseline.gradients[-1] / gradients)
        leads.append(scores - baseline.scores[-1])
    return np.log(ratios), sign * np.array(leads)


def crossing(logs: np.ndarray, leads: Sequence[float]) -> tuple[float, str]:
    """Return the logarithm at which the rival's lead is used up, and the kind of bound that it is."""
    middle, last = len(leads) // 2, len(leads) - 1
    if leads[middle] == 0:
        return float(logs[middle]), ""
    # Find the shortest run of the better one that still reaches the other's final score.
    if leads[middle] > 0:
        reaching = max(place for place, lead in enumerate(leads) if lead >= 0)
        shorter, bound = reaching + 1, AT_LEAST
    else:
        reaching = min(place for place, lead in enumerate(leads) if lead <= 0)
        shorter, bound = reaching - 1, AT_MOST
    if not 0 <= shorter <= last:
        return _within_limits(logs[reaching]), bound
    share = leads[reaching] / (leads[reaching] - leads[shorter])
    log = float(logs[reaching] + share * (logs[shorter] - logs[reaching]))
    if abs(log) >= math.log(LIMIT):
        return _within_limits(log), AT_LEAST if log > 0 else AT_MOST
    return log, ""


def speedup_of(
    rival: Budgets, baseline: Budgets, sign: int, measure: Callable[[np.ndarray], Estimate]
) -> Speedup:
    """Return the speed-up. Its interval holds the ratios of steps at which `measure` finds no clear lead.

    At equal steps that is the test of the verdict itself, so the two cannot disagree.
    """
    logs, samples = leads_of(rival, baseline, sign)
    leads = list(map(measure, samples))
    log, bound = crossing(logs, [lead.mean for lead in leads])
    limit = math.log(LIMIT)
    if (bound == AT_LEAST and logs[-1] < -limit) or (bound == AT_MOST and logs[0] > limit):
        return Speedup(log, -math.inf, math.inf, EITHER)  # the runs differ too much in length to tell
    if leads[0].is_exact:
        return Speedup(log, log, log, bound)
    low, bound_of_low = crossing(logs, [lead.low for lead in leads])
    high, bound_of_high = crossing(logs, [lead.high for lead in leads])
    low = -math.inf if bound_of_low == AT_MOST else low
    high = math.inf if bound_of_high == AT_LEAST else high
    return Speedup(log, low, high, bound)


def without_progress(rival: Budgets, baseline: Budgets, sign: int) -> Budgets | None:
    """Return the one whose score more steps do not improve, if that leaves a speed-up without meaning."""
    worse, better = sorted((rival, baseline), key=lambda runs: sign * runs.scores[-1].mean())
    low, high = sign * worse.scores.mean(1), sign * better.scores.mean(1)
    if high[-1] <= high[0]:
        return better
    is_behind_throughout = low.max() <= high[0]  # then the bound holds, whichever run of it is taken
    return worse if low[-1] < low[0] and not is_behind_throughout else None


def geometric_mean(speedups: Sequence[Speedup]) -> Speedup:
    """Return the mean over workloads. Their errors are independent, so the margins add in squares."""
    log, count = statistics.fmean(speedup.log for speedup in speedups), len(speedups)
    below = math.hypot(*(speedup.log - speedup.low for speedup in speedups)) / count
    above = math.hypot(*(speedup.high - speedup.log for speedup in speedups)) / count
    bounds = {speedup.bound for speedup in speedups} - {""}
    return Speedup(log, log - below, log + above, EITHER if len(bounds) > 1 else "".join(bounds))
