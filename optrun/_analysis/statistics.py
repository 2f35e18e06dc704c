"""Intervals and tests on scores that are paired by seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations

import numpy as np

LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        return self.high - self.mean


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
    is_exact: bool = False  # seeds change nothing, so there is no interval and no test
    beats_the_worse: bool = True  # whether it is clearly ahead of every candidate that is `worse`


def exactly(value: float) -> Estimate:
    return Estimate(value, value, value)


def _standard_error(sample: np.ndarray) -> float:
    return float(sample.std(ddof=1) / np.sqrt(len(sample)))


def _around(mean: float, standard_error: float, seeds: int) -> Estimate:
    from scipy.special import stdtrit  # slow to load, and a single run has no need of it

    margin = float(stdtrit(seeds - 1, 1 - LEVEL / 2)) * standard_error
    return Estimate(mean, mean - margin, mean + margin)


def estimate(sample: np.ndarray) -> Estimate:
    """Return the mean, with Student's 95% interval. One value has no interval."""
    if len(sample) == 1:
        return exactly(float(sample[0]))
    return _around(float(sample.mean()), _standard_error(sample), len(sample))


def jackknife(value: float, without_each_seed: np.ndarray) -> Estimate:
    """Return Student's 95% interval for any statistic. A bootstrap's is too narrow with few seeds."""
    if not (seeds := len(without_each_seed)):
        return exactly(value)
    return _around(value, float(np.sqrt((seeds - 1) * without_each_seed.var())), seeds)


def _paired_p_value(differences: np.ndarray) -> float:
    from scipy.special import stdtr

    error = _standard_error(differences)
    if error == 0:
        return float(differences.mean() == 0)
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
    """
    gains, count = sign * scores.mean(1), len(scores)
    leader, pairs = int(gains.argmax()), list(combinations(range(count), 2))
    p_values = np.ones((count, count))
    adjusted = holm([_paired_p_value(scores[first] - scores[second]) for first, second in pairs])
    for (first, second), p_value in zip(pairs, adjusted, strict=True):
        p_values[first, second] = p_values[second, first] = p_value
    beats = (p_values < LEVEL) & (gains[:, None] > gains)  # [winner, loser]
    if is_lost is not None:
        beats |= ~is_lost[:, None] & is_lost & (gains[:, None] > gains)
    is_worse = beats[leader]
    return [
        Judgement(
            score=estimate(scores[index]),
            difference=None if index == leader else estimate(scores[index] - scores[leader]),
            p_value=None if index == leader else float(p_values[index, leader]),
            verdict=_verdict(index, is_worse),
            beats_the_worse=bool(beats[index, is_worse].all()),
        )
        for index in range(count)
    ]


def judge_exact(scores: np.ndarray, sign: int) -> list[Judgement]:
    """Rank candidates by one score each, which no seed changes."""
    leader = int((sign * scores).argmax())
    return [
        Judgement(
            score=exactly(score),
            difference=None if index == leader else exactly(score - float(scores[leader])),
            p_value=None,
            verdict=_verdict(index, is_worse=scores != scores[leader]),
            is_exact=True,
        )
        for index, score in enumerate(scores.tolist())
    ]


def _verdict(index: int, is_worse: np.ndarray) -> Verdict:
    if is_worse[index]:
        return Verdict.WORSE
    beats_every_rival = is_worse.sum() == len(is_worse) - 1 and is_worse.any()
    return Verdict.BEST if beats_every_rival else Verdict.INCONCLUSIVE


def against(baseline: np.ndarray, others: np.ndarray, is_exact: bool) -> list[tuple[Estimate, float | None]]:
    """Return each one's difference from the baseline, and its p after Holm's correction over these tests."""
    differences = others - baseline
    if is_exact:
        return [(exactly(gap), None) for gap in differences[:, 0].tolist()]
    return list(zip(map(estimate, differences), holm(list(map(_paired_p_value, differences))), strict=True))
