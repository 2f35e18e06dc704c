"""Which trials `optrun plot DIR` draws, gathered into settings."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from optrun._analysis.keys import PHASE, SEED, STEPS, keys_in, without
from optrun._analysis.pooling import Setting, settings_of
from optrun._analysis.table import by_candidate, fresh_seeds, in_phase, table_of
from optrun._base.errors import InputError, listed, shorten
from optrun._base.text import show
from optrun._figures.names import key_named
from optrun._store.folder import RunFolder
from optrun._store.plan import Phase, title_of
from optrun._store.trial import Trial


class Selection:
    def __init__(self, folders: Sequence[RunFolder]) -> None:
        self.trials = list(map(_with_seed_and_phase, table_of(folders)))
        self.title = title_of(folders[0].plan.trials) if len(folders) == 1 else ""
        self.keys = keys_in(trial.keys for trial in self.trials)

    def keep(self, word: str, values: Sequence[Any]) -> None:
        """Keep just the trials that have one of these values for a key."""
        key = key_named(word, self.keys)
        having = [trial for trial in self.trials if key in trial.keys]
        for value in values:
            if not any(_is_same(value, trial.keys[key]) for trial in having):
                found = listed(show(trial.keys[key]) for trial in having)
                raise InputError(f"{key}={shorten(show(value))}: no trial has that. There are: {found}.")
        self.trials = [trial for trial in having if any(_is_same(value, trial.keys[key]) for value in values)]

    def settings(self, used: Collection[str]) -> list[Setting]:
        """Pool the seeds, also those of several folders, unless the figure `used` those keys."""
        return settings_of(
            self.trials if PHASE in used else _of_fitting_phases(self.trials, used), apart=used
        )


def _with_seed_and_phase(trial: Trial) -> Trial:
    if not trial.planned.phase:
        return trial
    return replace(trial, keys=trial.keys | {SEED: trial.seed, PHASE: trial.planned.phase.value})


def _is_same(typed: Any, value: Any) -> bool:
    return show(typed) == show(value) or (typed == value and not isinstance(value, bool))


def _of_fitting_phases(trials: Sequence[Trial], used: Collection[str]) -> list[Trial]:
    """Keep a comparison's tuning for a tuned key, its shorter runs for the steps, or its fresh seeds."""
    candidates = by_candidate(trials)
    shows_a_tuned_key = any(key in used for own in candidates for key in _tuned_keys(own[0]))
    kept = []
    for own in candidates:
        tuning, fresh = in_phase(own, Phase.TUNE), fresh_seeds(own)
        if tuning and (shows_a_tuned_key or not fresh):
            kept += tuning
        elif own[0].planned.phase:
            kept += _named_as_candidate(fresh or own, used if fresh else [*used, STEPS])
        else:
            kept += own
    return kept


def _tuned_keys(trial: Trial) -> list[str]:
    comparison, candidate = trial.folder.plan.comparison, trial.planned.candidate
    return list(comparison.candidates[candidate].ranges) if comparison and candidate is not None else []


def _named_as_candidate(fresh: Sequence[Trial], used: Collection[str]) -> list[Trial]:
    """Return a candidate's fresh seeds without the keys that were tuned for it."""
    shorter, finals = in_phase(fresh, Phase.BUDGET) if STEPS in used else [], in_phase(fresh, Phase.FINAL)
    if shorter:
        full = {STEPS: shorter[0].planned.shortened_from}
        finals = [replace(trial, keys=trial.keys | full) for trial in finals]
    hidden = [key for key in _tuned_keys(fresh[0]) if key not in used]
    return [replace(trial, keys=without(trial.keys, *hidden)) for trial in (*shorter, *finals)]
