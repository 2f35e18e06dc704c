"""Tries the user's code before training, to find out which ways of running it give its own results."""

import warnings
from collections.abc import Sequence

from optrun._data.dataset import Dataset
from optrun._engine.protocol import Findings
from optrun._engine.rehearsal.problem import rehearse_problem
from optrun._engine.rehearsal.rule import rehearse_rule
from optrun._spec.spec import TrialSpec


def rehearse(specs: Sequence[TrialSpec], data: Dataset, would_stack: bool, would_flatten: bool) -> Findings:
    """Rehearse the user's rule and problem, for trials that differ only in numbers, schedule and seed."""
    findings = Findings()
    with warnings.catch_warnings(action="ignore"):
        if specs[0].optimizer.user_code:
            findings = rehearse_rule(specs, would_stack, would_flatten)
        if specs[0].problem.user_code and would_stack and findings.is_stackable:
            findings = rehearse_problem(specs, data)
    return findings
