"""Intervals and tests on scores that are paired by seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

LEVEL = 0.05


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float
    is_exact: bool = False  # seeds change nothing, so there is no interval and no test

    @property
    def margin(self) -> float | None:
        return None if self.is_exact else self.high - self.mean


class Verdict(StrEnum):
    BEST = "best"
    WORSE = "worse"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Judgement:
    score: Estimate
    difference: Estimate | None  # from the leader
    p_value: float | None  # of that difference, after Holm's correction
    verdict: Verdict
    beats_the_worse: bool  # whether it is clearly ahead of every candidate that is `worse`


def _standard_error(sample: np.ndarray) -> float:
    return float(sample.std(ddof=1) / np.sqrt(len(sample))) if len(sample) > 1 else 0.0


def _around(mean: float, standard_error: float, seeds: int) -> Estimate:
    if seeds < 2:
        return Estimate(mean, mean, mean, is_exact=True)
    from scipy.special import stdtrit  # slow to load, and a single run has no need of it

    margin = float(stdtrit(seeds - 1, 1 - LEVEL / 2)) * standard_error
    return Estimate(mean, mean - margin, mean + margin)


def estimate(sample: np.ndarray) -> Estimate:
    """Return the mean, with Student's 95% interval. One value has no interval."""
    return _around(float(sample.mean()), _standard_error(sample), len(sample))


def jackknife(value: float, without_each_seed: np.ndarray) -> Estimate:
    """Return Student's 95% interval for any statistic. A bootstrap's is too narrow with few seeds."""
    seeds = len(without_each_seed)
    variance = (seeds - 1) * without_each_seed.var() if seeds else 0.0
    return _around(value, float(np.sqrt(variance)), seeds)


def _paired_p_value(differences: np.ndarray) -> float:
    error = _standard_error(differences)
    if error == 0:
        return float(differences.mean() == 0)
    from scipy.special import stdtr

    return float(2 * stdtr(len(differences) - 1, -abs(differences.mean()) / error))


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values after Holm's correction for testing them all."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def judge(scores: np.ndarray, sign: int, is_lost: np.ndarray | None = None) -> list[Judgement]:
    """Test each candidate against the leader. `scores` is [candidates, seeds]; `sign` is 1 if higher wins.

    The data picks the leader, so the correction covers all pairs and not only the leader's.
    A candidate that `is_lost` learnt nothing on any seed, so no test is needed to put it behind one that did.
    One score each is taken as exact: any difference counts, and has no p-value.
    """
    is_exact = scores.shape[1] == 1
    gains, count = sign * scores.mean(1), len(scores)
    leader = int(gains.argmax())
    firsts, seconds = np.triu_indices(count, 1)  # of every pair
    adjusted = holm(list(map(_paired_p_value, scores[firsts] - scores[seconds])))
    p_values = np.ones((count, count))
    p_values[firsts, seconds] = p_values[seconds, firsts] = adjusted
    is_clear = p_values < LEVEL
    if is_lost is not None:
        is_clear |= ~is_lost[:, None] & is_lost
    beats = is_clear & (gains[:, None] > gains)  # [winner, loser]
    is_worse = beats[leader]
    return [
        Judgement(
            score=estimate(scores[index]),
            difference=None if index == leader else estimate(scores[index] - scores[leader]),
            p_value=None if index == leader or is_exact else float(p_values[index, leader]),
            verdict=_verdict(index, is_worse),
            beats_the_worse=bool(beats[index, is_worse].all()),
        )
        for index in range(count)
    ]


def _verdict(index: int, is_worse: np.ndarray) -> Verdict:
    if is_worse[index]:
        return Verdict.WORSE
    beats_every_rival = is_worse.sum() == len(is_worse) - 1 and is_worse.any()
    return Verdict.BEST if beats_every_rival else Verdict.INCONCLUSIVE


def against_the_first(scores: np.ndarray) -> list[tuple[Estimate, float | None]]:
    """Return each later row's difference from the first, and its p after Holm's correction over these."""
    differences = scores[1:] - scores[0]
    tests = zip(map(estimate, differences), holm(list(map(_paired_p_value, differences))), strict=True)
    return [(gap, None if gap.is_exact else p_value) for gap, p_value in tests]
