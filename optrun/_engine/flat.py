"""A small model's tensors as one vector, so that an eager step calls its rule only once."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optrun._engine.eager import Eager
from optrun._engine.runner import State, Watched
from optrun._engine.stack import Stack
from optrun._models.protocol import Weights
from optrun._models.size import Shape
from optrun._problems.base import Gradients, Objective
from optrun._updates.param import Param

FLAT = "all"  # the name of the one tensor


class Flat(Eager):
    def _make_stack(self, state: State | None) -> Stack:
        self.joined = _Joined(self.setup.objective, self.setup.specs[0].problem.size.tensors)
        param = partial(_FlatParam, self.joined.sizes)
        return Stack(replace(self.setup, objective=self.joined), state, param)

    @contextmanager
    def watching(self) -> Iterator[Watched]:
        with super().watching() as watched:
            yield watched
        if watched.grads:
            watched.grads = self.joined.parts(watched.grads)

    def weights(self) -> Weights:
        return self.joined.parts(super().weights())

    def evaluated_weights(self, t: int) -> Weights:
        return self.joined.parts(super().evaluated_weights(t))


class _Joined(Objective):
    """An objective whose tensors are all trained, and all get a gradient."""

    def __init__(self, objective: Objective, shapes: dict[str, Shape]) -> None:
        self.objective, self.shapes = objective, shapes
        self.sizes = [math.prod(shape) for shape in shapes.values()]
        self.trainable, self.constants = [FLAT], objective.constants

    def parts(self, weights: Weights) -> Weights:
        pieces = zip(self.shapes.items(), weights[FLAT].split_with_sizes(self.sizes, 1), strict=True)
        return {name: part.unflatten(1, shape) if len(shape) > 1 else part for (name, shape), part in pieces}

    def initial_weights(self, seed: int) -> Weights:
        return {FLAT: torch.cat([each.flatten() for each in self.objective.initial_weights(seed).values()])}

    def draw(self, seed: int, start: int, stop: int) -> np.ndarray:
        return self.objective.draw(seed, start, stop)

    def gradients(self, weights: Weights, constants: Sequence[Tensor], drawn: Tensor) -> Gradients:
        losses, grads, readings = self.objective.gradients(self.parts(weights), constants, drawn)
        return Gradients(losses, {FLAT: torch.cat([each.flatten(1) for each in grads.values()], 1)}, readings)

    def evaluate(self, weights: Weights, splits: Sequence[str]) -> dict[str, list[float]]:
        return self.objective.evaluate(self.parts(weights), splits)


class _FlatParam(Param):
    """Keeps the tensors apart where a trust ratio needs it."""

    def __init__(self, sizes: list[int], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.sizes = sizes

    def norm(self, x: Tensor, order: float = 2) -> Tensor:
        return torch.stack(
            [torch.linalg.vector_norm(part, order, 1) for part in x.split_with_sizes(self.sizes, 1)], 1
        )

    def spread(self, factor: Tensor) -> Tensor:
        columns = zip(factor.split(1, 1), self.sizes, strict=True)
        return torch.cat([column.expand(-1, size) for column, size in columns], 1)
