"""The trials of one or more folders, each with the keys that tell it from the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from optrun._schema.presets import BUNDLES, GROUPS
from optrun._store.folder import RunFolder
from optrun._store.plan import PlannedTrial
from optrun._store.summary import Summary
from optrun._store.table import keys_in, show

FOLDER = "folder"


@dataclass
class Member:
    folder: RunFolder
    number: int
    keys: dict[str, Any]

    @property
    def trial(self) -> PlannedTrial:
        return self.folder.plan.trials[self.number]

    @cached_property
    def summary(self) -> Summary:
        return self.folder.summary(self.number)


def members_of(folders: Sequence[RunFolder]) -> list[Member]:
    """Their keys are those that were swept. Several folders add `folder`, and what was typed differently."""
    swept = [keys_in(trial.swept for trial in each.plan.trials) for each in folders]
    firsts = [each.plan.trials[0] for each in folders]
    differing = [key for keys in swept for key in keys] + typed_differently(firsts)
    members = []
    for folder, own in zip(folders, swept, strict=True):
        for number, trial in enumerate(folder.plan.trials):
            keys = dict(trial.swept)
            if len(folders) > 1:
                values = values_of(trial)
                keys = {FOLDER: str(folder.path)} | keys
                keys |= {key: values[key] for key in differing if key in values and key not in own}
            members.append(Member(folder, number, keys))
    return members


def typed_differently(trials: Sequence[PlannedTrial]) -> list[str]:
    """The keys that were swept or typed for any of these, and whose values differ among them."""
    typed = [each.lstrip("+~").partition("=")[0] for trial in trials for each in trial.overrides]
    keys, values = [*keys_in(trial.swept for trial in trials), *typed], list(map(values_of, trials))
    return [key for key in dict.fromkeys(keys) if len({show(each.get(key)) for each in values}) > 1]


def values_of(trial: PlannedTrial) -> dict[str, Any]:
    """By key, as the user would type them."""
    typed = dict(each.lstrip("+").partition("=")[::2] for each in trial.overrides)
    values = {name: typed[name] for name in BUNDLES if name in typed}
    return values | trial.values() | {group: trial.names[group] for group in GROUPS} | trial.swept
