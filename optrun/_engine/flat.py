"""A small model's tensors joined into vectors, so that an eager step calls its rule only once for each.

Tensors share a vector if the options treat them alike. Without patterns, there is one.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from optrun._engine.eager import Eager, Stack
from optrun._engine.runner import Buffers, RunnerState, StepDetails
from optrun._models.protocol import Weights
from optrun._models.size import Shape
from optrun._spec.spec import scaled_roles
from optrun._updates.param import Param


class Flat(Eager):
    def _make_stack(self, state: RunnerState | None) -> Stack:
        spec = self.setup.specs[0]
        shapes, groups = spec.problem.size.tensors, spec.tensors_treated_alike(scaled_roles(self.setup.specs))
        # A vector goes by the name of its first tensor, and so gets that tensor's treatment.
        self.layouts = {names[0]: Layout({name: shapes[name] for name in names}) for names in groups}
        weights = state.weights if state else self.setup.initial_weights()
        vectors = {first: layout.join(weights) for first, layout in self.layouts.items()}
        buffers = {
            first: layout.join_state(state.buffers) if state else {} for first, layout in self.layouts.items()
        }
        stack = Stack(self.setup, RunnerState(vectors, buffers))
        stack.param_types = {
            first: partial(_FlatParam, layout.sizes) for first, layout in self.layouts.items()
        }
        grads = {first: torch.empty_like(vector) for first, vector in vectors.items()}
        bound = self.setup.objective.bind(self._split(vectors), self._split(grads))
        stack.gradients = lambda weights, constants, drawn: bound(drawn)._replace(by_name=grads)
        return stack

    def _split(self, vectors: Weights) -> Weights:
        """Return a view for each tensor, in the model's order."""
        views: Weights = {}
        for first, layout in self.layouts.items():
            views |= layout.split(vectors[first])
        return {name: views[name] for name in self.setup.specs[0].problem.size.tensors}

    @contextmanager
    def inspecting(self) -> Iterator[StepDetails]:
        with super().inspecting() as details:
            yield details
        if details.grads:
            details.grads = self._split(details.grads)

    def weights(self) -> Weights:
        return self._split(self.stack.weights)

    def evaluated_weights(self, t: int) -> Weights:
        return self._split(self.stack.evaluated_weights(t))

    def state(self) -> RunnerState:
        weights, buffers = self.weights(), Buffers()
        for first, layout in self.layouts.items():
            buffers |= layout.split_state(self.stack.buffers[first])
        return RunnerState(weights, {name: buffers[name] for name in weights}, without_adamw=list(weights))


class Layout:
    """Where each tensor lies in a vector, which is [trials, parameters]."""

    def __init__(self, shapes: dict[str, Shape]) -> None:
        self.shapes, self.sizes = shapes, [math.prod(shape) for shape in shapes.values()]

    def join(self, tensors: Weights) -> Tensor:
        return torch.cat([tensors[name].flatten(1) for name in self.shapes], 1)

    def split(self, vector: Tensor) -> Weights:
        """Return a view for each tensor."""
        pieces = zip(self.shapes.items(), vector.split_with_sizes(self.sizes, 1), strict=True)
        return {name: part.unflatten(1, shape) if len(shape) > 1 else part for (name, shape), part in pieces}

    def split_state(self, state: dict[str, Tensor]) -> Buffers:
        """Give each tensor its part of the state that has the vector's shape, and a copy of any other."""
        buffers: Buffers = {name: {} for name in self.shapes}
        for key, value in state.items():
            if value.shape[1:] == (sum(self.sizes),):
                parts = self.split(value)
            elif value.shape[1:] == (1,):  # `p.scalar_state`, which has as many axes as its weight
                parts = {name: value.view(-1, *[1] * len(self.shapes[name])).clone() for name in buffers}
            else:
                parts = {name: value.clone() for name in buffers}
            for name, part in parts.items():
                buffers[name][key] = part
        return buffers

    def join_state(self, buffers: Buffers) -> dict[str, Tensor]:
        """Undo `split_state`."""
        state = {}
        for key, first in buffers[next(iter(self.shapes))].items():
            parts = {name: buffers[name][key] for name in self.shapes}
            if all(parts[name].shape[1:] == shape for name, shape in self.shapes.items()):
                state[key] = self.join(parts)
            elif all(parts[name].shape[1:] == (1,) * len(shape) for name, shape in self.shapes.items()):
                state[key] = first.flatten(1)
            else:
                state[key] = first
        return state


class _FlatParam(Param):
    """Keeps the tensors apart where a trust ratio needs it."""

    def __init__(self, sizes: list[int], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.sizes = sizes

    def norm(self, x: Tensor, order: float = 2) -> Tensor:
        parts = x.split_with_sizes(self.sizes, 1)
        return torch.stack([torch.linalg.vector_norm(part, order, 1) for part in parts], 1)

    def clipping_norm(self, x: Tensor, order: float) -> Tensor:
        return super().norm(x, order)

    def spread(self, factor: Tensor) -> Tensor:
        columns = zip(factor.split(1, 1), self.sizes, strict=True)
        return torch.cat([column.expand(-1, size) for column, size in columns], 1)
