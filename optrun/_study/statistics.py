"""Intervals and tests on scores that are paired by seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Judgement:
    score: Estimate
    difference: Estimate | None  # from the leader
    p_value: float | None  # of that difference, after Holm's correction
    verdict: str
    is_exact: bool = False  # seeds change nothing, so there is no interval and no test
    beats_the_worse: bool = True  # whether it is clearly ahead of every candidate that is `worse`


def _standard_error(sample: np.ndarray) -> float:
    return float(sample.std(ddof=1) / np.sqrt(len(sample)))


def _around(mean: float, standard_error: float, seeds: int) -> Estimate:
    from scipy.special import stdtrit  # slow to load, and a sweep has no need of it

    margin = float(stdtrit(seeds - 1, 1 - LEVEL / 2)) * standard_error
    return Estimate(mean, mean - margin, mean + margin)


def estimate(sample: np.ndarray) -> Estimate:
    """The mean, with Student's 95% interval."""
    return _around(float(sample.mean()), _standard_error(sample), len(sample))


def jackknife(value: float, without_each_seed: np.ndarray) -> Estimate:
    """Student's 95% interval for any statistic. A bootstrap's is too narrow with few seeds."""
    if not (seeds := len(without_each_seed)):
        return Estimate(value, value, value)
    return _around(value, float(np.sqrt((seeds - 1) * without_each_seed.var())), seeds)


def _paired_p_value(differences: np.ndarray) -> float:
    from scipy.special import stdtr

    error = _standard_error(differences)
    if error == 0:
        return float(differences.mean() == 0)
    return float(2 * stdtr(len(differences) - 1, -abs(differences.mean()) / error))


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def judge(scores: np.ndarray, sign: int) -> list[Judgement]:
    """`scores` is [candidates, seeds], and `sign` is 1 if higher is better.

    The data picks the leader, so the correction covers all pairs and not only the leader's.
    """
    leader, pairs = int((sign * scores.mean(1)).argmax()), list(combinations(range(len(scores)), 2))
    adjusted = holm([_paired_p_value(scores[a] - scores[b]) for a, b in pairs])
    p_of = dict(zip(map(frozenset, pairs), adjusted, strict=True))
    worse = [index for index in range(len(scores)) if p_of.get(frozenset((index, leader)), 1) < LEVEL]
    means, judgements = sign * scores.mean(1), []
    for index, sample in enumerate(scores):
        if index == leader:
            verdict = "best" if worse and len(worse) == len(scores) - 1 else "inconclusive"
            judgements.append(Judgement(estimate(sample), None, None, verdict))
            continue
        judgements.append(
            Judgement(
                estimate(sample),
                difference=estimate(sample - scores[leader]),
                p_value=p_of[frozenset((index, leader))],
                verdict="worse" if index in worse else "inconclusive",
                beats_the_worse=all(
                    means[index] > means[other] and p_of[frozenset((index, other))] < LEVEL for other in worse
                ),
            )
        )
    return judgements


def against(baseline: np.ndarray, others: np.ndarray, is_exact: bool) -> list[tuple[Estimate, float | None]]:
    """Each one's difference from the baseline, and its p after Holm's correction over these tests."""
    differences = others - baseline
    if is_exact:
        return [(Estimate(gap, gap, gap), None) for gap in differences[:, 0].tolist()]
    return list(zip(map(estimate, differences), holm(list(map(_paired_p_value, differences))), strict=True))


def rank(scores: np.ndarray, sign: int) -> list[Judgement]:
    """In place of `judge`, for one score of each candidate that no seed changes."""
    leader = int((sign * scores).argmax())
    is_tied = scores == scores[leader]
    leaders_verdict = "best" if len(scores) > 1 and is_tied.sum() == 1 else "inconclusive"
    judgements = []
    for index, score in enumerate(scores.tolist()):
        gap = score - float(scores[leader])
        difference = None if index == leader else Estimate(gap, gap, gap)
        verdict = leaders_verdict if is_tied[index] else "worse"
        judgements.append(Judgement(Estimate(score, score, score), difference, None, verdict, is_exact=True))
    return judgements
