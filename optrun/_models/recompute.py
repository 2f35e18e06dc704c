"""Drops the activations of some layers, and computes them again in the backward pass.

torch.utils.checkpoint would keep every layer's graph and import the compiler, which for a small model costs
much of what is saved.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from optrun._models.protocol import Weights


def recomputing(layers: Callable[[Weights, Tensor], Tensor], weights: Weights, h: Tensor) -> Tensor:
    """Return `layers(weights, h)`, and keep only its inputs. `weights` are just those that the layers use."""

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
