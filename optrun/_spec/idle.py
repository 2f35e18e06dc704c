"""Finds idle options: those that leave a trial the same, whatever their value."""

from collections.abc import Mapping
from typing import Any

from optrun._problems.surface import Surface
from optrun._rules.patterns import ROLE_LR, ROLES
from optrun._schema.metrics import RULES_LOG, TEST_LOSS
from optrun._schema.options import Options, items_in, options_of, to_steps
from optrun._schema.presets import Choice
from optrun._schema.settings import SECTIONS
from optrun._spec.declared import declared_by, durations_in
from optrun._spec.idle_optimizer import IdleOptions, idle_in_optimizer, is_on
from optrun._spec.spec import OptimizerSpec, Timing, TrialSpec, schedule_of
from optrun._spec.varying import VARY
from optrun.schedules._schedule import Schedule, find_curve

# Each idle key, with the circumstance that leaves it idle. That is None for an option that is switched off,
# as it is by default: nesterov=false misleads nobody.
Idle = dict[str, str | None]

_PROBES_OF_EXAMPLES = {"sharpness", "noise", "activations"}
_REPLACED = {("model", "gpt"): ("heads", "head_width"), ("data", "tokens"): ("val_fraction", "val_path")}
_FLOOR = ("min_lr", "min_ratio")
_PLATEAU_OPTIONS = ("monitor", "mode", "factor", "threshold", "threshold_mode", "cooldown", "eps")


def keys_in_trial(spec: TrialSpec) -> Idle:
    rule = spec.optimizer.rule
    options = {**spec.optimizer.options, **spec.optimizer.clipping}
    found = _by_key("optimizer", idle_in_optimizer(spec), options, rule.options if rule else {})
    found |= _by_key("train", _idle_in_train(spec), vars(spec.train), SECTIONS["train"])
    found |= keys_in_schedule(spec.scheduler, spec.optimizer, spec.timing)
    return found | _replaced_keys(spec) | _keys_in_variations(spec) | _keys_of_absent_roles(spec)


def keys_in_schedule(scheduler: Choice, optimizer: OptimizerSpec, timing: Timing) -> Idle:
    declared = declared_by("scheduler", scheduler.target)
    if declared.is_open:
        return {}  # the user's module fails to import
    findings = _idle_in_schedule(scheduler, optimizer, timing)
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
        yield ("batch_size", "accumulate", "test_examples"), "on a surface, which has no examples"
        if list(train.probes) == ["activations"]:
            yield ("probes",), "on a surface, which has no layers"
    if reason := spec.problem.why_unmeasured(TEST_LOSS):
        yield ("test_examples",), f"since {reason}"
    if spec.optimizer.rule:
        yield ("create_graph",), "for a rule. It is for a torch optimizer that differentiates the gradients"
    if not spec.is_probed:
        yield ("probe_every",), "without train.probes"
    if _PROBES_OF_EXAMPLES.isdisjoint(train.probes):
        yield ("probe_examples",), "without train.probes=[sharpness], [noise] or [activations]"
    if list(train.probes) == [RULES_LOG] and not spec.optimizer.user_code:
        yield ("probes", "probe_every"), "since only a rule of your own logs values"


def _replaced_keys(spec: TrialSpec) -> Idle:
    found: Idle = {}
    for (group, target), (name, replacement) in _REPLACED.items():
        node = spec.planned.config[group]
        if node["_target_"] == target and node[replacement]:
            found[f"{group}.{name}"] = f"with {group}.{replacement}, which replaces it"
    return found


def _keys_of_absent_roles(spec: TrialSpec) -> Idle:
    rule, present = spec.optimizer.rule, set(spec.problem.size.roles.values())
    if not rule or ROLE_LR in rule.own_options or not present:  # a module that fails to build shows no roles
        return {}
    circumstance = f"in this model, whose roles are {', '.join(role for role in ROLES if role in present)}"
    return {f"optimizer.{ROLE_LR}.{role}": circumstance for role in ROLES if role not in present}


def _keys_in_variations(spec: TrialSpec) -> Idle:
    """Find expressions whose option is idle, and options whose expression does not use their `value`."""
    rule = spec.optimizer.rule
    if not rule or not spec.optimizer.variations:
        return {}
    circumstances = {name: text for names, text in idle_in_optimizer(spec) for name in names}
    found: Idle = {}
    for variation in spec.optimizer.variations:
        name, varied = variation.key, f"optimizer.{VARY}.{variation.key}"
        if name in circumstances:
            found[varied] = circumstances[name]
        elif not variation.value and variation.uses("value") and not is_on(spec, name):
            found[varied] = f"while optimizer.{name} is 0"
        elif not variation.uses("value") and rule.options[name].default is not None:  # null would not vary
            found[f"optimizer.{name}"] = f"since {varied} does not use `value`"
    return found


def _idle_in_schedule(scheduler: Choice, optimizer: OptimizerSpec, timing: Timing) -> IdleOptions:
    schedule = schedule_of(scheduler, optimizer.lr, timing)
    if not schedule.warmup_steps:
        yield ("warmup_start_lr", "warmup_mode"), "without scheduler.warmup_steps"
    findings = list(_idle_in_curve(scheduler, schedule, timing))
    yield from findings
    idle = [name for names, _ in findings for name in names]
    if not _uses_total_steps(scheduler, optimizer, idle):
        yield ("total_steps",), "since this schedule has no length. For that of training, set train.steps"


def _idle_in_curve(scheduler: Choice, schedule: Schedule, timing: Timing) -> IdleOptions:
    options = scheduler.options

    def steps_in(duration: int | str) -> int:
        return to_steps("", duration, schedule.total_steps, timing.steps_per_epoch)

    last_step, within = timing.steps - 1, f"within {timing.steps:,} steps"
    before_the_end = "unless training goes on past scheduler.total_steps"
    match scheduler.target:
        case "cosine" if last_step <= schedule.total_steps:
            yield ("periodic",), before_the_end
        case "polynomial" if not options["cycle"]:
            yield ("cycle_from_one",), "without scheduler.cycle=true"
        case "polynomial" if last_step <= schedule.total_steps and not options["cycle_from_one"]:
            yield ("cycle",), before_the_end
        case "step" | "multistep" | "exponential" if options["gamma"] == 1:
            yield ("step_size", "milestones", "drop_after", *_FLOOR), "while scheduler.gamma is 1"
        case "natural_exp" if options["gamma"] == 0:
            yield ("step_size", *_FLOOR), "while scheduler.gamma is 0"
        case "step" | "multistep":
            drops = items_in(options.get("milestones", options.get("step_size")))
            if all(steps_in(drop) > last_step for drop in drops):
                yield ("gamma", "drop_after", *_FLOOR), f"since the rate does not drop {within}"
        case "cosine_restarts" if schedule.warmup_steps + steps_in(options["period"]) >= last_step:
            yield ("period_multiplier",), f"since there is no restart {within}"
        case "wsd" if schedule.total_steps - steps_in(options["decay_steps"]) > last_step:
            yield ("decay_shape", *_FLOOR), f"since the rate does not decay {within}"
        case "cyclic" if options["mode"] != "exp_range":
            yield ("gamma",), "without scheduler.mode=exp_range"
        case "plateau":
            yield from _idle_in_plateau(scheduler, last_step // timing.eval_every)


def _uses_total_steps(scheduler: Choice, optimizer: OptimizerSpec, idle: list[str]) -> bool:
    curve = find_curve(scheduler.target)
    active = {name: value for name, value in scheduler.options.items() if name not in ("total_steps", *idle)}
    # A share, such as warmup_steps=10%, is a share of total_steps.
    if any(duration.endswith("%") for duration in durations_in(active, curve.options)):
        return True
    if any(variation.uses("total_steps") for variation in optimizer.variations):
        return True
    if scheduler.target == "expression":
        return "total_steps" in scheduler.options["expression"]
    return "total_steps" in options_of(curve.function)


def _idle_in_plateau(scheduler: Choice, evaluations: int) -> IdleOptions:
    """Yield a plateau's idle options. `evaluations` leaves out the last one, since no step follows it."""
    options = scheduler.options
    # The first evaluation sets the best value, and one more than the patience must then fail to beat it.
    if evaluations < options["patience"] + 2:
        reason = f"since scheduler.patience={options['patience']} outlasts the run's evaluations"
        yield (*_PLATEAU_OPTIONS, "observe_in_cooldown", *_FLOOR), reason
    if not options["cooldown"]:
        yield ("observe_in_cooldown",), "without scheduler.cooldown"
    if not options["threshold"]:
        yield ("threshold_mode",), "while scheduler.threshold is 0"
