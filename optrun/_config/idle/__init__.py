"""Options that are idle: whatever their value, the trial is the same.

One that is typed, and idle in every trial, is refused. Otherwise the user would believe that it was tried.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from optrun._base.errors import InputError
from optrun._config.compose import leaf_keys
from optrun._config.declared import declared_by
from optrun._config.draft import Draft
from optrun._config.idle import optimizer, schedule, training
from optrun._config.idle.optimizer import Findings
from optrun._config.overrides import parse
from optrun._config.request import Request
from optrun._config.spec import OptimizerSpec, TrialSpec
from optrun._config.timing import Timing
from optrun._config.varying import VARY
from optrun._schema.options import Option, Options
from optrun._schema.presets import Choice
from optrun._schema.settings import SECTIONS
from optrun._store.plan import Trial

# Each key, with the circumstance that leaves it idle. That is None for one that is off, as it is by default:
# nesterov=false misleads nobody.
Idle = dict[str, str | None]


def keys_in_trial(spec: TrialSpec) -> Idle:
    rule = spec.optimizer.rule
    options = {**spec.optimizer.options, **spec.optimizer.clipping}
    found = _keyed("optimizer", optimizer.idle_options(spec), options, rule.options if rule else {})
    found |= _keyed("train", training.idle_options(spec), vars(spec.train), SECTIONS["train"])
    found |= keys_in_schedule(spec.scheduler, spec.optimizer, spec.timing)
    return found | _of_variations(spec)


def keys_in_schedule(scheduler: Choice, optimizer: OptimizerSpec, timing: Timing) -> Idle:
    declared = declared_by("scheduler", scheduler.target)
    if declared.is_open:
        return {}  # the user's module fails to import
    findings = schedule.idle_options(scheduler, optimizer, timing)
    return _keyed("scheduler", findings, scheduler.options, declared.options)


def _keyed(section: str, findings: Findings, values: Mapping[str, Any], options: Options) -> Idle:
    found: Idle = {}
    for names, circumstance in findings:
        for name in names:
            if name in values:
                is_off = name in options and not values[name] and _is_default(values[name], options[name])
                found.setdefault(f"{section}.{name}", None if is_off else circumstance)
    return found


def _is_default(value: Any, option: Option) -> bool:
    return (tuple(value) if isinstance(value, list | tuple) else value) == option.default


def _of_variations(spec: TrialSpec) -> Idle:
    """An expression is idle where its option is. One without `value` leaves the option's own value idle."""
    if not (rule := spec.optimizer.rule) or not spec.optimizer.variations:
        return {}
    circumstances = {name: text for names, text in optimizer.idle_options(spec) for name in names}
    found: Idle = {}
    for variation in spec.optimizer.variations:
        name, varied = variation.key, f"optimizer.{VARY}.{variation.key}"
        if name in circumstances:
            found[varied] = circumstances[name]
        elif not variation.value and variation.uses("value") and not optimizer.is_on(spec, name):
            found[varied] = f"while optimizer.{name} is 0"
        elif not variation.uses("value") and rule.options[name].default is not None:  # null would not vary
            found[f"optimizer.{name}"] = f"since {varied} does not use `value`"
    return found


def refuse(request: Request, drafts: Sequence[Draft], idle: Iterable[Idle]) -> None:
    """Refuse a typed key that is idle in each trial that has it. In a file it gets a note, as others do."""
    circumstances: Idle = {}
    active: set[str] = set()
    for draft, found in zip(drafts, idle, strict=True):
        found = _unless_interpolated(found, draft.written)
        for key in map(_option_of, draft.given):
            if key not in found:
                active.add(key)
            elif found[key]:
                circumstances.setdefault(key, found[key])
    typed = {
        _option_of(re.sub(r"^only\..+?\.(?=(optimizer|scheduler|train)\b)", "", key))
        for assignment in request.assignments
        for value in assignment.values or [None]
        for key in leaf_keys({assignment.key: value})
    }
    ranged = {assignment.key for draft in drafts for assignment in draft.assignments}
    for key in sorted(circumstances.keys() - active):
        if key in typed:
            raise InputError(f"{key} has no effect {circumstances[key]}.")
        if key not in ranged:  # by a preset's search space
            request.notes.append(f"{key} has no effect {circumstances[key]}.")


def without(trial: Trial, idle: Idle, written: object) -> Trial:
    """Take idle keys out of the command that repeats a trial, since alone that command would be refused."""
    keys = [key for key, circumstance in _unless_interpolated(idle, written).items() if circumstance]
    kept = (_override_without(text, keys) for text in trial.overrides)
    return replace(trial, overrides=list(filter(None, kept)))


def _override_without(text: str, keys: Collection[str]) -> str | None:
    key, _, value = text.lstrip("+").partition("=")
    if _option_of(key) in keys:
        return None
    if not (value.startswith("{") and any(each.startswith(f"{key}.") for each in keys)):
        return text
    assignment = parse(text, choices_of=lambda group: [])
    return str(assignment.fixed(_pruned(assignment.values[0], key, keys)))


def _pruned(node: dict[str, Any], prefix: str, keys: Collection[str]) -> dict[str, Any]:
    return {
        name: _pruned(value, f"{prefix}.{name}", keys) if isinstance(value, dict) else value
        for name, value in node.items()
        if f"{prefix}.{name}" not in keys
    }


def _unless_interpolated(idle: Idle, written: object) -> Idle:
    """A key that another value is computed from acts through that value."""
    referred_to = set(re.findall(r"\$\{\s*[\w.]*?(\w+)\s*\}", repr(written)))
    return {key: text for key, text in idle.items() if key.rpartition(".")[2] not in referred_to}


def _option_of(key: str) -> str:
    """Drop the index of a list or the key of a dict, as in scheduler.milestones.0."""
    parts = key.split(".")
    return ".".join(parts[: 3 if parts[:2] == ["optimizer", VARY] else 2])
