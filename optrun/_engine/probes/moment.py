"""What a probe is given, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from optrun._models.protocol import Weights
from optrun._problems.sample import Sample

WHOLE_MODEL = ""  # in place of a tensor's name
Readings = dict[tuple[str, str], Tensor]  # [trials], by name and tensor


@dataclass
class Moment:
    """A stack just after a probed step. The tensors are copies, in at least float32."""

    before: Weights
    weights: Weights
    grads: Weights  # of that step's batch, at the weights before it
    trainable: list[str]
    activations: int  # values that one trial computes for one example
    sample: Callable[[], Sample]  # made when it is first needed
    reseed: Callable[[], None]

    @cached_property
    def point(self) -> Tensor:
        """The trained weights as [trials, parameters]."""
        return torch.cat([as_rows(self.weights[name]) for name in self.trainable], 1)

    def gradient(self, point: Tensor, places: Tensor, is_differentiable: bool = False) -> Tensor:
        """Of the sample's loss. `point` may hold each trial several times in a row."""
        repeats = len(point) // len(self.point)
        fixed = {name: each for name, each in self.weights.items() if name not in self.trainable}
        weights = {name: each.repeat_interleave(repeats, 0) for name, each in fixed.items()}
        shapes = [self.weights[name].shape[1:] for name in self.trainable]
        parts = point.split_with_sizes([shape.numel() for shape in shapes], 1)
        for name, part, shape in zip(self.trainable, parts, shapes, strict=True):
            weights[name] = part.reshape(len(point), *shape)
        self.reseed()  # so that code which draws numbers is the same function at each call
        return derivative(self.sample().losses(weights, places).sum(), point, is_differentiable)


def derivative(total: Tensor, point: Tensor, is_differentiable: bool = False) -> Tensor:
    """Trials share no weights, so that of a sum over trials holds each one's own. The graph is kept."""
    if not total.requires_grad:
        return torch.zeros_like(point)
    return torch.autograd.grad(
        total, point, retain_graph=True, create_graph=is_differentiable, materialize_grads=True
    )[0]


def as_rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(len(tensor), tensor.shape[1:].numel())
