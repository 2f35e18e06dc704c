"""Finds out which inputs a module's outputs depend on, by changing inputs and watching the outputs."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from optrun._base.randomness import fixed_generators
from optrun._models.own import instances
from optrun._models.own.factory import call

_ROUNDING = 1e-5  # of the largest score
_WEIGHT_NOISE = 0.05  # about the size of trained weights
_MOST_PRODUCTS = 2**36  # multiply-adds to spend on cutting windows, so a large model is cut at fewer places
_FEWEST_CUTS = 32
_MANY_CALLS = 10**6


@torch.no_grad()
def perturb_weights(module: nn.Module) -> None:
    """Add noise to the weights. A layer that starts at zero would hide what it passes on once trained."""
    with fixed_generators():
        for tensor in module.parameters():
            if tensor.is_floating_point():
                tensor.add_(torch.randn_like(tensor), alpha=_WEIGHT_NOISE)


@torch.no_grad()
def scores(module: nn.Module, batch: Tensor) -> Tensor:
    """Call the module so that every call draws the same numbers, and leaves it as it was."""
    with fixed_generators(), _WithoutDropout(), instances.undoing_changes(module):
        return call(module, batch)


class _WithoutDropout(TorchFunctionMode):
    """Turns dropout off. In a mixture of experts, one token's route shifts the masks that others get."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is functional.dropout else func(*args, **kwargs or {})


def _has_moved(before: Tensor, after: Tensor) -> Tensor:
    # Scores of -inf, for tokens that are ruled out, do not set the scale.
    return (before - after).abs() > _ROUNDING * before.nan_to_num(0, 0, 0).abs().max()


def is_repeatable(module: nn.Module, batch: Tensor) -> bool:
    return not _has_moved(scores(module, batch), scores(module, batch)).any()


def mixes_examples(module: nn.Module, batch: Tensor) -> bool:
    """Say whether either half of a batch changes the other's scores."""
    before, half = scores(module, batch), len(batch) // 2
    first, second = slice(half), slice(half, None)
    for kept, replaced in ((first, second), (second, first)) if half else ():
        changed = batch.clone()
        changed[replaced] = batch[kept][0]
        if _has_moved(before, scores(module, changed))[kept].any():
            return True
    return False


def sees_later_tokens(module: nn.Module, batch: Tensor, vocabulary: int, products: int) -> bool:
    """Change each window from some cut onwards, and see whether a score before that cut follows.

    Each cut is tried, since a module may leak only within blocks. `products` is the cost of one window.
    """
    windows, context = batch.shape
    affordable = max(_FEWEST_CUTS, _MOST_PRODUCTS // max(1, products))
    cuts = torch.from_numpy(np.random.default_rng(0).permutation(np.arange(1, context))[:affordable])
    before = scores(module, batch)
    # Windows that are kept apart can each try a cut of their own.
    for some_cuts in cuts.split(1 if mixes_examples(module, batch) else windows):
        count = len(some_cuts)
        is_later = torch.arange(context) >= some_cuts[:, None]
        changed = batch.clone()
        changed[:count] = (batch[:count] + is_later) % vocabulary
        if _has_moved(before, scores(module, changed))[:count][~is_later].any():
            return True
    return False


def counter_outside(module: nn.Module, batch: Tensor) -> str | None:
    """Return the name of a global or class attribute that a call changes, and that changes the scores.

    All trials would share such a counter, and no checkpoint would have it.
    """
    before = list(_numbers_around(module))
    first = scores(module, batch)
    for owner, name, old in before:
        if change := getattr(owner, name) - old:
            setattr(owner, name, old + change * _MANY_CALLS)
            try:
                later = scores(module, batch)
            finally:
                setattr(owner, name, old)
            if _has_moved(first, later).any():
                return f"{owner.__name__}.{name}"
    return None


def _numbers_around(module: nn.Module) -> Iterator[tuple[Any, str, float]]:
    classes = dict.fromkeys(cls for layer in module.modules() for cls in type(layer).__mro__)
    files = dict.fromkeys(sys.modules[cls.__module__] for cls in classes if cls.__module__ in sys.modules)
    for owner in (*classes, *files):
        for name, value in vars(owner).items():
            if type(value) in (int, float) and math.isfinite(value):
                yield owner, name, value
