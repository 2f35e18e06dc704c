"""Takes the seeds of equal settings together, within a folder and across folders."""

import statistics
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from optrun._analysis.keys import FOLDER, PHASE, SEED, TUNING, Keys, grouped, text_of, without
from optrun._analysis.statistics import estimate
from optrun._base.text import command_of
from optrun._schema.metrics import Metric
from optrun._store.folder import RunFolder
from optrun._store.plan import Phase, PlannedTrial
from optrun._store.summary import Status
from optrun._store.trial import Trial
from optrun._user_code import inputs


@dataclass(frozen=True, eq=False)
class Setting:
    """Trials that differ only in their seed."""

    keys: dict[str, Any]  # which name it
    trials: list[Trial]  # one for each seed, lowest first
    repeats: list[Trial]  # other trials of those seeds, which do not count

    @property
    def planned(self) -> PlannedTrial:
        return self.trials[0].planned

    @property
    def command(self) -> str:
        """The command that repeats its first seed."""
        return command_of([*self.trials[0].folder.plan.repeat_with, *self.planned.overrides])

    @property
    def collapsed(self) -> int:
        return sum(trial.has_collapsed for trial in self.trials)

    def with_keys(self, more: Keys) -> "Setting":
        return replace(self, keys={**self.keys, **more})

    def with_folder(self) -> "Setting":
        return self.with_keys({FOLDER: str(self.trials[0].folder.path)})

    def count(self, status: Status) -> int:
        return sum(trial.status is status for trial in self.trials)

    def values(self, metric: Metric) -> list[float]:
        """Return the final values of the seeds that have one."""
        all_metrics = (trial.summary.metrics for trial in self.trials)
        return [metrics[metric.name] for metrics in all_metrics if metric.name in metrics]

    def mean(self, metric: Metric) -> float | None:
        return statistics.fmean(values) if (values := self.values(metric)) else None

    def margin(self, metric: Metric) -> float | None:
        return estimate(np.array(values)).margin if (values := self.values(metric)) else None

    @property
    def timed_trials(self) -> list[Trial]:
        """The seeds that show its pace. One that diverged was timed beyond its last step."""
        timed = [trial for trial in self.trials if trial.summary.seconds]
        return [trial for trial in timed if trial.status is Status.COMPLETED] or timed

    @property
    def step_seconds(self) -> float | None:
        paces = [(trial.summary.seconds or 0) / trial.summary.steps for trial in self.timed_trials]
        return statistics.median(paces) if paces else None


def joined(settings: Sequence[Setting], keys: Keys) -> Setting:
    """Return the seeds of all these as those of one. That is how a candidate's tunings are shown together."""
    trials = [trial for setting in settings for trial in setting.trials]
    return Setting(dict(keys), trials, [trial for setting in settings for trial in setting.repeats])


def are_timed_alike(settings: Iterable[Setting]) -> bool:
    """Return whether their times compare. A share of a stack's time shrinks with the width of the stack."""
    counts = {trial.summary.timed_among for setting in settings for trial in setting.timed_trials}
    return len(counts) <= 1 and None not in counts


def grouped_by(settings: Iterable[Setting], keys: Sequence[str]) -> list[list[Setting]]:
    """Return the settings that agree in these keys, in order of appearance."""
    return grouped(settings, lambda setting: text_of(setting.keys, keys))


def settings_of(trials: Sequence[Trial], apart: Collection[str] = ()) -> list[Setting]:
    """Return the settings in order of appearance. Trials that differ in a key of `apart` are not pooled."""
    identities = _identities(trials)
    unnamed = [key for key in (SEED, PHASE, TUNING, FOLDER) if key not in apart]
    groups = grouped(trials, lambda trial: (identities[trial], text_of(trial.keys, apart)))
    settings = [_pooled(group, unnamed) for group in groups]
    # Settings share a name if the data or the code was edited between runs.
    for namesakes in grouped(settings, lambda setting: (*setting.keys, text_of(setting.keys, setting.keys))):
        if len({setting.trials[0].folder for setting in namesakes}) > 1:
            return [setting.with_folder() for setting in settings]
    return settings


def _pooled(trials: Sequence[Trial], unnamed: Sequence[str]) -> Setting:
    """Count each seed once, by the trial that came furthest, whatever the order of the folders."""

    def order(trial: Trial) -> tuple[Any, ...]:
        summary = trial.summary
        progress = (summary.status.has_result, summary.steps, bool(summary.probe_bytes))
        return trial.planned.seed, [-value for value in progress], str(trial.folder.path), trial.number

    by_seed = grouped(sorted(trials, key=order), lambda trial: trial.planned.seed)
    counting = [same_seed[0] for same_seed in by_seed]
    repeats = [trial for same_seed in by_seed for trial in same_seed[1:]]
    return Setting(without(counting[0].keys, *unnamed), counting, repeats)


def _identities(trials: Sequence[Trial]) -> dict[Trial, Hashable]:
    """Return, for each trial, something that is equal where trials are seeds of one setting."""

    def swept_beside_seed(trial: Trial) -> Hashable:
        planned = trial.planned
        return (
            trial.folder,
            planned.phase,
            planned.candidate,
            planned.tuning,
            repr(without(planned.swept, SEED)),
        )

    code_of = cache(_code_of)
    codes = {trial: code_of(trial.folder, tuple(trial.planned.user_code)) for trial in trials}
    # Runs record different files, so only one that two of them found to differ tells their code apart.
    versions = Counter(name for name, _ in frozenset().union(*set(codes.values())))
    identities: dict[Trial, Hashable] = {}
    for seeds in grouped(trials, swept_beside_seed):
        planned = seeds[0].planned
        identity = (
            frozenset(trial.planned.setting_key() for trial in seeds),  # several with data.seed=${seed}
            frozenset((name, state) for name, state in codes[seeds[0]] if versions[name] > 1),
            frozenset(planned.names.items()),  # two presets keep their rows, even if their values agree
            planned.phase is Phase.TUNE,  # a tuning trial was chosen for its luck, so it is no fresh seed
        )
        identities |= dict.fromkeys(seeds, identity)
    return identities


def _code_of(folder: RunFolder, import_paths: tuple[str, ...]) -> frozenset[tuple[str, str]]:
    """Return the name and the checksum of the user's source files, and of the files that this code read."""
    if not import_paths:
        return frozenset()
    found = set(folder.plan.code_fingerprints.items())
    for states in inputs.needed_by(folder.plan.inputs, import_paths).values():
        for key, state in states.items():
            if inputs.split_key(key)[0] in (inputs.Kind.FILE, inputs.Kind.OPTION, inputs.Kind.VARIABLE):
                found.add((key, state))
    return frozenset(found)
