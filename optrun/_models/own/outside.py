"""Finds a counter that a module keeps outside itself. All trials would share it, and no checkpoint has it."""

import math
import sys
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from optrun._models.own import dependence

_MANY_CALLS = 10**6


def counter_outside(module: nn.Module, batch: Tensor) -> str | None:
    """Return the name of a global or class attribute that a call changes, and that changes the scores."""
    before = list(_numbers_around(module))
    scores = dependence.scores(module, batch)
    for owner, name, old in before:
        if change := getattr(owner, name) - old:
            setattr(owner, name, old + change * _MANY_CALLS)
            try:
                later = dependence.scores(module, batch)
            finally:
                setattr(owner, name, old)
            if dependence.has_moved(scores, later).any():
                return f"{owner.__name__}.{name}"
    return None


def _numbers_around(module: nn.Module) -> Iterator[tuple[Any, str, float]]:
    classes = dict.fromkeys(kind for layer in module.modules() for kind in type(layer).__mro__)
    files = dict.fromkeys(sys.modules[kind.__module__] for kind in classes if kind.__module__ in sys.modules)
    for owner in (*classes, *files):
        for name, value in vars(owner).items():
            if type(value) in (int, float) and math.isfinite(value):
                yield owner, name, value
