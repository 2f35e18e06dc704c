"""`start_from`: the parent's configuration is the default, and what its state cannot follow is refused."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from optrun._analysis.keys import SEED, only, without
from optrun._base.errors import InputError, listed
from optrun._base.text import show
from optrun._config.compose import Composed, Composer, Selection
from optrun._rules import find_rule
from optrun._rules.shared import CLIPPING
from optrun._schema import presets
from optrun._spec.assignment import merge
from optrun._spec.interpolation import map_texts
from optrun._spec.spec import TrialSpec
from optrun._store.parents import Found
from optrun._store.plan import Parent, PlannedTrial
from optrun._user_code import sources

START_FROM = "start_from"
_WARMUP_OPTIONS = ("warmup_steps", "warmup_start_lr", "warmup_mode")
# Shared options that decide which state a rule has, or what it means.
_SHAPE_THE_STATE = (
    "adamw_for",
    "hyperball",
    "master_weights",
    "lookahead_steps",
    "average",
    "average_window",
)
# Switches of built-in rules that do not.
_LEAVE_THE_STATE = (
    "nesterov",
    "ns_steps",
    "orthogonalize",
    "lr_scaling",
    "precondition_frequency",
    "trust_clip",
)
_MOST_CHANGES = 12


def on_top_of(found: Found, composed: Composed, composer: Composer) -> Composed:
    """Return the parent's configuration, with what a workload or an experiment sets over it."""
    planned, stated = found.trial.planned, deepcopy(composed.by_bundles)
    if composed.by_main_config.get(START_FROM):  # as a run's own config.yaml, which repeats it
        stated = deepcopy(composed.by_main_config)
        merge(stated, composed.by_bundles)
    inherited = map_texts(deepcopy(planned.config), lambda text: text.replace("${", "\\${"))
    if planned.weights_fingerprint:  # they have served, and their file may be gone
        inherited["model"]["weights"] = None
    config, choices = deepcopy(composed.config) | inherited, composed.choices | planned.names
    set_by_variants = set(composed.set_by_variants)
    for group in presets.GROUPS:
        name = _other_choice(found, group, composed, stated)
        if name and group != "scheduler":
            raise found.misfit(f"its state belongs to {group}={planned.names[group]}, not {name}.")
        if name:  # the warmup lies in the past, so it stays
            config[group] = deepcopy(composed.config[group]) | only(inherited[group], _WARMUP_OPTIONS)
            choices[group] = name
        elif preset := _preset_of(group, planned.names[group], composer):
            config[group] |= only(preset.config[group], ["_search_"])
            set_by_variants |= preset.set_by_variants
    merge(config, stated)
    return replace(composed, config=config, choices=choices, set_by_variants=frozenset(set_by_variants))


def _other_choice(found: Found, group: str, composed: Composed, stated: dict[str, Any]) -> str | None:
    """Return what the user has chosen in this group, if that is not the parent's choice."""
    planned = found.trial.planned
    if group in composed.picked and composed.choices[group] != planned.names[group]:
        return composed.choices[group]
    target = (stated.get(group) or {}).get("_target_")
    return None if target == planned.config[group]["_target_"] else target


def _preset_of(group: str, name: str, composer: Composer) -> Composed | None:
    """Return the parent's preset, for its ranges. A file of the user's may be gone."""
    with suppress(InputError):
        return composer.compose((Selection(group, name, f"{group}={name}", f"{group}={name}"),))
    return None


def may_change(key: str, config: dict[str, Any]) -> bool:
    """Return whether a state that was trained with this configuration can go on with another value."""
    if not key.startswith("optimizer."):
        return not key.startswith(("model.", "train.precision"))
    name, node = key.split(".")[1], config["optimizer"]
    if not (rule := find_rule(node["_target_"])):
        # A torch optimizer is pickled with its options. Only the rate and clipping are optrun's to apply.
        is_its_own = name in node and name not in node.get(presets.APPLIED_BY_OPTRUN, ())
        return name == "lr" or (name in CLIPPING and not is_its_own)
    if name not in rule.own_options:
        return name not in _SHAPE_THE_STATE
    is_number = rule.options[name].kind.is_number and name not in rule.why_constant
    return is_number or (rule.is_built_in and name in _LEAVE_THE_STATE)


def _changed_keys(parent: PlannedTrial, trial: PlannedTrial) -> list[str]:
    before, after = parent.values(), json.loads(json.dumps(trial.values()))  # as the parent's were stored
    ignored = [START_FROM, *(f"{group}.{presets.APPLIED_BY_OPTRUN}" for group in presets.GROUPS)]
    if parent.weights_fingerprint:
        ignored.append("model.weights")
    return [
        key for key in before | after if key not in ignored and before.get(key, ...) != after.get(key, ...)
    ]


def about_changes(found: Found, children: Sequence[PlannedTrial]) -> str | None:
    """Name what differs from the parent, since a workload or an experiment may change more than is seen."""
    parent, trial = found.trial.planned, children[-1]
    keys, values = _changed_keys(parent, trial), trial.values()
    if trial.names["scheduler"] != parent.names["scheduler"]:
        keys = ["scheduler", *(key for key in keys if not key.startswith("scheduler."))]
        values["scheduler"] = trial.names["scheduler"]
    # With start_from=sweep/${seed}, each parent has one seed, which need not be its own.
    has_one_seed = len({child.seed for child in children}) == 1
    swept = without(trial.swept, SEED) if has_one_seed else trial.swept
    changes = [f"{key}={show(values.get(key))}" for key in keys if key not in swept]
    return f"Changed from {found.word}: {listed(changes, _MOST_CHANGES)}" if changes else None


def check_follows(found: Found, spec: TrialSpec) -> None:
    """Refuse a trial that could not go on from its parent's state."""
    parent = found.trial.planned
    changed = _changed_keys(parent, spec.planned)
    if spec.weights_fingerprint not in (None, parent.weights_fingerprint):
        raise found.refusal("it brings its own weights, so leave model.weights out.")
    if spec.data.fingerprint != parent.data_fingerprint:
        keys = [key for key in changed if key.startswith("data.")]
        cause = f"{listed(keys)} gives other data" if keys else f"the data ({spec.data_source}) has changed"
        raise found.misfit(f"{cause}, which its state cannot follow.")
    with suppress(presets.UserCodeError):  # the trial will fail, with the traceback
        if fixed := [key for key in changed if not may_change(key, parent.config)]:
            raise found.misfit(f"its state cannot follow a change of {listed(fixed)}.")
    # A pickled module or optimizer keeps the attributes that the earlier code gave it.
    model = presets.choice_in(spec.planned.config["model"])
    then = found.trial.folder.plan.code_fingerprints
    now = sources.fingerprints([*spec.optimizer.user_code, *model.user_code])
    if edited := [name for name in now if then.get(name) != now[name]]:
        advice = "Restore it, and put new code into another file."
        raise found.misfit(f"your code ({listed(edited)}) has changed since. {advice}")


def check_seeds_share_a_setting(trials: Iterable[PlannedTrial]) -> None:
    """Refuse a `start_from` that follows the seed to parents of other settings, whose mean would mislead."""
    firsts: dict[str, Parent] = {}
    for trial in trials:
        if parent := trial.parent:
            first = firsts.setdefault(repr(without(trial.swept, SEED)), parent)
            if parent.setting != first.setting:
                raise InputError(
                    f"start_from: {first.path} and {parent.path} differ in more than their seed, so they "
                    "cannot be the seeds of one setting. List them, as in start_from=A,B."
                )
