"""Finds the options of a schedule that cannot change any rate."""

from optrun._base.durations import to_steps
from optrun._schema.options import items_in, options_of
from optrun._schema.presets import Choice
from optrun._spec.declared import durations_in
from optrun._spec.idle.optimizer import IdleOptions
from optrun._spec.spec import OptimizerSpec, Timing, schedule_of
from optrun.schedules._schedule import Schedule, find_curve

_FLOOR = ("min_lr", "min_ratio")
_PLATEAU_OPTIONS = ("monitor", "mode", "factor", "threshold", "threshold_mode", "cooldown", "eps")


def idle_options(scheduler: Choice, optimizer: OptimizerSpec, timing: Timing) -> IdleOptions:
    schedule = schedule_of(scheduler, optimizer.lr, timing)
    if not schedule.warmup_steps:
        yield ("warmup_start_lr", "warmup_mode"), "without scheduler.warmup_steps"
    idle: list[str] = []
    for names, circumstance in _idle_in_curve(scheduler, schedule, timing):
        idle += names
        yield names, circumstance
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
    """`evaluations` does not count the last one, since no step follows it."""
    options = scheduler.options
    # The first evaluation sets the best value, and one more than the patience must then fail to beat it.
    if evaluations < options["patience"] + 2:
        reason = f"since scheduler.patience={options['patience']} outlasts the run's evaluations"
        yield (*_PLATEAU_OPTIONS, "observe_in_cooldown", *_FLOOR), reason
    if not options["cooldown"]:
        yield ("observe_in_cooldown",), "without scheduler.cooldown"
    if not options["threshold"]:
        yield ("threshold_mode",), "while scheduler.threshold is 0"
