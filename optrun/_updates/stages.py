"""The stages around every rule. The eager stack, the CUDA graph and the library all run these.

    scale → clip → decay → the rule → caution → hyperball → lookahead → average

Clipping by norm needs the norms of all the tensors, so `set_clip_factors` runs before any of them moves.
"""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from optrun._base.errors import InputError, shorten
from optrun._models.protocol import working_dtype
from optrun._rules.numbers import add_scaled, is_zero, where
from optrun._updates import averages
from optrun._updates.param import Param

_LEAST_SHARE_KEPT = 1e-3  # `cautious` divides by the share of elements that it keeps, which may be 0
Descent = Generator[Any, Any, None]  # one tensor's step, which pauses where its rule yields
_UNEVEN = (
    "Sums are paired by their order, and some tensors skip a yield that comes before another. "
    "Let them yield 0 there."
)


def update(params: Sequence[Param], idle: Sequence[Param]) -> None:
    """Step all the tensors, up to the rule's `after_step`. The `idle` ones have no gradient."""
    set_clip_factors(params)
    for p in params:
        begin(p)
    descend(*params)
    for p in params:
        finish(p)
    for p in idle:
        averages.stand_still(p)
        p.buffers.update(common_state_for(p, params))


def _with_coupled_decay(p: Param, grad: Tensor, mode: str) -> Tensor:
    if p.shared["weight_decay_mode"] != mode or is_zero(p.decay):
        return grad
    return grad.add(p.w, alpha=p.decay) if isinstance(p.decay, float) else grad.addcmul(p.w, p.decay)


def _gradient_to_clip(p: Param) -> Tensor:
    """Return the gradient whose norm is measured for clipping."""
    scale, limit = p.shared["grad_scale"], p.shared["clip_value"]
    grad = p.grad if p.grad.dtype == working_dtype(p.grad.dtype) else p.grad.float()
    if isinstance(scale, Tensor) or scale != 1:
        grad = grad * scale
    grad = _with_coupled_decay(p, grad, "coupled_before_clip")
    return grad if limit is None else grad.clamp(-limit, limit)


def prepared_gradient(p: Param) -> Tensor:
    """Return the gradient that the rule gets. Call `set_clip_factors` first."""
    grad = _gradient_to_clip(p)
    if p.clip_factor is not None:
        grad = grad * p.clip_factor
    return _with_coupled_decay(p, grad, "coupled")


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
    norms = torch.stack([p.clipping_norm(_gradient_to_clip(p), order).flatten().to(device) for p in params])
    factors = torch.ones_like(norms) if tensor_limit is None else factor(norms, tensor_limit)
    if total_limit is not None:
        factors = factors * factor(torch.linalg.vector_norm(norms * factors, order, dim=0), total_limit)
    for p, by_trial in zip(params, factors, strict=True):
        p.clip_factor = p.from_trials(by_trial)


def begin(p: Param) -> None:
    """Make the state that starts from the weights before their first update."""
    if p.shared["lookahead_steps"]:
        p.state("lookahead", p.w)
    if p.treatment.keeps_norm and "hyperball_radius" not in p.buffers:
        radius = p.norm(p.w)
        if (radius == 0).any():
            raise InputError(
                f"hyperball: a tensor of shape {list(p.shape)} starts at 0, so it could never move. "
                "Leave it out of the patterns."
            )
        p.scalar_state("hyperball_radius", radius)
    averages.begin(p)


def _decay(p: Param, where_allowed: Tensor | None = None) -> None:
    if p.shared["weight_decay_mode"] == "decoupled" and not is_zero(p.decay):
        share = p.lr * p.decay
        p.w.mul_(1 - (share if where_allowed is None else where_allowed * share))


def _prepare(p: Param) -> None:
    p.grad = prepared_gradient(p)
    if not (p.rule.decays_last or p.shared["cautious_decay"]):
        _decay(p)


def descend(*params: Param) -> None:
    """Run the rule and move the weights. A rule's sums are over the tensors that are given together."""
    if not any(p.rule.sums_over_tensors for p in params):
        for p in params:
            next(_descent(p), None)  # without sums it never pauses, so this runs it to its end
        return
    _run_together({p: _descent(p) for p in params})
    for p in params:
        if not p.rule.sums_over_tensors:  # it gets AdamW in place of the rule
            for name, value in common_state_for(p, params).items():
                p.buffers[name].copy_(value)


def _descent(p: Param) -> Descent:
    _prepare(p)
    start = p.w.clone() if p.needs_direction else None
    direction = p.call(p.rule.update)
    if p.rule.sums_over_tensors:
        direction = yield from direction
    if start is not None:
        _descend_again(p, start, direction)
    elif direction is not None:
        if p.rule.decays_last:
            _decay(p)
        add_scaled(p.w, direction, -_rate_along(p, direction))


def _rate_along(p: Param, direction: Tensor) -> Any:
    return trusted_rate(p, p.norm(p.w), p.norm(direction)) if p.rule.trust else p.lr


def _descend_again(p: Param, start: Tensor, direction: Tensor | None) -> None:
    """Undo what the rule did in place, and apply its whole update with caution or under Hyperball."""
    update = start - p.w  # what the rule has done in place
    if direction is not None:
        add_scaled(update, direction, _rate_along(p, direction))
    p.w.copy_(start)
    # Signs are multiplied, since a product of two small values may round to 0.
    if p.shared["cautious"]:
        is_kept = (update.sign() * p.grad > 0).to(update.dtype)
        update.mul_(is_kept).div_(p.mean(is_kept).clamp(min=_LEAST_SHARE_KEPT))
    if p.shared["cautious_decay"]:
        _decay(p, where_allowed=(update.sign() * p.w >= 0).to(update.dtype))
    elif p.rule.decays_last:
        _decay(p)
    if p.treatment.keeps_norm:
        _move_on_sphere(p, update)
    else:
        p.w.sub_(update)


def _move_on_sphere(p: Param, update: Tensor) -> None:
    """Hyperball (Wen et al., 2025): move by lr·‖W₀‖ along the update, and return to the norm ‖W₀‖."""
    radius, length = p.scalar_state("hyperball_radius"), p.norm(update)
    p.w.sub_(update * (p.lr * radius / length).where(length != 0, 0))
    p.w.mul_(radius / p.norm(p.w))


def direction_of(p: Param) -> Tensor:
    """Run a rule that has a trust ratio, and leave the norms and the step along it to the caller."""
    _prepare(p)
    return p.call(p.rule.update)


def trusted_rate(p: Param, weight_norm: Tensor, direction_norm: Tensor) -> Tensor:
    assert p.rule.trust
    return p.spread(p.call(p.rule.trust, weight_norm, direction_norm) * p.lr)


def finish(p: Param) -> None:
    """Run the stages that follow the rule, and write the weight back in its own precision."""
    if period := p.shared["lookahead_steps"]:
        is_due = p.t % period == 0
        if is_due is not False:  # in a CUDA graph it is a tensor
            slow = p.state("lookahead").lerp_(p.w, p.shared["lookahead_alpha"] * is_due)
            p.w.copy_(where(is_due, slow, p.w))
    averages.add_step(p)
    p.commit()


def after_step(p: Param) -> None:
    """Run the rule's hook after `finish`. It gets no gradient, since a CUDA graph keeps none."""
    del p.grad
    if p.rule.after_step:
        p.call(p.rule.after_step)
        p.commit()


def _run_together(descents: Mapping[Param, Descent]) -> None:
    """Run a rule that has `total = yield x`: answer each round of yields with the sum over the tensors."""
    answers: dict[Param, Any] = dict.fromkeys(descents)
    were_apart = False  # whether tensors have paused at different yields
    while answers:
        terms = {}
        for p, answer in answers.items():
            with suppress(StopIteration):
                terms[p] = _checked_term(descents[p].send(answer), descents[p])
        if were_apart and 0 < len(terms) < len(answers):
            descents[next(iter(terms))].throw(TypeError(_UNEVEN))
        were_apart |= len({_paused_at(descents[p]) for p in terms}) > 1
        total = _sum_of(terms)
        # Each gets a copy, which its rule may change in place.
        answers = {p: p.from_trials(total.clone() if isinstance(total, Tensor) else total) for p in terms}


def _checked_term(term: Any, descent: Descent) -> Any:
    """Return a term of a sum, or raise at the rule's own `yield`, so that the traceback shows that line."""
    if isinstance(term, Real):
        return term
    if isinstance(term, Tensor) and all(size == 1 for size in term.shape[1:]):
        return term.flatten()
    given = f"a tensor of shape {list(term.shape)}" if isinstance(term, Tensor) else shorten(repr(term))
    error = TypeError(f"A rule yields one number for each trial, such as p.sum(x), not {given}.")
    return descent.throw(error)


def _paused_at(generator: Any) -> tuple[int, ...]:
    """Return the instruction at which a generator waits, and those of the generators that it yields from."""
    inner = _paused_at(generator.gi_yieldfrom) if generator.gi_yieldfrom else ()
    return (generator.gi_frame.f_lasti, *inner)


def _sum_of(terms: Mapping[Param, Any]) -> Any:
    device = next((p.weight.device for p in terms), None)
    return sum(term.to(device) if isinstance(term, Tensor) else term for term in terms.values())


def common_state_for(p: Param, others: Iterable[Param]) -> dict[str, Tensor]:
    """Return what a tensor that had no part in the sums takes over, to stay in step with the rest."""
    names = p.rule.common_state
    for other in others:
        if other.rule.sums_over_tensors and other.buffers.keys() >= set(names):
            return {name: p.from_trials(other.buffers[name].clone()) for name in names}
    return {}
