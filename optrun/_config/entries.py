"""What `settings` needs to know of a tuned candidate, and reading that from a comparison's folder."""

from dataclasses import dataclass, field
from typing import Any

from optrun._analysis.candidates import Candidate, candidates_of
from optrun._analysis.keys import describe, only
from optrun._schema.interval import Interval
from optrun._schema.presets import is_import_path
from optrun._store.folder import RunFolder
from optrun._store.trial import trials_in


@dataclass
class Entry:
    keys: dict[str, Any]  # the swept values that name it
    names: dict[str, str]  # its choice in each group
    ranges: dict[str, Interval]  # in which it was searched
    choices: list[dict[str, Any]]  # the values of each tuning
    best_tuning: int
    model_under_mup: dict[str, Any] = field(default_factory=dict)  # its model's options, if it had muP
    fault: str | None = None  # why it has no setting


def entries_in(folder: RunFolder) -> list[Entry]:
    """Return an entry for each candidate of a comparison that has begun."""
    assert folder.plan.comparison
    candidates = candidates_of(folder.plan.comparison, trials_in(folder))
    return [entry_of(candidate) for candidate in candidates if candidate.names]


def entry_of(candidate: Candidate) -> Entry:
    planned = candidate.planned
    choices = [only(choice.planned.swept, planned.ranges) for choice in candidate.choices]
    entry = Entry(candidate.keys, candidate.names, planned.ranges, choices, planned.best_tuning)
    if not candidate.setting:
        advice = "If it was stopped, finish it with optrun resume."
        entry.fault = f"it has chosen no setting for {describe(candidate.keys)}. {advice}"
        return entry
    if candidate.scores and candidate.diverged_in_finals == len(candidate.scores):
        entry.fault = f"{describe(candidate.keys)} diverged on every seed, so it has no setting."
    model = candidate.setting.planned.config["model"]
    if model.get("base_width") and not is_import_path(model["_target_"]):
        entry.model_under_mup = model
    return entry
