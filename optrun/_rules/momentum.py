"""Gradient descent with momentum, and the rules that keep only its sign, a part of it, or add noise."""

from typing import Annotated, Any

from optrun._rules.base import Param, Tensor, rule
from optrun._rules.numbers import accumulate, add_scaled, is_zero, where
from optrun._schema.options import (
    FRACTION,
    Count,
    Fraction,
    NonNegative,
    PositiveCount,
    UnitInterval,
    list_of,
)


@rule(elementwise=True, lazy=True, mup="sgd")
def sgd(
    p: Param,
    momentum: Fraction = 0.0,
    nesterov: bool = False,
    dampening: UnitInterval = 0.0,
    dampen_first_step: bool = False,
    lr_in_momentum: bool = False,
) -> Tensor | None:
    """m = momentum·m + (1 − dampening)·g;  w −= lr·m, or with `nesterov` w −= lr·(g + momentum·m).

    With `lr_in_momentum`, lr scales g as it enters m, and not the update.
    """
    if is_zero(momentum):
        return p.grad
    g = p.grad * p.lr if lr_in_momentum else p.grad
    dampening = dampening * (p.t > (0 if dampen_first_step else 1))
    m = accumulate(p.state("m"), g, momentum, 1 - dampening)
    update = g + momentum * m if nesterov else m
    if not lr_in_momentum:
        return update
    p.w.sub_(update)
    return None


@rule(elementwise=True, places_decay=True)
def signum(p: Param, momentum: Fraction = 0.9, decoupled_weight_decay: NonNegative = 0.0) -> Tensor:
    """m = momentum·m + (1 − momentum)·(g + λw);  w −= lr·(sign(m) + decoupled_weight_decay·w).

    Without momentum (signSGD), λ is decoupled too. Bernstein et al., 2018.
    """
    outside = where(momentum == 0, p.weight_decay, 0.0)
    m = p.state("m").lerp_(p.grad + (p.weight_decay - outside) * p.w, 1 - momentum)
    return add_scaled(m.sign(), p.w, decoupled_weight_decay + outside)


@rule(elementwise=True, mup="adam")
def lion(p: Param, beta1: Fraction = 0.9, beta2: Fraction = 0.99) -> Tensor:
    """w −= lr·sign(beta1·m + (1 − beta1)·g);  then m = beta2·m + (1 − beta2)·g. Chen et al., 2023."""
    m = p.state("m")
    direction = m.lerp(p.grad, 1 - beta1).sign_()
    m.lerp_(p.grad, 1 - beta2)
    return direction


@rule(elementwise=True, noisy=True)
def sgld(p: Param, temperature: NonNegative = 1.0) -> None:
    """w += −(lr/2)·g + N(0, variance lr·temperature). Welling and Teh, 2011."""
    add_scaled(p.w, p.grad, -p.lr / 2)
    add_scaled(p.w, p.noise, (p.lr * temperature) ** 0.5)


@rule
def dgc(
    p: Param,
    momentum: Fraction = 0.9,
    nesterov: bool = False,
    sparsity: Annotated[Any, list_of(FRACTION, range(1, 100))] = (0.999,),
    rampup_begin_step: Count = 0,
    rampup_step: PositiveCount = 1,
    min_size: Count = 16384,
) -> Tensor:
    """u = momentum·u + g;  v += u;  the k largest |v| are applied, w −= lr·v, and cleared in u and v.

    k = ⌊size·(1 − sparsity)⌋, going through the list of sparsities in `rampup_step` steps. Tensors under
    `min_size` elements, and steps before `rampup_begin_step`, get plain momentum. Lin et al., 2018.
    """
    u, g, size = p.state("u"), p.grad, p.w[0].numel()
    corrected = momentum * u + g
    plain = g + momentum * corrected if nesterov else corrected
    if size < min_size:
        u.copy_(corrected)
        return plain
    elapsed = p.t - 1 - rampup_begin_step
    velocity = momentum * (u + g) if nesterov else corrected
    v = p.state("v")
    v.copy_(where(elapsed >= 0, v + velocity + g if nesterov else v + velocity, v))
    sent = _largest(v, sparsity, elapsed * len(sparsity) // rampup_step)
    direction = where(elapsed >= 0, v.where(sent, 0), plain)
    u.copy_(where(elapsed >= 0, velocity.where(~sent, 0), corrected))
    v.masked_fill_(sent, 0)
    return direction


def _largest(v: Tensor, sparsity: list[float], phase: Any) -> Tensor:
    """Mark each trial's largest elements. `phase` may be a tensor, so k is a mask and never a shape."""
    import torch
    from numpy import float32

    flat = v.abs().reshape(v.shape[0], -1)
    counts = [int(float32(flat.shape[1]) * (1 - float32(share))) for share in sparsity]
    k = counts[0]
    for index, count in enumerate(counts[1:], 1):
        k = where(phase >= index, count, k)
    top = flat.topk(max(counts), dim=1).indices
    is_kept = (torch.arange(max(counts), device=v.device) < k).expand_as(top)
    return torch.zeros_like(flat, dtype=torch.bool).scatter(1, top, is_kept).view_as(v)
