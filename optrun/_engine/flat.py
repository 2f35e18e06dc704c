"""A small model's tensors as one vector, so that an eager step calls its rule only once."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from optrun._engine.eager import Eager, Stack
from optrun._engine.runner import Buffers, RunnerState, StepDetails
from optrun._models.protocol import Weights
from optrun._models.size import Shape
from optrun._problems.base import Gradients, Objective
from optrun._updates.param import Param

_VECTOR = "all"  # its name within the stack


class Flat(Eager):
    def _make_stack(self, state: RunnerState | None) -> Stack:
        self.layout = layout = Layout(self.setup.specs[0].problem.size.tensors)
        vector = _join(state.weights if state else self.setup.initial_weights())
        buffers = layout.join_state(state.buffers) if state else {}
        joined = RunnerState({_VECTOR: vector}, {_VECTOR: buffers})
        stack = Stack(self.setup, joined, partial(_FlatParam, layout.sizes))
        stack.gradients = partial(_flat_gradients, self.setup.objective, layout)
        return stack

    @contextmanager
    def inspecting(self) -> Iterator[StepDetails]:
        with super().inspecting() as details:
            yield details
        if details.grads:
            details.grads = self.layout.split(details.grads[_VECTOR])

    def weights(self) -> Weights:
        return self.layout.split(self.stack.weights[_VECTOR])

    def evaluated_weights(self, t: int) -> Weights:
        return self.layout.split(self.stack.evaluated_weights(t)[_VECTOR])

    def state(self) -> RunnerState:
        buffers = self.layout.split_state(self.stack.buffers[_VECTOR])
        return RunnerState(self.weights(), buffers, without_adamw=list(buffers))


def _join(tensors: Weights) -> Tensor:
    return torch.cat([tensor.flatten(1) for tensor in tensors.values()], 1)


class Layout:
    """Where each tensor lies in the vector, which is [trials, parameters]."""

    def __init__(self, shapes: dict[str, Shape]) -> None:
        self.shapes, self.sizes = shapes, [math.prod(shape) for shape in shapes.values()]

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
        for key, first in next(iter(buffers.values())).items():
            parts = {name: buffers[name][key] for name in self.shapes}
            if all(parts[name].shape[1:] == shape for name, shape in self.shapes.items()):
                state[key] = _join(parts)
            elif all(parts[name].shape[1:] == (1,) * len(shape) for name, shape in self.shapes.items()):
                state[key] = first.flatten(1)
            else:
                state[key] = first
        return state


def _flat_gradients(
    objective: Objective, layout: Layout, weights: Weights, constants: Sequence[Tensor], drawn: Tensor
) -> Gradients:
    """Return the gradient of the vector. Each of the objective's tensors must be trained, and get one."""
    found = objective.gradients(layout.split(weights[_VECTOR]), constants, drawn)
    return found._replace(by_name={_VECTOR: _join(found.by_name)})


class _FlatParam(Param):
    """Keeps the tensors apart where a trust ratio needs it."""

    def __init__(self, sizes: list[int], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.sizes = sizes

    def norm(self, x: Tensor, order: float = 2) -> Tensor:
        parts = x.split_with_sizes(self.sizes, 1)
        return torch.stack([torch.linalg.vector_norm(part, order, 1) for part in parts], 1)

    def spread(self, factor: Tensor) -> Tensor:
        columns = zip(factor.split(1, 1), self.sizes, strict=True)
        return torch.cat([column.expand(-1, size) for column, size in columns], 1)
