"""Measures the outputs of the layers of the user's module. A layer is a module that holds parameters."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from optrun._models.protocol import Weights, mean_squares


def squares_in(module: nn.Module, forward: Callable[[], Any]) -> Weights:
    """Return the mean square of each layer's output in `forward`, as [1]. Of a tuple, the first counts."""
    calls: dict[str, list[Tensor]] = {}

    def record(name: str, layer: nn.Module, inputs: Any, outputs: Any) -> None:
        first = outputs[0] if isinstance(outputs, tuple | list) and outputs else outputs
        if isinstance(first, Tensor) and first.is_floating_point():
            calls.setdefault(name, []).append(mean_squares(first[None]))

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            holds_parameters = list(layer.parameters(recurse=False)) or is_parametrized(layer)
            if holds_parameters and "parametrizations" not in name.split("."):
                hooks.enter_context(layer.register_forward_hook(partial(record, name or "model")))
        forward()
    return {name: torch.stack(squares).mean(0) for name, squares in calls.items()}
