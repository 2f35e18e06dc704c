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


def _standard_error(sample: np.ndarray) -> float:
    return float(sample.std(ddof=1) / np.sqrt(len(sample)))


def estimate(sample: np.ndarray) -> Estimate:
    """The mean, with Student's 95% interval."""
    from scipy.special import stdtrit  # slow to load, and a sweep has no need of it

    mean = float(sample.mean())
    margin = float(stdtrit(len(sample) - 1, 1 - LEVEL / 2)) * _standard_error(sample)
    return Estimate(mean, mean - margin, mean + margin)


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
    against_leader = {
        a + b - leader: p for (a, b), p in zip(pairs, adjusted, strict=True) if leader in (a, b)
    }
    is_best = bool(pairs) and all(p < LEVEL for p in against_leader.values())
    judgements = []
    for index, sample in enumerate(scores):
        if index == leader:
            judgements.append(Judgement(estimate(sample), None, None, "best" if is_best else "inconclusive"))
        else:
            p = against_leader[index]
            verdict = "worse" if p < LEVEL else "inconclusive"
            judgements.append(Judgement(estimate(sample), estimate(sample - scores[leader]), p, verdict))
    return judgements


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
