"""A small model's tensors as one vector, so that an eager step calls its rule only once."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from optrun._models.stacked import Sequential, Weights
from optrun._rules.base import PATTERN_OPTIONS, Rule
from optrun._updates.param import Param

FLAT = "all"  # the name of the one tensor
_MOST_ELEMENTS = 2**17  # in the whole stack; beyond this the calls no longer matter


def can_flatten(rule: Rule, options: Mapping[str, Any], elements: int) -> bool:
    tells_tensors_apart = any(
        options.get(name) for name in (*PATTERN_OPTIONS, "clip_norm", "clip_norm_per_tensor")
    )
    return rule.elementwise and not rule.noisy and not tells_tensors_apart and elements <= _MOST_ELEMENTS


class FlatModel:
    def __init__(self, model: Sequential) -> None:
        self.model, self.trainable = model, [FLAT]
        self.shapes = {name: each.shape for name, each in model.initial_weights(0).items()}
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]

    def initial_weights(self, seed: int) -> Weights:
        return {FLAT: torch.cat([each.flatten() for each in self.model.initial_weights(seed).values()])}

    def _split(self, flat: Tensor) -> Weights:
        parts = zip(self.shapes.items(), flat.split_with_sizes(self.sizes, -1), strict=True)
        return {name: part.unflatten(-1, shape) if len(shape) > 1 else part for (name, shape), part in parts}

    def forward(self, weights: Weights, x: Tensor, training: bool) -> Tensor:
        return self.model.forward(self._split(weights[FLAT]), x, training)

    def state_dict(self, weights: Weights) -> Weights:
        return {name: each.clone() for name, each in self._split(weights[FLAT]).items()}

    def param(self, *arguments: Any) -> Param:
        p = _FlatParam(*arguments)
        p.sizes = self.sizes
        return p


class _FlatParam(Param):
    """Keeps the tensors apart where a trust ratio needs it."""

    sizes: list[int]

    def norm(self, x: Tensor, order: float = 2) -> Tensor:
        return torch.stack(
            [torch.linalg.vector_norm(part, order, 1) for part in x.split_with_sizes(self.sizes, 1)], 1
        )

    def spread(self, factor: Tensor) -> Tensor:
        columns = zip(factor.split(1, 1), self.sizes, strict=True)
        return torch.cat([column.expand(-1, size) for column, size in columns], 1)
