"""Learning-rate schedules as plain functions of the step. Importing this does not load torch."""

from typing import Any

from optrun._base.errors import InputError
from optrun._schema import presets
from optrun.schedules._schedule import Schedule, build, find_curve

__all__ = ["create"]


def create(
    name: str, lr: float | None = None, *, steps_per_epoch: float | None = None, **options: Any
) -> Schedule:
    """Build a schedule from the command line's names and defaults.

    `rate(step)` is the rate of an update, counted from 0. `rate.observe(step, metric)` feeds a plateau
    schedule, and affects `step + 1` onward. `lr` is the peak; `piecewise` and `table` take none.
    """
    node = presets.load_preset("scheduler", name)
    curve = find_curve(node["_target_"])
    if curve.absolute and lr is not None:
        raise InputError(f"lr={lr}: {name} holds absolute rates, so it takes no lr.")
    lr = node.get("_default_lr_") if lr is None else lr
    if lr is None and not curve.absolute:
        raise InputError(f"lr is required: it is the peak rate of {name}.")
    return build(curve, lr or 0.0, presets.option_values(node) | options, steps_per_epoch=steps_per_epoch)
