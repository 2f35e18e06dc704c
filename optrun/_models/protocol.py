"""What a model gives to the problem that it is part of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

Weights = dict[str, Tensor]  # each with a leading trial axis, unless it is said to be one trial's
LossOf = Callable[[Tensor], Tensor]  # from outputs to each trial's loss


class Model(ABC):
    """Inputs are [trials or 1, batch, features], and outputs [trials, outputs, batch].

    On text, inputs are [trials or 1, batch, context], and outputs [trials, vocabulary, batch·context].
    """

    trainable: list[str]

    @abstractmethod
    def initial_weights(self, seed: int) -> Weights:
        """One trial's tensors."""

    @abstractmethod
    def predict(self, weights: Weights, x: Tensor) -> Tensor: ...

    def gradients(self, weights: Weights, x: Tensor, loss_of: LossOf) -> tuple[Tensor, Weights]:
        """Each trial's loss in training, and the gradient of each tensor that the loss depends on."""
        return differentiate(lambda at: loss_of(self.predict(at, x)), weights, self.trainable)

    def differentiable(self, weights: Weights, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the outputs in training, and the leaves of their graph: one for each trained tensor."""
        leaves = {name: weights[name].detach().requires_grad_() for name in self.trainable}
        return self.predict(weights | leaves, x), list(leaves.values())

    def evaluating(self, weights: Weights) -> AbstractContextManager[None]:
        """Within this block, `predict` evaluates these weights."""
        return nullcontext()

    def refit_statistics(self, weights: Weights, batches: Iterable[Tensor]) -> Weights:
        """The weights, with any running statistics measured afresh on these inputs."""
        return weights

    def state_dict(self, weights: Weights) -> Weights:
        """What `model.pt` holds, given one trial's tensors."""
        return weights


def differentiate(
    losses_at: Callable[[Weights], Tensor], weights: Weights, trainable: list[str]
) -> tuple[Tensor, Weights]:
    """Trials share no weights, so the gradient of their summed losses holds each trial's own."""
    keeps_graph = weights[trainable[0]].requires_grad
    leaves = {
        name: weights[name] if keeps_graph else weights[name].detach().requires_grad_() for name in trainable
    }
    with torch.enable_grad():
        losses = losses_at(weights | leaves)
        grads = torch.autograd.grad(
            losses.sum(), list(leaves.values()), allow_unused=True, create_graph=keeps_graph
        )
    by_name = {name: grad for name, grad in zip(leaves, grads, strict=True) if grad is not None}
    return losses if keeps_graph else losses.detach(), by_name
