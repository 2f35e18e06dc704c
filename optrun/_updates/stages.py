"""The stages around every rule. The eager stack, the compiled step and the library all run these.

    gradient → BEFORE_NORMS → AFTER_NORMS → decoupled decay → the rule → caution → AFTER_RULE

The norms that clipping needs are taken between the first two lists, over all the tensors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from optrun._rules.numbers import add_scaled, is_zero, where
from optrun._updates import averages, sums
from optrun._updates.param import Param, working_dtype

_LEAST_SHARE_KEPT = 1e-3  # a tensor may keep nothing


def update(params: Sequence[Param], idle: Sequence[Param]) -> None:
    """One step of all the tensors, except for the rule's `after_step`. The `idle` ones have no gradient."""
    set_clip_factors(params)
    for p in params:
        begin(p)
    descend(*params)
    for p in params:
        finish(p)
    for p in idle:
        averages.stand_still(p)
        p.buffers.update(sums.common_state_for(p, params))


def _to_working_precision(p: Param, grad: Tensor) -> Tensor:
    return grad if grad.dtype == working_dtype(grad.dtype) else grad.float()


def _scale(p: Param, grad: Tensor) -> Tensor:
    scale = p.shared["grad_scale"]
    return grad * scale if isinstance(scale, Tensor) or scale != 1 else grad


def _with_decay(p: Param, grad: Tensor, mode: str) -> Tensor:
    if p.shared["weight_decay_mode"] != mode or is_zero(p.decay):
        return grad
    return grad.add(p.w, alpha=p.decay) if isinstance(p.decay, float) else grad.addcmul(p.w, p.decay)


def _decay_before_clipping(p: Param, grad: Tensor) -> Tensor:
    return _with_decay(p, grad, "coupled_before_clip")


def _clip_values(p: Param, grad: Tensor) -> Tensor:
    limit = p.shared["clip_value"]
    return grad if limit is None else grad.clamp(-limit, limit)


def _clip_norms(p: Param, grad: Tensor) -> Tensor:
    return grad if p.clip_factor is None else grad * p.clip_factor


def _decay_after_clipping(p: Param, grad: Tensor) -> Tensor:
    return _with_decay(p, grad, "coupled")


def _look_ahead(p: Param) -> None:
    period = p.shared["lookahead_steps"]
    if period and (is_due := p.t % period == 0) is not False:  # in a compiled step it is a tensor
        slow = p.state("lookahead").lerp_(p.w, p.shared["lookahead_alpha"] * is_due)
        p.w.copy_(where(is_due, slow, p.w))


BEFORE_NORMS = (_to_working_precision, _scale, _decay_before_clipping, _clip_values)
AFTER_NORMS = (_clip_norms, _decay_after_clipping)
AFTER_RULE = (_look_ahead, averages.add_step)


def _gradient_to_clip(p: Param) -> Tensor:
    grad = p.grad
    for stage in BEFORE_NORMS:
        grad = stage(p, grad)
    return grad


def prepared_gradient(p: Param) -> Tensor:
    """The gradient that the rule gets. `set_clip_factors` comes first."""
    grad = _gradient_to_clip(p)
    for stage in AFTER_NORMS:
        grad = stage(p, grad)
    return grad


def set_clip_factors(params: Sequence[Param]) -> None:
    """Find the factor that clipping by norm puts on each gradient: for each tensor, then over them all."""
    shared = params[0].shared
    tensor_limit, total_limit = shared["clip_norm_per_tensor"], shared["clip_norm"]
    if tensor_limit is None and total_limit is None:
        return

    def factor(norm: Tensor, limit: Any) -> Tensor:
        eps, limit = (x.flatten() if isinstance(x, Tensor) else x for x in (shared["clip_norm_eps"], limit))
        return (limit / (norm + eps)).clamp(max=1)

    order, device = shared["clip_norm_type"], params[0].weight.device
    norms = torch.stack([p.norm(_gradient_to_clip(p), order).flatten().to(device) for p in params])
    factors = torch.ones_like(norms) if tensor_limit is None else factor(norms, tensor_limit)
    if total_limit is not None:
        factors = factors * factor(torch.linalg.vector_norm(norms * factors, order, dim=0), total_limit)
    for p, each in zip(params, factors, strict=True):
        p.clip_factor = p.from_trials(each)


def begin(p: Param) -> None:
    """Make the state that starts from the weights before their first update."""
    if p.shared["lookahead_steps"]:
        p.state("lookahead", p.w)
    averages.begin(p)


def _decay(p: Param, is_allowed: Tensor | None = None) -> None:
    if p.shared["weight_decay_mode"] == "decoupled" and not is_zero(p.decay):
        share = p.lr * p.decay
        p.w.mul_(1 - (share if is_allowed is None else is_allowed * share))


def _prepare(p: Param) -> None:
    p.grad = prepared_gradient(p)
    if not (p.rule.decays_last or p.shared["cautious_decay"]):
        _decay(p)


def descend(*params: Param) -> None:
    """Run the rule and move the weights. A rule's sums are over the tensors that are given together."""
    if any(p.rule.sums_over_tensors for p in params):
        sums.run_together({p: _descent(p) for p in params})
        for follower in (p for p in params if not p.rule.sums_over_tensors):
            for name, value in sums.common_state_for(follower, params).items():
                follower.buffers[name].copy_(value)
        return
    for p in params:
        next(_descent(p), None)  # it never pauses


def _descent(p: Param) -> sums.Descent:
    _prepare(p)
    start = p.w.clone() if p.is_cautious else None
    direction = p.call(p.rule.update)
    if p.rule.sums_over_tensors:
        direction = yield from direction
    if start is not None:
        _descend_cautiously(p, start, direction)
    elif direction is not None:
        if p.rule.decays_last:
            _decay(p)
        add_scaled(p.w, direction, -_rate_along(p, direction))


def _rate_along(p: Param, direction: Tensor) -> Any:
    return trusted_rate(p, p.norm(p.w), p.norm(direction)) if p.rule.trust else p.lr


def _descend_cautiously(p: Param, start: Tensor, direction: Tensor | None) -> None:
    """The update is what the rule has done in place since `start`, and the step along its direction."""
    update = start - p.w
    if direction is not None:
        add_scaled(update, direction, _rate_along(p, direction))
    p.w.copy_(start)
    # Signs are multiplied, since a product of two small values may round to 0.
    if p.shared["cautious"]:
        is_kept = (update.sign() * p.grad > 0).to(update.dtype)
        update.mul_(is_kept).div_(p.mean(is_kept).clamp(min=_LEAST_SHARE_KEPT))
    if p.shared["cautious_decay"]:
        _decay(p, is_allowed=(update.sign() * p.w >= 0).to(update.dtype))
    elif p.rule.decays_last:
        _decay(p)
    p.w.sub_(update)


def direction_of(p: Param) -> Tensor:
    """For a rule with a trust ratio, whose caller gathers the norms for `trusted_rate` in its own way."""
    _prepare(p)
    return p.call(p.rule.update)


def trusted_rate(p: Param, weight_norm: Tensor, direction_norm: Tensor) -> Tensor:
    assert p.rule.trust
    return p.spread(p.call(p.rule.trust, weight_norm, direction_norm) * p.lr)


def finish(p: Param) -> None:
    for stage in AFTER_RULE:
        stage(p)
    p.commit()


def after_step(p: Param) -> None:
    """Follows `finish`. A compiled step keeps no gradients, so none is given here."""
    del p.grad
    if p.rule.after_step:
        p.call(p.rule.after_step)
        p.commit()
