"""Checks a draft against its problem. What passes is a trial, ready to train."""

import math
import re
from collections.abc import Sequence
from typing import Any

from optrun._base.errors import InputError, listed
from optrun._config import hiding, idle
from optrun._config.draft import TRIAL_KEYS, Draft
from optrun._config.request import is_trial_key
from optrun._rules.patterns import PATTERN_OPTIONS, patterns_in
from optrun._schema import presets
from optrun._schema.metrics import METRICS, RANKINGS, TRAIN_LOSS
from optrun._schema.roles import matches, role_in
from optrun._schema.settings import Train
from optrun._spec.declared import declared_by
from optrun._spec.maker import SpecMaker, optimizer_of
from optrun._spec.spec import OptimizerSpec, Timing, TrialSpec, schedule_of, timing_of
from optrun._store.plan import PlannedTrial
from optrun.schedules._curves import CURVES
from optrun.schedules._schedule import Schedule, find_curve

_CHECKED_STEPS = 2000  # of an expression
_LISTED_TENSORS = 12


def make_trial(draft: Draft, maker: SpecMaker) -> tuple[PlannedTrial, TrialSpec]:
    """What the plan stores of a trial, and its spec."""
    config = hiding.hidden({key: draft.config[key] for key in TRIAL_KEYS}, draft.written, draft.choices)
    spec = maker.make(config)
    if spec.device == "mps" and spec.train.precision == "float64":
        raise InputError("train.precision=float64: device=mps has no float64. Use device=cpu.")
    _check_schedule(draft, spec)
    spec.problem.check(spec.train)
    _check_optimizer(draft, spec)
    _check_variations(spec.optimizer, spec.scheduler, spec.timing, spec.problem.readings)
    if reason := spec.problem.why_unmeasured(METRICS[config["rank_by"]]):
        if "rank_by" in draft.given:
            raise InputError(f"rank_by={config['rank_by']}: {reason}.")
        config["rank_by"] = next(each.name for each in RANKINGS if each in spec.problem.metrics)
    names: dict[str, Any] = {
        group: draft.choices.get(group, config[group]["_target_"]) for group in presets.GROUPS
    }
    trial = PlannedTrial(
        config,
        overrides_of(draft),
        draft.swept,
        names,
        spec.data.fingerprint,
        user_code=[*spec.user_code],
        constant_scores=maker.constant_scores(spec),
    )
    return idle.without(trial, idle.keys_in_trial(spec), draft.written), spec


def overrides_of(draft: Draft) -> list[str]:
    return [str(each) for each in draft.assignments if is_trial_key(each.key)]


def schedule_to_plot(draft: Draft, maker: SpecMaker) -> tuple[Schedule, Timing]:
    """The data is read only if epochs must be counted."""
    train = Train(**draft.config["train"])
    counts_epochs = train.epochs or re.search(r"[\d.]ep'", repr([train, draft.config["scheduler"]]))
    timing = maker.make(draft.config).timing if counts_epochs else timing_of(train, None)
    schedule, scheduler = _checked_schedule(draft, timing), presets.choice_in(draft.config["scheduler"])
    _check_variations(optimizer_of(draft.config), scheduler, timing, columns=())
    return schedule, timing


def _checked_schedule(draft: Draft, timing: Timing) -> Schedule:
    scheduler, lr = presets.choice_in(draft.config["scheduler"]), draft.config["optimizer"]["lr"]
    curve, name = find_curve(scheduler.target), draft.choices.get("scheduler", scheduler.target)
    if curve.absolute and "optimizer.lr" in draft.given:
        raise InputError(
            f"optimizer.lr={lr:g}: scheduler={name} holds absolute rates. Set scheduler.values instead."
        )
    schedule = schedule_of(scheduler, lr, timing)
    if curve.function in CURVES:
        # Only an expression can go wrong between the ends.
        stride = max(1, timing.steps // _CHECKED_STEPS) if "expression" in scheduler.options else timing.steps
        for step in (*range(0, timing.steps, stride), timing.steps - 1):
            schedule(step)
    return schedule


def _check_schedule(draft: Draft, spec: TrialSpec) -> None:
    if declared_by("scheduler", spec.scheduler.target).is_open:
        return  # the user's module fails to import, which fails the trial
    schedule = _checked_schedule(draft, spec.timing)
    if schedule.warmup_steps > spec.timing.steps:
        raise InputError(
            f"scheduler.warmup_steps={spec.scheduler.options['warmup_steps']}: the warmup is longer than "
            f"training, {spec.timing.steps:,} steps."
        )
    if schedule.plateau and (reason := spec.problem.why_unmeasured(METRICS[schedule.plateau.monitor])):
        monitor = schedule.plateau.monitor
        raise InputError(f"scheduler.monitor={monitor}: {reason}. Set scheduler.monitor={TRAIN_LOSS.name}.")


def _check_optimizer(draft: Draft, spec: TrialSpec) -> None:
    rule, roles = spec.optimizer.rule, spec.problem.size.roles
    if spec.train.create_graph and spec.train.recompute:
        raise InputError("train.create_graph=true: layers that are recomputed have no second derivative.")
    if rule is None:
        return
    rule.check(spec.optimizer.options, "optimizer.")
    for each in spec.optimizer.variations:
        key, varied = f"optimizer.{each.key}", f"optimizer.vary.{each.key}"
        if key in draft.swept and varied not in draft.swept and not each.uses("value"):
            raise InputError(f"{key}: sweeping it has no effect, since {varied} does not use `value`.")
    for option in PATTERN_OPTIONS:
        key, entries = f"optimizer.{option}", rule.shared_values(spec.optimizer.options).get(option, [])
        if not roles or not any(each == key or each.startswith(f"{key}.") for each in draft.given):
            continue  # a preset's patterns are meant for any model
        patterns = patterns_in(entries)
        idle = [each for each in patterns if not any(matches(each, *tensor) for tensor in roles.items())]
        # A role cannot be mistyped, so a list of roles need only pick something.
        for pattern in idle:
            if not role_in(pattern) or idle == patterns:
                present = [f"role:{role}" for role in roles.values()] if role_in(pattern) else list(roles)
                names = listed(present, _LISTED_TENSORS)
                raise InputError(f"{key}: the pattern {pattern} matches none of {names}.")


def _check_variations(
    optimizer: OptimizerSpec, scheduler: presets.Choice, timing: Timing, columns: Sequence[str]
) -> None:
    for variation in optimizer.variations:
        assert optimizer.rule
        variation.check_key(optimizer.rule, columns)
        try:
            schedule = schedule_of(scheduler, optimizer.lr, timing)
            variation.check_range(optimizer.rule, schedule, timing.steps)
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError) or not scheduler.user_code:
                raise
            return  # training will show what the user's schedule raised, with the traceback
        if schedule.plateau and variation.uses("rate"):
            # That was with no cut. This is with every cut as early as it can come.
            for step in range(timing.eval_every - 1, timing.steps, timing.eval_every):
                schedule.observe(step, math.nan)
            variation.check_range(optimizer.rule, schedule, timing.steps)
