"""Verdicts on scores that a test makes up."""

from types import SimpleNamespace

import numpy as np

from optrun._analysis.candidates import Candidate
from optrun._analysis.speedup import Budgets
from optrun._analysis.verdict import Group, judge_group
from optrun._schema.metrics import TEST_LOSS, VAL_LOSS

STEPS = (200, 400, 800)
DIVERGED_SCORE = 1e6


def judged(losses, tunings=1, names=None, baseline=None):
    """Return the group with these losses: [candidates, seeds], or [candidates, budgets, seeds]."""
    candidates = []
    for index, own in enumerate(np.array(losses, float)):
        planned = SimpleNamespace(
            is_baseline=index == baseline, tunings=tunings, ranges={}, gradients_per_step=1
        )
        keys = {"optimizer": names[index] if names else f"c{index}"}
        candidate = Candidate(index, keys, planned, {}, [], [], DIVERGED_SCORE)
        candidate.scores = np.atleast_2d(own)[-1].tolist()
        candidate.budgets = Budgets(STEPS, own) if own.ndim == 2 else None
        candidates.append(candidate)
    group = Group({}, VAL_LOSS, TEST_LOSS, len(candidates[0].scores), candidates)
    judge_group(group)
    return group
