"""Finds idle options: those that leave a trial the same, whatever their value."""

from collections.abc import Mapping
from typing import Any

from optrun._problems.surface import Surface
from optrun._schema.metrics import RULES_LOG
from optrun._schema.options import Options
from optrun._schema.presets import Choice
from optrun._schema.settings import SECTIONS
from optrun._spec.declared import declared_by
from optrun._spec.idle import optimizer, schedule
from optrun._spec.idle.optimizer import IdleOptions
from optrun._spec.spec import OptimizerSpec, Timing, TrialSpec
from optrun._spec.varying import VARY

# Each idle key, with the circumstance that leaves it idle. That is None for an option that is switched off,
# as it is by default: nesterov=false misleads nobody.
Idle = dict[str, str | None]

_PROBES_OF_EXAMPLES = {"sharpness", "noise"}


def keys_in_trial(spec: TrialSpec) -> Idle:
    rule = spec.optimizer.rule
    options = {**spec.optimizer.options, **spec.optimizer.clipping}
    found = _by_key("optimizer", optimizer.idle_options(spec), options, rule.options if rule else {})
    found |= _by_key("train", _idle_in_train(spec), vars(spec.train), SECTIONS["train"])
    found |= keys_in_schedule(spec.scheduler, spec.optimizer, spec.timing)
    return found | _keys_in_variations(spec)


def keys_in_schedule(scheduler: Choice, optimizer: OptimizerSpec, timing: Timing) -> Idle:
    declared = declared_by("scheduler", scheduler.target)
    if declared.is_open:
        return {}  # the user's module fails to import
    findings = schedule.idle_options(scheduler, optimizer, timing)
    return _by_key("scheduler", findings, scheduler.options, declared.options)


def _by_key(section: str, findings: IdleOptions, values: Mapping[str, Any], options: Options) -> Idle:
    found: Idle = {}
    for names, circumstance in findings:
        for name in names:
            if name not in values:
                continue
            value = tuple(values[name]) if isinstance(values[name], list) else values[name]
            is_off = not value and name in options and value == options[name].default
            found.setdefault(f"{section}.{name}", None if is_off else circumstance)
    return found


def _idle_in_train(spec: TrialSpec) -> IdleOptions:
    train = spec.train
    if train.epochs is not None:
        yield ("steps",), "with train.epochs, which replaces it. Add train.epochs=null"
    if isinstance(spec.problem, Surface):
        yield ("batch_size", "accumulate"), "on a surface, which has no examples"
    if spec.optimizer.rule:
        yield ("create_graph",), "for a rule. It is for a torch optimizer that differentiates the gradients"
    if not spec.is_probed:
        yield ("probe_every",), "without train.probes"
    if _PROBES_OF_EXAMPLES.isdisjoint(train.probes):
        yield ("probe_examples",), "without train.probes=[sharpness] or [noise]"
    if list(train.probes) == [RULES_LOG] and not spec.optimizer.user_code:
        yield ("probes", "probe_every"), "since only a rule of your own logs values"


def _keys_in_variations(spec: TrialSpec) -> Idle:
    """Find expressions whose option is idle, and options whose expression does not use their `value`."""
    rule = spec.optimizer.rule
    if not rule or not spec.optimizer.variations:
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
