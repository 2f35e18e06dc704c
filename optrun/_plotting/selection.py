"""Which trials `optrun plot DIR` draws, gathered into settings."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from optrun._base.errors import InputError, listed, shorten
from optrun._plotting.names import key_named
from optrun._store.folder import RunFolder
from optrun._store.keys import only
from optrun._store.members import FOLDER, Member, members_of
from optrun._store.plan import title_of
from optrun._store.table import Setting, keys_in, show
from optrun._study.shortening import STEPS
from optrun._study.verdict import planned_candidates

SEED, PHASE = "seed", "phase"


class Selection:
    def __init__(self, folders: Sequence[RunFolder]) -> None:
        self.members = members_of(folders)
        for each in self.members:
            if each.trial.phase:
                each.keys |= {SEED: each.trial.seed, PHASE: each.trial.phase}
        self.title = title_of(folders[0].plan.trials) if len(folders) == 1 else ""
        self.keys = keys_in(each.keys for each in self.members)

    def keep(self, word: str, values: Sequence[Any]) -> None:
        """Just the trials that have one of these values for a key."""
        key = key_named(word, self.keys)
        having = [each for each in self.members if key in each.keys]
        for value in values:
            if not any(_is_same(value, each.keys[key]) for each in having):
                found = listed(show(each.keys[key]) for each in having)
                raise InputError(f"{key}={shorten(show(value))}: no trial has that. There are: {found}.")
        self.members = [each for each in having if any(_is_same(x, each.keys[key]) for x in values)]

    def settings(self, used: Collection[str]) -> list[Setting]:
        """Seeds are taken together, also those of several folders, unless the figure `used` those keys."""
        members = self.members if PHASE in used else _of_fitting_phases(self.members, used)
        merged = [key for key in (SEED, PHASE, FOLDER) if key not in used]
        settings = _gathered(members, merged)
        if len({show(list(each.swept.items())) for each in settings}) < len(settings):
            settings = _gathered(members, [key for key in merged if key != FOLDER])  # nothing else names them
        return settings


def _is_same(typed: Any, value: Any) -> bool:
    return show(typed) == show(value) or (typed == value and not isinstance(value, bool))


def _gathered(members: Sequence[Member], merged: Collection[str]) -> list[Setting]:
    """A seed counts once, however many trials repeat it."""
    settings: dict[str, Setting] = {}
    seen = set[tuple[str, int]]()
    for each in members:
        plan, trial = each.folder.plan, each.trial
        keys = {key: value for key, value in each.keys.items() if key not in merged}
        code = plan.code_fingerprints if trial.user_code else {}
        name = json.dumps([keys, code], sort_keys=True) + trial.setting_key()
        if (name, trial.seed) not in seen:
            seen.add((name, trial.seed))
            settings.setdefault(name, Setting(keys, trial, plan)).add(each.folder, each.number)
    return list(settings.values())


def _of_fitting_phases(members: Sequence[Member], used: Collection[str]) -> list[Member]:
    """Of a comparison: its tuning for a tuned key, its budgets for the steps, and else its fresh seeds."""
    candidates: dict[tuple[int, int | None], list[Member]] = {}
    for each in members:
        candidates.setdefault((id(each.folder), each.trial.candidate), []).append(each)
    tuned = {key for own in candidates.values() for key in _tuned_keys(own[0])}
    kept = []
    for own in candidates.values():
        phases = {each.trial.phase for each in own}
        if None in phases:
            kept += own
        elif "tune" in phases and (tuned.intersection(used) or "final" not in phases):
            kept += [each for each in own if each.trial.phase == "tune"]
        else:
            kept += _fresh_seeds(own, used if "final" in phases else [*used, STEPS])
    return kept


def _tuned_keys(member: Member) -> list[str]:
    candidate = member.trial.candidate
    return [] if candidate is None else list(planned_candidates(member.folder.plan)[candidate].ranges)


def _fresh_seeds(members: Sequence[Member], used: Collection[str]) -> list[Member]:
    """Of one candidate, named without what was tuned for it."""
    shorter = [each for each in members if each.trial.phase == "budget" and STEPS in used]
    finals = [each for each in members if each.trial.phase == "final"]
    finals = [each for each in finals if each.trial.swept == finals[-1].trial.swept]  # as the verdict does
    if shorter:
        finals = [replace(each, keys=each.keys | {STEPS: shorter[0].trial.shortened_from}) for each in finals]
    hidden = set(_tuned_keys(members[0])) - set(used)
    return [
        replace(each, keys=only(each.keys, (key for key in each.keys if key not in hidden)))
        for each in (*shorter, *finals)
    ]
