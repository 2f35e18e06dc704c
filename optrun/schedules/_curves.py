"""The built-in curves. Each is called from the end of warmup on.

A curve names what it needs of `step`, `lr`, `floor`, `warmup_steps` and `total_steps`; its other
parameters are its options. In the formulas s is the step, W the warmup, T the total, and x is
(s − W)/(T − W), held at 1 after the end.
"""

import math
from bisect import bisect_left, bisect_right
from typing import Annotated, Any, Literal

from optrun._schema.options import (
    NON_NEGATIVE,
    Duration,
    Durations,
    NonNegative,
    Period,
    Positive,
    PositiveCount,
    UnitInterval,
    list_of,
)
from optrun.schedules._expression import Expression, evaluate

Rates = Annotated[Any, list_of(NON_NEGATIVE, range(1, 10**9))]
DecayShape = Literal["cos", "linear", "sqrt"]


def _progress(step: float, start: float, end: float) -> float:
    return 1.0 if step >= end else (step - start) / (end - start)


def _anneal(start: float, end: float, x: float, shape: str) -> float:
    if shape == "cos":
        remaining = (1 + math.cos(math.pi * x)) / 2
    else:
        remaining = 1 - (x if shape == "linear" else x**0.5)
    # Weighting both ends, rather than adding their difference to one, makes both exact.
    return start * remaining + end * (1 - remaining)


def constant(lr: float) -> float:
    """lr"""
    return lr


def cosine(
    step: int, lr: float, floor: float, warmup_steps: int, total_steps: int, periodic: bool = False
) -> float:
    """floor + (lr − floor)·(1 + cos πx)/2. With `periodic`, x grows past 1 and the rate rises again."""
    if periodic and total_steps > warmup_steps:
        return _anneal(lr, floor, (step - warmup_steps) / (total_steps - warmup_steps), "cos")
    return _anneal(lr, floor, _progress(step, warmup_steps, total_steps), "cos")


def linear(step: int, lr: float, floor: float, warmup_steps: int, total_steps: int) -> float:
    """floor + (lr − floor)·(1 − x)"""
    return _anneal(lr, floor, _progress(step, warmup_steps, total_steps), "linear")


def polynomial(
    step: int,
    lr: float,
    floor: float,
    warmup_steps: int,
    total_steps: int,
    power: Positive = 1.0,
    cycle: bool = False,
    cycle_from_one: bool = False,
) -> float:
    """floor + (lr − floor)·(1 − x)^power.

    With `cycle`, the end moves on by T − W each time it is passed; `cycle_from_one` then gives
    the first step the rate of the second.
    """
    done, length = step - warmup_steps, total_steps - warmup_steps
    if cycle and length:
        done = max(done, cycle_from_one)
        length *= max(1, math.ceil(done / length))
    return _anneal(floor, lr, (1 - _progress(done, 0, length)) ** power, "linear")


def step(
    step: int, lr: float, floor: float, step_size: Period, gamma: NonNegative = 0.1, drop_after: bool = False
) -> float:
    """lr·gamma^⌊s/step_size⌋, and at least the floor. With `drop_after`, each drop comes one step later."""
    drops = max(0, step - drop_after) // step_size
    return max(floor, lr * gamma**drops) if drops else lr


def multistep(
    step: int,
    lr: float,
    floor: float,
    milestones: Durations,
    gamma: NonNegative = 0.1,
    drop_after: bool = False,
) -> float:
    """lr·gamma^k, where k counts the milestones ≤ s (< s with `drop_after`), and at least the floor."""
    drops = (bisect_left if drop_after else bisect_right)(milestones, step)
    return max(floor, lr * gamma**drops)


def piecewise(step: int, milestones: Durations, values: Rates) -> float:
    """values[k], where k counts the milestones ≤ s. The values are absolute rates."""
    return values[bisect_right(milestones, step)]


def table(step: int, values: Rates) -> float:
    """values[s], and the last value after the end. The values are absolute rates."""
    return values[min(step, len(values) - 1)]


def exponential(
    step: int, lr: float, floor: float, warmup_steps: int, gamma: NonNegative, step_size: Period = 1
) -> float:
    """lr·gamma^((s − W)/step_size), and at least the floor."""
    return max(floor, lr * gamma ** ((step - warmup_steps) / step_size))


def natural_exp(
    step: int, lr: float, floor: float, warmup_steps: int, gamma: NonNegative, step_size: Period = 1
) -> float:
    """lr·exp(−gamma·(s − W)/step_size), and at least the floor."""
    return max(floor, lr * math.exp(-gamma * (step - warmup_steps) / step_size))


def inverse_sqrt(
    step: int, lr: float, floor: float, warmup_steps: int, timescale: Period | None = None
) -> float:
    """lr·√(c/(c + s − W)), and at least the floor. c is `timescale`, or else W, or else 1."""
    scale = timescale or warmup_steps or 1
    return max(floor, lr * math.sqrt(scale / (scale + step - warmup_steps)))


def cosine_restarts(
    step: int,
    lr: float,
    floor: float,
    warmup_steps: int,
    period: Period,
    period_multiplier: PositiveCount = 1,
) -> float:
    """A cosine from lr to the floor over `period`, then again, each `period_multiplier` times longer."""
    done = step - warmup_steps
    while period_multiplier > 1 and done >= period:
        done, period = done - period, period * period_multiplier
    return _anneal(lr, floor, done % period / period, "cos")


def wsd(
    step: int,
    lr: float,
    floor: float,
    warmup_steps: int,
    total_steps: int,
    decay_steps: Duration = "20%",
    decay_shape: DecayShape = "linear",
) -> float:
    """Warmup, stable, decay: lr until T − decay_steps, then down to the floor at T."""
    start = total_steps - decay_steps
    return lr if step < start else _anneal(lr, floor, _progress(step, start, total_steps), decay_shape)


def one_cycle(
    step: int,
    lr: float,
    warmup_steps: int,
    total_steps: int,
    pct_start: UnitInterval = 0.3,
    div_factor: Positive = 25.0,
    final_div_factor: Positive = 1e4,
    anneal_strategy: Literal["cos", "linear"] = "cos",
    three_phase: bool = False,
) -> float:
    """From lr/div_factor up to lr over the share `pct_start`, then down to lr/div_factor/final_div_factor.

    With `three_phase` it first returns to lr/div_factor as quickly as it rose.
    """
    done, length, first = step - warmup_steps, total_steps - warmup_steps, lr / div_factor
    peak = pct_start * length - 1
    phases = [(peak, lr), (2 * peak, first)] if three_phase else [(peak, lr)]
    phases.append((length - 1, first / final_div_factor))
    start, rate = 0.0, first
    for end, target in phases:
        if done <= end:
            return _anneal(rate, target, _progress(done, start, end), anneal_strategy)
        start, rate = end, target
    return rate


def cyclic(
    step: int,
    lr: float,
    floor: float,
    warmup_steps: int,
    step_size_up: Period,
    step_size_down: Duration | None = None,
    mode: Literal["triangular", "triangular2", "exp_range"] = "triangular",
    gamma: UnitInterval = 1.0,
) -> float:
    """Triangles from the floor to lr.

    `triangular2` halves each next one, and `exp_range` scales them by gamma^(s − W).
    """
    down = step_size_up if step_size_down is None else step_size_down
    cycles, within = divmod(step - warmup_steps, step_size_up + down)
    height = within / step_size_up if within <= step_size_up else 1 - (within - step_size_up) / down
    if mode != "triangular":
        height *= 0.5**cycles if mode == "triangular2" else gamma ** (step - warmup_steps)
    return _anneal(floor, lr, height, "linear")


def range_test(
    step: int, lr: float, warmup_steps: int, total_steps: int, start_ratio: Positive = 1e-4
) -> float:
    """Rises geometrically from lr·start_ratio to lr at the last step. Watch where the loss falls."""
    return lr * start_ratio ** (1 - _progress(step, warmup_steps, total_steps - 1))


def expression(
    step: int, lr: float, warmup_steps: int, expression: Expression, total_steps: int = 0
) -> float:
    """lr times an arithmetic expression in `step`, `warmup_steps` and `total_steps`."""
    return lr * evaluate(expression, step, warmup_steps, total_steps)


CURVES = (
    *(constant, cosine, linear, polynomial, step, multistep, piecewise, table, exponential, natural_exp),
    *(inverse_sqrt, cosine_restarts, wsd, one_cycle, cyclic, range_test, expression),
)
ABSOLUTE = (piecewise, table)  # these hold their own rates, and take no lr
