"""Arithmetic on a rule's numbers, which are floats or tensors along the trial axis."""

import math
from typing import Any

from optrun._rules.base import Tensor

# torch raises for a factor beyond float32's range, where a trial should just diverge.
_LARGEST_FACTOR = 1e38


def is_zero(number: Any) -> bool:
    """Return whether a number is known to be 0 for every trial, so that work can be skipped."""
    return isinstance(number, int | float) and number == 0


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, bool):
        return if_true if condition else if_false
    import torch

    return torch.where(condition, if_true, if_false)


def log(number: Any) -> Any:
    return math.log(number) if isinstance(number, int | float) else number.log()


def off_mps(x: Any) -> Any:
    """Move a tensor from Apple's GPU, which has no float64 and few factorisations, to the CPU."""
    return x.cpu() if getattr(x, "is_mps", False) else x


def for_matrices(number: Any) -> Any:
    """Make a number broadcast against [trials, rows, columns]."""
    return number if isinstance(number, float) else number.reshape(-1, 1, 1)


def debias(beta: Any, t: Any) -> Any:
    """Return 1 − beta^t, without the cancellation that float32 suffers for a beta near 1."""
    return 1 - beta**t if isinstance(beta, int | float) else -(beta.log() * t).expm1()


def add_scaled(target: Tensor, source: Tensor, factor: Any) -> Tensor:
    """target += factor·source, in place and in one pass."""
    if not isinstance(factor, int | float):
        return target.addcmul_(source, factor)
    if abs(factor) < _LARGEST_FACTOR:
        return target.add_(source, alpha=factor)
    return target.add_(source * factor)


def add_ratio(target: Tensor, numerator: Tensor, denominator: Tensor, factor: Any) -> Tensor:
    """target += factor·numerator/denominator, in place."""
    if isinstance(factor, int | float) and abs(factor) < _LARGEST_FACTOR:
        return target.addcdiv_(numerator, denominator, value=factor)
    return add_scaled(target, numerator / denominator, factor)


def average_square(v: Tensor, g: Tensor, beta: Any) -> Tensor:
    """v = beta·v + (1 − beta)·g², in place."""
    if isinstance(beta, float):
        return v.mul_(beta).addcmul_(g, g, value=1 - beta)
    return v.lerp_(g * g, 1 - beta)


def accumulate(m: Tensor, g: Tensor, momentum: Any, share: Any = 1.0) -> Tensor:
    """m = momentum·m + share·g, in place. As in torch, a momentum of 0 gives g and leaves m as it is."""
    if isinstance(momentum, int | float):
        return add_scaled(m.mul_(momentum), g, share) if momentum else g
    is_on = momentum > 0
    m.mul_(momentum.where(is_on, 1)).addcmul_(g, momentum.sign() * share)
    return m.where(is_on, g)
