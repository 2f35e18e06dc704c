"""What surrounds every rule: scaling, clipping, the place of weight decay, Lookahead and averaging.

The stacked engine, the compiled step and the library all update weights through these functions.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from optrun._rules.base import Rule
from optrun._rules.numbers import add_scaled, debias, is_zero, where
from optrun._updates.param import Param, working_dtype


def update(rule: Rule, params: Sequence[Param]) -> None:
    """One step of all the tensors, except for the rule's `after_step`."""
    set_clip_factors(params)
    for p in params:
        begin(p)
        descend(rule, p)
        finish(rule, p)


def _decayed(p: Param, grad: Tensor, mode: str) -> Tensor:
    if p.options["weight_decay_mode"] != mode or is_zero(p.decay):
        return grad
    return grad.add(p.w, alpha=p.decay) if isinstance(p.decay, float) else grad.addcmul(p.w, p.decay)


def _gradient_to_clip(p: Param) -> Tensor:
    grad, scale, limit = p.grad, p.options["grad_scale"], p.options["clip_value"]
    if grad.dtype != working_dtype(grad.dtype):
        grad = grad.float()
    if isinstance(scale, Tensor) or scale != 1:
        grad = grad * scale
    grad = _decayed(p, grad, "coupled_before_clip")
    return grad if limit is None else grad.clamp(-limit, limit)


def set_clip_factors(params: Sequence[Param]) -> None:
    """Find the factor that clipping by norm puts on each gradient: for each tensor, then over them all."""
    options = params[0].options
    limits = options["clip_norm_per_tensor"], options["clip_norm"]
    if all(limit is None for limit in limits):
        return

    def factor(norm: Tensor, limit: Any) -> Tensor:
        eps, limit = (x.flatten() if isinstance(x, Tensor) else x for x in (options["clip_norm_eps"], limit))
        return (limit / (norm + eps)).clamp(max=1)

    order, device = options["clip_norm_type"], params[0].weight.device
    norms = torch.stack([p.norm(_gradient_to_clip(p), order).flatten().to(device) for p in params])
    factors = torch.ones_like(norms) if limits[0] is None else factor(norms, limits[0])
    if limits[1] is not None:
        factors = factors * factor(torch.linalg.vector_norm(norms * factors, order, dim=0), limits[1])
    for p, each in zip(params, factors, strict=True):
        p.clip_factor = each.reshape(-1, *[1] * len(p.shape)).to(p.w)


def begin(p: Param) -> None:
    if p.options["lookahead_steps"]:
        p.state("lookahead", p.w)


def direction_of(rule: Rule, p: Param) -> Tensor | None:
    """Prepare the gradient, decay the weight if the decay is decoupled, and run the rule."""
    grad = _gradient_to_clip(p)
    p.grad = _decayed(p, grad if p.clip_factor is None else grad * p.clip_factor, "coupled")
    if p.options["weight_decay_mode"] == "decoupled" and not is_zero(p.decay):
        p.w.mul_(1 - p.lr * p.decay)
    return p.call(rule.update)


def descend(rule: Rule, p: Param) -> None:
    direction = direction_of(rule, p)
    if direction is None:
        return
    if rule.trust:
        descend_with_trust(rule, p, direction, p.norm(p.w), p.norm(direction))
    else:
        add_scaled(p.w, direction, -p.lr)


def descend_with_trust(rule: Rule, p: Param, direction: Tensor, weight_norm: Tensor, norm: Tensor) -> None:
    assert rule.trust
    add_scaled(p.w, direction, p.spread(p.call(rule.trust, weight_norm, norm) * -p.lr))


def finish(rule: Rule, p: Param) -> None:
    """Apply Lookahead, update the average, and write the weight back."""
    options = p.options
    if period := options["lookahead_steps"]:
        is_due = p.t % period == 0
        if is_due is not False:
            slow = p.state("lookahead").lerp_(p.w, options["lookahead_alpha"] * is_due)
            p.w.copy_(where(is_due, slow, p.w))
    if options["average"] == "ema":
        # This weight makes the average free of bias from the first step on.
        decay = options["average_decay"]
        p.state("average").lerp_(_rule_weights(rule, p), (1 - decay) / debias(decay, p.t))
    elif options["average"] == "window":
        block, previous = p.state("average_block").add_(_rule_weights(rule, p)), p.state("average_previous")
        is_full = p.t % options["average_window"] == 0
        if is_full is not False:
            previous.copy_(where(is_full, block, previous))
            block.copy_(where(is_full, torch.zeros_like(block), block))
    p.commit()


def _rule_weights(rule: Rule, p: Param) -> Tensor:
    return p.call(rule.averaged) if rule.averaged else p.w


def evaluated_weights(rule: Rule, p: Param) -> Tensor:
    """The weights to evaluate and save after `p.t` steps."""
    if p.options["average"] == "ema":
        weights = p.state("average")
    elif p.options["average"] == "window":
        window = p.options["average_window"]
        count = p.t if p.t < window else window + p.t % window
        weights = (p.state("average_block") + p.state("average_previous")) / count
    else:
        weights = _rule_weights(rule, p)
    return weights.to(p.weight.dtype)
