"""The table of trials. Every table, figure and frame starts from it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from optrun._analysis.keys import FOLDER, grouped, keys_in, only
from optrun._base.text import show
from optrun._schema.presets import BUNDLES, GROUPS
from optrun._store.folder import RunFolder
from optrun._store.plan import Phase, PlannedTrial
from optrun._store.trial import Trial, trials_in


def table_of(folders: Sequence[RunFolder]) -> list[Trial]:
    """Return all their trials. Several folders add the key `folder`, and the keys typed differently."""
    if len(folders) == 1:
        return trials_in(folders[0])
    swept = [keys_in(trial.swept for trial in folder.plan.trials) for folder in folders]
    differing = [key for keys in swept for key in keys]
    differing += _typed_differently([folder.plan.trials[0] for folder in folders])
    table = []
    for folder, swept_here in zip(folders, swept, strict=True):
        added = [key for key in differing if key not in swept_here]
        for trial in trials_in(folder):
            keys = {FOLDER: str(folder.path), **trial.keys, **only(values_of(trial.planned), added)}
            table.append(replace(trial, keys=keys))
    return table


def _typed_differently(trials: Sequence[PlannedTrial]) -> list[str]:
    typed = dict.fromkeys(word.lstrip("+~").partition("=")[0] for trial in trials for word in trial.overrides)
    all_values = list(map(values_of, trials))
    return [key for key in typed if len({show(values.get(key)) for values in all_values}) > 1]


def values_of(trial: PlannedTrial) -> dict[str, Any]:
    """Return a trial's values by key, as the user would type them."""
    typed = dict(word.lstrip("+").split("=", 1) for word in trial.overrides if "=" in word)
    return only(typed, BUNDLES) | trial.values() | only(trial.names, GROUPS) | trial.swept


def in_phase(trials: Iterable[Trial], phase: Phase) -> list[Trial]:
    return [trial for trial in trials if trial.planned.phase is phase]


def by_candidate(trials: Iterable[Trial]) -> list[list[Trial]]:
    """Return the trials of each candidate. Those of a run or a sweep stay together."""
    return grouped(trials, lambda trial: (trial.folder, trial.planned.candidate))


def fresh_seeds_in(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials of one candidate that followed from its choices.

    A tuning trial that is tried again may become the best. The seeds of the earlier choice no longer count.
    """
    candidate = trials[0].candidate if trials else None
    if not candidate or candidate.first_fresh is None:
        return []
    return [trial for trial in trials if trial.number >= candidate.first_fresh]
