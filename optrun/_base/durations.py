"""Durations: a number of updates (500, 1e3), a share (10%) or epochs (3ep)."""

import math
import re
from numbers import Real

from optrun._base.errors import InputError

_DURATION = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(%|ep|)\s*", re.IGNORECASE | re.ASCII)
_LONGEST = 1e15


def parse(value: object) -> int | str:
    """Return the duration in its normal form: an int, or text such as `10%` or `3ep`."""
    match = _DURATION.fullmatch(str(value)) if isinstance(value, str | Real) else None
    if not match or float(match[1]) > _LONGEST:
        raise ValueError
    amount, unit = float(match[1]), match[2].lower()
    if unit:
        return match[1] + unit
    if not amount.is_integer():
        raise ValueError(f"For a share, write {amount * 100:g}%." if amount < 1 else "")
    return int(amount)


def to_steps(name: str, duration: int | str, total: int | None, steps_per_epoch: float | None) -> int:
    """Count the updates in a parsed duration. `name` is for messages."""
    if isinstance(duration, int):
        return duration
    if duration.endswith("%"):
        if total is None:
            raise InputError(f"{name}={duration} is a share, so it needs total_steps.")
        steps = float(duration[:-1]) * total / 100
    else:
        if steps_per_epoch is None:
            raise InputError(
                f"{name}={duration} counts epochs, so it needs a data set, or steps_per_epoch in Python."
            )
        steps = float(duration[:-2]) * steps_per_epoch
    return max(1, math.floor(steps + 0.5)) if steps else 0
