"""What a probe is given, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from optrun._models.protocol import Weights
from optrun._problems.base import Sample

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
    reseed: Callable[[int], None]  # seeds the generators for a batch, given its first example

    @cached_property
    def point(self) -> Tensor:
        """Return the trained weights as [trials, parameters]."""
        return torch.cat([as_rows(self.weights[name]) for name in self.trainable], 1)

    def gradient(
        self, places: Tensor, repeats: int = 1, keeps_graph: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the gradient on the examples at `places`, and the graph's leaves. Trials may be repeated."""
        weights = {name: tensor.repeat_interleave(repeats, 0) for name, tensor in self.weights.items()}
        self.reseed(int(places[0, 0]))  # so that code which draws numbers is the same function at each call
        losses, leaves = self.sample().losses(weights, places)
        return derivative(losses, leaves, keeps_graph), leaves


def derivative(values: Tensor, leaves: list[Tensor], keeps_graph: bool = False) -> Tensor:
    """Return the gradient of each trial's value, as [trials, parameters]."""
    if values.requires_grad:  # trials share no weights, so the gradient of their sum holds each one's own
        parts = torch.autograd.grad(
            values.sum(), leaves, retain_graph=True, create_graph=keeps_graph, materialize_grads=True
        )
    else:
        parts = tuple(map(torch.zeros_like, leaves))
    return torch.cat([part.reshape(len(values), part.numel() // len(values)) for part in parts], 1)


def as_rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(len(tensor), tensor.shape[1:].numel())
