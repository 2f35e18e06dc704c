"""The one record of a trial: what was planned, what came of it, and where its files are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optrun._schema.metrics import METRICS
from optrun._store.folder import RunFolder
from optrun._store.log import METRICS_LOG
from optrun._store.plan import PlannedCandidate, PlannedTrial
from optrun._store.summary import Status, Summary

_NEAR_CONSTANT = 0.02  # of its score. It allows for an evaluation that takes only part of a split


@dataclass(frozen=True, eq=False)
class Trial:
    folder: RunFolder
    number: int
    keys: dict[str, Any]  # the values that tell it from the other trials of its table

    @property
    def planned(self) -> PlannedTrial:
        return self.folder.plan.trials[self.number]

    @property
    def summary(self) -> Summary:
        return self.folder.summary(self.number)

    @property
    def status(self) -> Status:
        return self.summary.status

    @property
    def candidate(self) -> PlannedCandidate | None:
        comparison, place = self.folder.plan.comparison, self.planned.candidate
        return comparison.candidates[place] if comparison and place is not None else None

    @property
    def comparison_keys(self) -> dict[str, Any]:
        """The keys that tell a comparison's trials apart, though nobody swept them. Others have none."""
        planned = self.planned
        if not planned.phase:
            return {}
        return {"seed": planned.seed, "phase": planned.phase.value, "tuning": planned.tuning}

    @property
    def path(self) -> Path:
        return self.folder.trial_path(self.number)

    @property
    def log_path(self) -> Path:
        return self.path / METRICS_LOG

    @property
    def has_collapsed(self) -> bool:
        """Whether it completed, and is by every metric no better than a constant predictor."""
        constants, metrics = self.planned.constant_scores, self.summary.metrics
        if not (constants and constants.keys() <= metrics.keys()):
            return False
        return all(
            METRICS[name].sign * (metrics[name] - constant) <= _NEAR_CONSTANT * abs(constant)
            for name, constant in constants.items()
        )


def trials_in(folder: RunFolder) -> list[Trial]:
    return [Trial(folder, number, planned.swept) for number, planned in enumerate(folder.plan.trials)]
