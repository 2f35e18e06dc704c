"""A schedule is a curve, its checked options, and the warmup that every curve shares."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from optrun._base.errors import InputError
from optrun._schema import presets
from optrun._schema.options import (
    NON_NEGATIVE,
    REQUIRED,
    Duration,
    NonNegative,
    Option,
    Options,
    Period,
    UnitInterval,
    check_values,
    options_of,
    to_steps,
)
from optrun.schedules._curves import ABSOLUTE, CURVES, piecewise
from optrun.schedules._plateau import Plateau

_BUILT_IN = {function.__name__: function for function in CURVES} | {"plateau": Plateau}
_NOT_OPTIONS = ("step", "lr", "floor", "warmup_steps", "total_steps")


@dataclass
class _Warmup:
    warmup_steps: Duration = 0
    warmup_start_lr: NonNegative | None = None
    warmup_mode: Literal["linear", "constant"] = "linear"
    total_steps: Period | None = None


@dataclass
class _Floor:
    min_lr: NonNegative = 0.0
    min_ratio: UnitInterval = 0.0


@dataclass(frozen=True)
class Curve:
    function: Callable[..., Any]

    @property
    def absolute(self) -> bool:
        return self.function in ABSOLUTE

    @property
    def own_options(self) -> Options:
        parameters = options_of(self.function)
        return {name: option for name, option in parameters.items() if name not in _NOT_OPTIONS}

    @cached_property
    def options(self) -> Options:
        floor = options_of(_Floor) if "floor" in options_of(self.function) else {}
        return {**self.own_options, **floor, **options_of(_Warmup)}


def find_curve(target: object) -> Curve:
    function = presets.find_target("scheduler", target, _BUILT_IN)
    is_usable = callable(function) and next(iter(options_of(function)), None) == "step"
    if not is_usable and function not in _BUILT_IN.values():
        raise InputError(f"scheduler={target}: a schedule is a function whose first parameter is `step`.")
    return Curve(function)


class Schedule:
    """The rate at each step. Users call it and `observe`; the rest serves optrun, and may change."""

    def __init__(self, curve: Curve, lr: float, values: dict[str, Any]) -> None:
        floor = min(lr, values.get("min_lr", 0.0)) or values.get("min_ratio", 0.0) * lr
        known = {**values, "lr": lr, "floor": floor, "step": 0}
        parameters = options_of(curve.function)
        arguments = {name: known[name] for name in parameters}
        if "total_steps" in arguments and values["total_steps"] is None:
            arguments["total_steps"] = parameters["total_steps"].default
        self._values = values
        self._warmup: int = values["warmup_steps"]
        self._plateau = Plateau(**arguments) if curve.function is Plateau else None
        self._function, self._arguments = curve.function, arguments
        # A curve that does not ask for lr gives a factor, as the function of torch's LambdaLR does.
        self._scale = 1.0 if curve.absolute or "lr" in parameters else lr
        self._peak = self._after_warmup(range(self._warmup, self._warmup + 1))[0] if curve.absolute else lr

    # A pickled LRScheduler holds the attributes above by their names, so these are properties.
    @property
    def peak(self) -> float:
        return self._peak

    @property
    def warmup_steps(self) -> int:
        return self._warmup

    @property
    def total_steps(self) -> int:
        return self._values["total_steps"]

    @property
    def plateau(self) -> Plateau | None:
        return self._plateau

    def __call__(self, step: int) -> float:
        if step < 0 or step != int(step):
            raise InputError(f"step={step}: expected a whole number from 0.")
        return self.rates(int(step), int(step) + 1)[0]

    def observe(self, step: int, metric: float) -> None:
        """Report the metric measured after `step`. Only plateau reacts, from `step + 1` on."""
        if self._plateau and max(step, 0) >= self._warmup:
            self._plateau.observe(step, float(metric))

    def rates(self, start: int, stop: int) -> list[float]:
        warming = [self._during_warmup(step) for step in range(start, min(stop, self._warmup))]
        return warming + self._after_warmup(range(max(start, self._warmup), stop))

    def _during_warmup(self, step: int) -> float:
        first = self._values["warmup_start_lr"]
        first = self._peak / (self._warmup + 1) if first is None else first
        if self._values["warmup_mode"] == "constant":
            return first
        return first + (self._peak - first) * step / self._warmup

    def _after_warmup(self, steps: range) -> list[float]:
        if self._plateau:
            return [self._plateau(step) for step in steps]
        arguments, rates = dict(self._arguments), []
        for step in steps:
            if "step" in arguments:
                arguments["step"] = step
            try:
                rate = float(self._scale * self._function(**arguments))
            except OverflowError:
                rate = math.inf
            if not 0 <= rate < math.inf:
                raise InputError(
                    f"the schedule's rate at step {step} is {rate:g}: expected 0 or more, and finite."
                )
            rates.append(rate)
        return rates


def build(
    curve: Curve,
    lr: float,
    values: Mapping[str, Any],
    training_steps: int | None = None,
    steps_per_epoch: float | None = None,
    prefix: str = "",
) -> Schedule:
    """Check the options, count their durations in updates, and bind them to the curve."""
    lr = Option(NON_NEGATIVE, REQUIRED).check("lr", lr)
    checked = check_values(curve.options, values, prefix)
    total = training_steps
    if checked["total_steps"] is not None:
        total = to_steps(f"{prefix}total_steps", checked["total_steps"], training_steps, steps_per_epoch)
    total_parameter = options_of(curve.function).get("total_steps")
    if total is None and total_parameter and total_parameter.default is REQUIRED:
        raise InputError("total_steps is required: this schedule has a length.")
    counted = checked | {"total_steps": total}
    for name, value in counted.items():
        if curve.options[name].kind.is_duration and value is not None:
            durations = value if isinstance(value, list) else [value]
            steps = [to_steps(prefix + name, duration, total, steps_per_epoch) for duration in durations]
            counted[name] = steps if isinstance(value, list) else steps[0]
    _refuse_conflicts(curve, lr, counted, checked, prefix)
    return Schedule(curve, lr, counted)


def _refuse_conflicts(
    curve: Curve, lr: float, counted: dict[str, Any], given: dict[str, Any], prefix: str
) -> None:
    def refuse(name: str, reason: str) -> None:
        raise InputError(f"{prefix}{name}={given[name]}: {reason}.")

    total, warmup = counted["total_steps"], counted["warmup_steps"]
    if total is not None and warmup > total:
        refuse("warmup_steps", f"the warmup is longer than the schedule's {total:,} steps")
    if counted.get("min_lr") and counted.get("min_ratio"):
        refuse("min_ratio", f"min_lr={given['min_lr']} is a floor too. Set one of them to 0")
    if 0 < lr < counted.get("min_lr", 0):
        refuse("min_lr", f"the floor is above the peak, lr={lr:g}")
    if curve.function not in CURVES:  # in the user's curve, the names below may mean something else
        return
    if "decay_steps" in counted and warmup + counted["decay_steps"] > total:
        refuse("decay_steps", f"warmup and decay together are longer than the schedule's {total:,} steps")
    milestones = counted.get("milestones", [])
    if milestones != sorted(milestones):
        refuse("milestones", "they must be in rising order")
    if curve.function is piecewise and len(counted["values"]) != len(milestones) + 1:
        refuse("values", f"expected {len(milestones) + 1} rates, one more than the milestones")
