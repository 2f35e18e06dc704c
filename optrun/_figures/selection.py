"""Selects what `optrun plot DIR` draws: the trials that were asked for, and the best of their settings."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

from optrun._analysis.keys import (
    FOLDER,
    PHASE,
    STEPS,
    describe,
    grouped,
    keys_in,
    only,
    short_key,
    varying,
    without,
)
from optrun._analysis.pooling import Setting, grouped_by, joined, settings_of
from optrun._analysis.ranking import ranked
from optrun._analysis.table import by_candidate, fresh_seeds_in, in_phase, table_of
from optrun._base import limits
from optrun._base.errors import InputError, listed, shorten, suggest
from optrun._base.text import show
from optrun._figures.channels import MOST_ZIPPED, OVER_TRAINING, Channels
from optrun._figures.labels import SCALE, keys_label
from optrun._figures.style import evenly_spaced
from optrun._schema.metrics import Metric
from optrun._store.folder import RunFolder
from optrun._store.plan import Phase, title_of
from optrun._store.trial import Trial

_MOST_NAMED = 4  # best values that a note spells out


def choices_for(word: str, names: Sequence[str]) -> str:
    """Return a sentence that lists the names, after the nearest if one is near."""
    hint = suggest(word, names)
    return f"{hint} There are: {listed(names)}." if hint.endswith("?") else f"There are: {listed(names)}."


class SelectedTrials:
    def __init__(self, folders: Sequence[RunFolder]) -> None:
        self.folders = list(folders)
        # Sorted, so that no choice of a key or of a best setting depends on the order of the folders.
        table = table_of(sorted(folders, key=lambda folder: folder.path))
        self.trials = [replace(trial, keys=trial.keys | trial.comparison_keys) for trial in table]
        self.title = title_of(folders[0].plan.trials) if len(folders) == 1 else ""
        self.keys = keys_in(trial.keys for trial in self.trials)
        comparisons = [folder.plan.comparison for folder in folders if folder.plan.comparison]
        naming = keys_in(candidate.keys for comparison in comparisons for candidate in comparison.candidates)
        # The keys that tell candidates apart, and those of them whose values each get a verdict.
        self.candidate_keys = [*(key for key in self.keys if key in naming), FOLDER] if comparisons else []
        group_keys = {key for comparison in comparisons for key in comparison.group_keys}
        self.verdict_keys = [key for key in self.keys if key in group_keys]

    def key_named(self, word: str, option: str = "", others: Sequence[str] = ()) -> str:
        """Return the swept key that a word names, with or without its group, or the word if in `others`."""
        for key in self.keys:
            if word in (key, short_key(key, self.keys)):
                return key
        if word in others:
            return word
        advice = choices_for(word, [*others, *self.keys]) if others or self.keys else "Nothing was."
        raise InputError(f"{option}{shorten(word)}: that key was not swept. {advice}")

    def keep(self, word: str, values: Sequence[Any]) -> None:
        """Keep just the trials that have one of these values for a key."""
        key = self.key_named(word)
        having = [trial for trial in self.trials if key in trial.keys]
        for value in values:
            if not any(_is_same(value, trial.keys[key]) for trial in having):
                found = listed(show(trial.keys[key]) for trial in having)
                raise InputError(f"{key}={shorten(value)}: no trial has that. There are: {found}.")
        self.trials = [trial for trial in having if any(_is_same(value, trial.keys[key]) for value in values)]

    def settings(self, used: Collection[str]) -> list[Setting]:
        """Pool the seeds, also those of several folders, unless the figure `used` those keys."""
        settings = settings_of(self.trials if PHASE in used else self._of_fitting_phases(used), apart=used)
        settings = [joined(same, same[0].keys) for same in grouped(settings, _across_tunings)]
        if self.candidate_keys and len(self.folders) > 1:  # or a namesake could take a candidate's place
            return [setting.with_folder() for setting in settings]
        return settings

    def in_typed_order(self, settings: Sequence[Setting]) -> list[Setting]:
        def first_folder(setting: Setting) -> int:
            return min(self.folders.index(trial.folder) for trial in (*setting.trials, *setting.repeats))

        return sorted(settings, key=first_folder)

    def _of_fitting_phases(self, used: Collection[str]) -> list[Trial]:
        """Keep a comparison's tuning for a tuned key, its shorter runs for the steps, or its fresh seeds."""
        tuned_keys = {key for trial in self.trials if trial.candidate for key in trial.candidate.ranges}
        shows_shorter_runs = STEPS in used and STEPS not in self.candidate_keys
        kept = []
        for trials in by_candidate(self.trials):
            tuning, fresh = in_phase(trials, Phase.TUNE), fresh_seeds_in(trials)
            if tuning and (tuned_keys.intersection(used) or not fresh):
                kept += tuning
            else:
                kept += _named_as_candidate(fresh, used, shows_shorter_runs) or trials
        return kept


def _across_tunings(setting: Setting) -> Hashable:
    """Return something that is equal for the choices of a candidate's tunings, unless their keys differ."""
    first = setting.trials[0]
    if first.planned.phase not in (Phase.FINAL, Phase.BUDGET):
        return setting
    return first.folder, first.planned.candidate, first.planned.phase, repr(setting.keys)


def _is_same(typed: Any, value: Any) -> bool:
    return show(typed) == show(value) or (typed == value and not isinstance(value, bool))


def _named_as_candidate(fresh: Sequence[Trial], used: Collection[str], with_shorter: bool) -> list[Trial]:
    """Return a candidate's fresh seeds without the keys that were tuned for it."""
    finals = in_phase(fresh, Phase.FINAL)
    shorter = in_phase(fresh, Phase.BUDGET) if with_shorter or not finals else []
    if shorter:
        full = {STEPS: shorter[0].planned.shortened_from}
        finals = [replace(trial, keys=trial.keys | full) for trial in finals]
    candidate = fresh[0].candidate if fresh else None
    hidden = [key for key in candidate.ranges if key not in used] if candidate else []
    return [replace(trial, keys=without(trial.keys, *hidden)) for trial in (*shorter, *finals)]


def settings_to_draw(
    settings: Sequence[Setting], channels: Channels, ranking: Metric
) -> tuple[list[Setting], list[str], list[str]]:
    """Return the settings to draw, the notes on that choice, and the keys that are equal along a line."""
    best, notes = _at_their_best(settings, channels, ranking)
    if channels.x in OVER_TRAINING:
        if len(best) > limits.PLOT_CURVES:
            notes.append(f"These are {limits.PLOT_CURVES} of {len(best):,} settings.")
        return evenly_spaced(best, limits.PLOT_CURVES), notes, []
    all_keys = [setting.keys for setting in settings if channels.x in setting.keys]
    joined_by, moving = channels.joining_keys(all_keys), channels.moving_with_x(all_keys)
    is_tuning = any(setting.planned.phase is Phase.TUNE for setting in settings)
    if moving and (is_tuning or len(varying(all_keys).get(channels.x, ())) > MOST_ZIPPED):
        joined_by += [*moving, channels.x]  # they were sampled, so every point is drawn, and no line
    elif notes:
        return best, notes, joined_by
    return list(settings), [f"The points also differ in {_in_short(moving)}."] if moving else [], joined_by


def _at_their_best(
    settings: Sequence[Setting], channels: Channels, ranking: Metric
) -> tuple[list[Setting], list[str]]:
    """Take the keys that no channel shows at their best, on each scale. Return a note on that, if any."""
    groups = grouped_by(settings, [*channels.keys, SCALE])
    hidden = keys_in(varying(setting.keys for setting in group) for group in groups)
    if not hidden:
        return list(settings), []
    best, by = [ranked(group, ranking)[0] for group in groups], f"by {ranking.label.lower()}"
    values = [describe(only(setting.keys, hidden)) for setting in best]
    if len(set(values)) == 1:
        return best, [f"Best {by}: {values[0]}."]
    if len(best) <= _MOST_NAMED:
        names = [keys_label(only(setting.keys, [*channels.keys, SCALE])) for setting in best]
        parts = [f"{value} for {name}" for value, name in zip(values, names, strict=True) if value]
        return best, [f"Best {by}: {'; '.join(parts)}."]
    drawn = "line" if channels.x in OVER_TRAINING else "point"
    return best, [f"Each {drawn} is at its best {_in_short(hidden)}, {by}."]


def _in_short(keys: Sequence[str]) -> str:
    return " and ".join(short_key(key, keys) for key in keys)
