"""Checks that a trial's options fit each other and its problem. Each one alone has been checked before.

`names` holds the choice in each group, for messages. `given` has the keys that the user set.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from optrun._base.errors import InputError, first_line, listed, shorten
from optrun._rules.patterns import PATTERN_OPTIONS, matches, patterns_in, role_in
from optrun._schema.metrics import METRICS, TRAIN_LOSS
from optrun._schema.presets import Choice
from optrun._spec.declared import declared_by
from optrun._spec.spec import OptimizerSpec, Timing, TrialSpec, schedule_of
from optrun.schedules._curves import CURVES
from optrun.schedules._schedule import Schedule, find_curve

_SAMPLED_STEPS = 2000  # at which a schedule's expression is tried
_LISTED_TENSORS = 12


class NoRuleOfScaling(InputError):
    """muP was asked for, and the optimizer has no rule for it."""


def check_trial(spec: TrialSpec, given: Collection[str]) -> None:
    names, swept = spec.planned.names, spec.planned.swept
    if spec.device == "mps" and spec.train.precision == "float64":
        raise InputError("train.precision=float64: device=mps has no float64. Use device=cpu.")
    _check_steps(spec, given)
    # A schedule whose module fails to import fails only its own trials, when they start.
    if not declared_by("scheduler", spec.scheduler.target).is_open:
        _check_fit(checked_schedule(spec.scheduler, spec.optimizer.lr, spec.timing, names, given), spec)
    spec.problem.check(spec.train)
    if spec.train.create_graph and spec.train.recompute:
        raise InputError("train.create_graph=true: layers that are recomputed have no second derivative.")
    _check_mup(spec)
    if (rule := spec.optimizer.rule) is None:
        return
    rule.check(spec.optimizer.options, "optimizer.")
    for variation in spec.optimizer.variations:
        key, varied = f"optimizer.{variation.key}", f"optimizer.vary.{variation.key}"
        if key in swept and varied not in swept and not variation.uses("value"):
            raise InputError(f"{key}: sweeping it has no effect, since {varied} does not use `value`.")
    shared = rule.shared_values(spec.optimizer.options)
    for option in PATTERN_OPTIONS:
        key = f"optimizer.{option}"
        # A preset's patterns are meant for any model, so only the user's must match.
        if any(given_key == key or given_key.startswith(f"{key}.") for given_key in given):
            _check_patterns(key, patterns_in(shared.get(option, [])), spec.problem.size.roles)
    check_variations(spec.optimizer, spec.scheduler, spec.timing, names, spec.problem.readings)


def _check_mup(spec: TrialSpec) -> None:
    rule, size, name = spec.optimizer.rule, spec.problem.size, spec.planned.names["optimizer"]
    for tensor, base_shape in size.base_shapes.items():
        shape = size.tensors[tensor]
        try:
            factor = rule.mup_factor(shape, base_shape, spec.optimizer.options) if rule else None
            outcome = f"gives {shorten(repr(factor))}"
        except Exception as error:  # in the user's function
            factor, outcome = None, f"raises {first_line(error)}"
        if isinstance(factor, int | float) and 0 < factor < math.inf:
            continue
        typed = f"model.base_width={spec.planned.config['model']['base_width']}"
        advice = "Leave that key out and tune the rate at each width, as compare.carry=true does."
        if spec.optimizer.uses("hyperball"):
            raise NoRuleOfScaling(
                f"{typed}: optimizer={name}, with hyperball, has no known rule of scaling. {advice}"
            )
        if rule and rule.mup and not rule.is_built_in:
            call = f"for {tensor}, mup({shape}, {base_shape}) {outcome}"
            raise InputError(f"optimizer={name}: {call}. It must give a number above 0.")
        if rule and not rule.is_built_in:
            advice = 'Declare one, as in @optrun.rule(mup="adam").'
        raise NoRuleOfScaling(f"{typed}: optimizer={name} has no known rule of scaling. {advice}")


def _check_steps(spec: TrialSpec, given: Collection[str]) -> None:
    """Check that the trial has steps to take, and takes those after which it should keep its state."""
    first, last = spec.planned.first_step, spec.timing.steps
    if last <= first:
        length = f"train.epochs={spec.train.epochs:g}" if spec.train.epochs else f"train.steps={last}"
        raise InputError(
            f"{length}: that is the total, and start_from has taken {first} steps already. "
            f"Give more, as in train.steps={2 * first}."
        )
    is_one_range = {"train.steps", "train.epochs", "start_from"}.isdisjoint(spec.planned.swept)
    missed = [step for step in spec.timing.keep_at if not first < step <= last]
    if missed and is_one_range and "train.keep_at" in given:
        raise InputError(
            f"train.keep_at: it names step {missed[0]}, and this run takes {first + 1} to {last}."
        )


def checked_schedule(
    scheduler: Choice, lr: float, timing: Timing, names: Mapping[str, str], given: Collection[str]
) -> Schedule:
    curve = find_curve(scheduler.target)
    if curve.absolute and "optimizer.lr" in given:
        raise InputError(
            f"optimizer.lr={lr:g}: scheduler={names['scheduler']} holds absolute rates. "
            "Set scheduler.values instead."
        )
    schedule = schedule_of(scheduler, lr, timing)
    if curve.function in CURVES:
        # A schedule refuses a bad rate as it computes it. Only an expression can go wrong between the ends.
        stride = max(1, timing.steps // _SAMPLED_STEPS) if "expression" in scheduler.options else timing.steps
        for step in (*range(0, timing.steps, stride), timing.steps - 1):
            schedule(step)
    return schedule


def _check_fit(schedule: Schedule, spec: TrialSpec) -> None:
    """Check the warmup against the length of training, and a plateau's metric against the problem."""
    if schedule.warmup_steps > spec.timing.steps:
        raise InputError(
            f"scheduler.warmup_steps={spec.scheduler.options['warmup_steps']}: the warmup is longer than "
            f"training, {spec.timing.steps:,} steps."
        )
    if schedule.plateau and (reason := spec.problem.why_unmeasured(METRICS[schedule.plateau.monitor])):
        monitor = schedule.plateau.monitor
        raise InputError(f"scheduler.monitor={monitor}: {reason}. Set scheduler.monitor={TRAIN_LOSS.name}.")


def _check_patterns(key: str, patterns: list[str], roles: Mapping[str, str]) -> None:
    unmatched = [
        pattern
        for pattern in patterns
        if not any(matches(pattern, name, role) for name, role in roles.items())
    ]
    # A role cannot be mistyped, so a list of roles need only pick something.
    mistakes = [pattern for pattern in unmatched if not role_in(pattern) or unmatched == patterns]
    if roles and mistakes:
        present = [f"role:{role}" for role in roles.values()] if role_in(mistakes[0]) else list(roles)
        raise InputError(
            f"{key}: the pattern {mistakes[0]} matches none of {listed(present, _LISTED_TENSORS)}."
        )


def check_variations(
    optimizer: OptimizerSpec,
    scheduler: Choice,
    timing: Timing,
    names: Mapping[str, str],
    columns: Sequence[str],
) -> None:
    """Check each `optimizer.vary.KEY` at every step. `columns` are those that the problem adds to the log."""
    for variation in optimizer.variations:
        assert optimizer.rule
        variation.check_key(optimizer.rule, names["optimizer"], columns)
        try:
            schedule = schedule_of(scheduler, optimizer.lr, timing)
            variation.check_range(optimizer.rule, schedule, timing.steps)
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError) or not scheduler.user_code:
                raise
            return  # training will show what the user's schedule raised, with the traceback
        if schedule.plateau and variation.uses("rate"):
            # So far the rate was never cut. Check the other extreme too: every cut as early as it can come.
            for step in range(timing.eval_every - 1, timing.steps, timing.eval_every):
                schedule.observe(step, math.nan)
            variation.check_range(optimizer.rule, schedule, timing.steps)
