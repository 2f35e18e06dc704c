"""What all models share: their weights, their base class, and recomputing layers to save memory."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

Weights = dict[str, Tensor]  # each with a leading trial axis, unless it is said to be one trial's
LossOf = Callable[[Tensor], Tensor]  # from outputs to each trial's loss


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype of state and arithmetic, which is at least float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def copies_of(tensors: Weights) -> Weights:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def with_own_memory(tensors: Weights) -> Weights:
    """Copy the tensors that are views of a larger one, as those in a flat runner's checkpoint are."""
    return {
        name: x.clone(memory_format=torch.contiguous_format) if x.nbytes < x.untyped_storage().nbytes() else x
        for name, x in tensors.items()
    }


class Model(ABC):
    """A map from inputs [trials or 1, batch, features] to outputs [trials, outputs, batch].

    On text, inputs are [trials or 1, batch, context], and outputs [trials, vocabulary, batch·context].
    """

    trainable: list[str]

    @abstractmethod
    def initial_weights(self, seed: int) -> Weights:
        """Return one trial's tensors, without a trial axis."""

    @abstractmethod
    def predict(self, weights: Weights, x: Tensor) -> Tensor: ...

    def gradients(self, weights: Weights, x: Tensor, loss_of: LossOf) -> tuple[Tensor, Weights]:
        """Return each trial's training loss, and the gradient of each tensor that the loss depends on."""
        leaves = {name: weights[name] for name in self.trainable}
        keeps_graph = leaves[self.trainable[0]].requires_grad
        if not keeps_graph:
            leaves = {name: tensor.detach().requires_grad_() for name, tensor in leaves.items()}
        with torch.enable_grad():
            losses = loss_of(self.predict(weights | leaves, x))
            # Trials share no weights, so the gradient of their summed losses holds each trial's own.
            grads = torch.autograd.grad(
                losses.sum(), list(leaves.values()), allow_unused=True, create_graph=keeps_graph
            )
        by_name = {name: grad for name, grad in zip(leaves, grads, strict=True) if grad is not None}
        return losses if keeps_graph else losses.detach(), by_name

    def predict_with_graph(self, weights: Weights, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the outputs in training, and the leaves of their graph: one for each trained tensor."""
        leaves = {name: weights[name].detach().requires_grad_() for name in self.trainable}
        return self.predict(weights | leaves, x), list(leaves.values())

    def evaluating(self, weights: Weights) -> AbstractContextManager[None]:
        """Return a block within which `predict` runs on these weights in evaluation mode."""
        return nullcontext()

    def refit_statistics(self, weights: Weights, batches: Iterable[Tensor]) -> Weights:
        """Return the weights, with any running statistics measured afresh on these inputs."""
        return weights

    def state_dict(self, weights: Weights) -> Weights:
        """Return what `model.pt` holds, given one trial's tensors."""
        return weights

    @abstractmethod
    def layer_squares(self, weights: Weights, x: Tensor) -> Weights:
        """Return by name the mean square of each layer's output in training, as [trials]."""


def mean_squares(outputs: Tensor) -> Tensor:
    return outputs.reshape(len(outputs), -1).square().mean(1)


def _ignore(layer: str, outputs: Tensor) -> None:
    pass


class BuiltInModel(Model):
    """Its forward pass may put factors on some tensors, as muP does. `model.pt` has them multiplied in."""

    watcher: Callable[[str, Tensor], None] = staticmethod(_ignore)  # is shown each layer's outputs

    @abstractmethod
    def factors(self) -> dict[str, Tensor]:
        """Return those factors by the tensor's name, each in a shape that broadcasts against it."""

    def state_dict(self, weights: Weights) -> Weights:
        return weights | {name: weights[name] * x.to(weights[name]) for name, x in self.factors().items()}

    def weights_in(self, state_dict: Weights) -> Weights:
        """Undo `state_dict`."""
        weights = {name: state_dict[name].detach().double() for name in self.trainable}
        return weights | {name: weights[name] / x for name, x in self.factors().items()}

    def layer_squares(self, weights: Weights, x: Tensor) -> Weights:
        watched, squares = copy.copy(self), {}
        watched.watcher = lambda layer, outputs: squares.update({layer: mean_squares(outputs)})
        watched.predict(weights, x)
        return squares


def recomputing(layers: Callable[[Weights, Tensor], Tensor], weights: Weights, h: Tensor) -> Tensor:
    """Return `layers(weights, h)`, and keep only its inputs. `weights` are just those that the layers use.

    The backward pass computes the activations again. torch.utils.checkpoint would keep every layer's graph
    and import the compiler, which for a small model costs much of what is saved.
    """

    def call_with_tensors(given: Tensor, *tensors: Tensor) -> Tensor:
        return layers(dict(zip(weights, tensors, strict=True)), given)

    return _Recomputed.apply(call_with_tensors, h, *weights.values())


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        ctx.function = function
        ctx.save_for_backward(*inputs)
        return function(*inputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [x.detach().requires_grad_(x.requires_grad) for x in ctx.saved_tensors]
        with torch.enable_grad():
            # Passing `grad` to autograd itself would import sympy.
            product = (ctx.function(*inputs) * grad).sum()
        grads = iter(torch.autograd.grad(product, [x for x in inputs if x.requires_grad]))
        return None, *(next(grads) if x.requires_grad else None for x in inputs)
