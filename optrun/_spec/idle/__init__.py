"""Options that are idle: whatever their value, the trial is the same."""

from collections.abc import Mapping
from typing import Any

from optrun._schema.options import Option, Options
from optrun._schema.presets import Choice
from optrun._schema.settings import SECTIONS
from optrun._spec.declared import declared_by
from optrun._spec.idle import optimizer, schedule, training
from optrun._spec.idle.optimizer import Findings
from optrun._spec.spec import OptimizerSpec, Timing, TrialSpec
from optrun._spec.varying import VARY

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
