"""Adam and its relatives.

"Moments" are m = beta1·m + (1 − beta1)·g and v = beta2·v + (1 − beta2)·g², with ci = 1 − betai^t.
"""

import math
from collections.abc import Mapping
from typing import Any

from optrun._rules.base import Param, Rule, Tensor, rule
from optrun._rules.numbers import add_ratio, add_scaled, average_square, debias, log, where
from optrun._schema.options import Fraction, NonNegative, OpenFraction, Positive, PositiveCount, defaults


def moments(p: Param, beta1: Any, beta2: Any) -> tuple[Tensor, Tensor]:
    return p.state("m").lerp_(p.grad, 1 - beta1), average_square(p.state("v"), p.grad, beta2)


def normalized(m: Tensor, v: Tensor, c1: Any, c2: Any, eps: Any) -> Tensor:
    """Return (m/c1)/(√(v/c2) + eps). Folding c1 and c2 into the numbers saves passes over memory."""
    return m / v.sqrt().mul_(c1 / c2**0.5).add_(eps * c1)


@rule(elementwise=True, lazy=True, mup="adam")
def adam(
    p: Param,
    beta1: Fraction = 0.9,
    beta2: Fraction = 0.999,
    eps: NonNegative = 1e-8,
    amsgrad: bool = False,
    bias_correction: bool = True,
    eps_before_correction: bool = False,
) -> Tensor | None:
    """Moments;  w −= lr·(m/c1)/(√(v/c2) + eps). Kingma and Ba, 2015.

    `amsgrad` uses the running maximum of v. With `eps_before_correction` the divisor is (√v + eps)/√c2.
    """
    m, v = moments(p, beta1, beta2)
    if amsgrad:
        v = p.state("v_max").clamp_(min=v)
    c1, c2 = (debias(beta1, p.t), debias(beta2, p.t)) if bias_correction else (1.0, 1.0)
    root = v.sqrt().add_(eps if eps_before_correction else eps * c2**0.5)
    if p.needs_direction:  # added to the weight, a tiny update would lose its sign
        return (m / root).mul_(c2**0.5 / c1)
    add_ratio(p.w, m, root, p.lr * (-(c2**0.5) / c1))
    return None


@rule(elementwise=True, mup="adam")
def adamax(p: Param, beta1: Fraction = 0.9, beta2: Fraction = 0.999, eps: NonNegative = 1e-8) -> Tensor:
    """m as in Adam;  u = max(beta2·u, |g| + eps);  w −= lr·(m/c1)/u, or 0 where u is 0.

    Kingma and Ba, 2015.
    """
    m = p.state("m").lerp_(p.grad, 1 - beta1)
    u = p.state("u").mul_(beta2).clamp_(min=p.grad.abs().add_(eps))
    return (m / (u * debias(beta1, p.t))).masked_fill_(u == 0, 0)


@rule(mup="adam")
def nadam(
    p: Param,
    beta1: Fraction = 0.9,
    beta2: Fraction = 0.999,
    eps: NonNegative = 1e-8,
    momentum_decay: NonNegative = 0.004,
) -> Tensor:
    """Moments;  k(t) = beta1·(1 − 0.96^(t·momentum_decay)/2);  P = P·k(t);
    w −= lr·((1 − k(t))·g/(1 − P) + k(t+1)·m/(1 − P·k(t+1)))/(√(v/c2) + eps). Dozat, 2016.
    """
    m, v = moments(p, beta1, beta2)
    k_now, k_next = (beta1 * (1 - 0.96 ** (t * momentum_decay) / 2) for t in (p.t, p.t + 1))
    product = p.scalar_state("product", 1.0).mul_(k_now)
    blend = add_scaled(p.grad * ((1 - k_now) / (1 - product)), m, k_next / (1 - product * k_next))
    return normalized(blend, v, 1.0, debias(beta2, p.t), eps)


@rule(elementwise=True)
def radam(p: Param, beta1: Fraction = 0.9, beta2: Fraction = 0.999, eps: NonNegative = 1e-8) -> Tensor:
    """Moments;  L = 2/(1 − beta2) − 1;  ρ = L − 2t·beta2^t/c2;  r = √((ρ − 4)(ρ − 2)L/((L − 4)(L − 2)ρ));
    w −= lr·r·(m/c1)·√c2/(√v + eps) if ρ > 5, else lr·m/c1. Liu et al., 2020.
    """
    m, v = moments(p, beta1, beta2)
    c1, c2 = debias(beta1, p.t), debias(beta2, p.t)
    limit = 2 / (1 - beta2) - 1
    rho = limit - 2 * p.t * (1 - c2) / c2
    is_tractable = rho > 5
    # Where r is not used, 5 stands in for ρ and L so that the root stays real.
    rho, limit = where(is_tractable, rho, 5.0), where(is_tractable, limit, 5.0)
    r = ((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)) ** 0.5
    return where(is_tractable, normalized(m, v, c1 / r, c2, eps / c2**0.5), m / c1)


@rule(elementwise=True, mup="adam")
def ademamix(
    p: Param,
    beta1: Fraction = 0.9,
    beta2: Fraction = 0.999,
    beta3: Fraction = 0.9999,
    alpha: NonNegative = 5.0,
    eps: NonNegative = 1e-8,
    ramp_steps: PositiveCount | None = None,
) -> Tensor:
    """Moments;  s = beta3·s + (1 − beta3)·g;  w −= lr·(m/c1 + alpha·s)/(√(v/c2) + eps).

    Over `ramp_steps`, alpha rises from 0 and the half-life of s from beta1's. Pagliardini et al., 2024.
    """
    m, v = moments(p, beta1, beta2)
    if ramp_steps:
        done = where(p.t < ramp_steps, p.t / ramp_steps, 1.0)
        memory = (1 - done) / log(beta1 + 1e-30) + done / log(beta3 + 1e-30)
        alpha, beta3 = alpha * done, math.e ** (1 / memory)
    slow = p.state("slow_m").lerp_(p.grad, 1 - beta3)
    mixture = add_scaled(m / debias(beta1, p.t), slow, alpha)
    return normalized(mixture, v, 1.0, debias(beta2, p.t), eps)


@rule(elementwise=True, decays_last=True, mup="adam")
def adopt(
    p: Param,
    beta1: Fraction = 0.9,
    beta2: Fraction = 0.9999,
    eps: Positive = 1e-6,
    clip_power: NonNegative | None = 0.25,
) -> Tensor:
    """u = g/max(√v, eps), limited to ±(t − 1)^clip_power;  m = beta1·m + (1 − beta1)·u;  w −= lr·m;
    only then v = beta2·v + (1 − beta2)·g². The first step just sets v = g². Taniguchi et al., 2024.
    """
    m, v, started = p.state("m"), p.state("v"), p.t > 1
    scaled = p.grad / v.sqrt().clamp_(min=eps)
    if clip_power is not None:
        limit = (p.t - 1) ** clip_power
        scaled.clamp_(-limit, limit)
    m.lerp_(scaled, (1 - beta1) * started)
    average_square(v, p.grad, beta2 * started)
    p.lr = p.lr * started  # the first step has no decay either
    return m


@rule(mup="adam")
def mars(
    p: Param,
    beta1: Fraction = 0.95,
    beta2: Fraction = 0.99,
    gamma: NonNegative = 0.025,
    eps: Positive = 1e-8,
) -> Tensor:
    """u = g + gamma·beta1/(1 − beta1)·(g − the previous step's g), divided by max(1, ‖u‖);
    then Adam on u in place of g. Yuan et al., 2024.
    """
    previous = p.state("previous_grad")
    corrected = (p.grad - previous).mul_(gamma * beta1 / (1 - beta1)).add_(p.grad)
    corrected.div_(p.norm(corrected).clamp(min=1))
    previous.copy_(p.grad)
    m, v = p.state("m").lerp_(corrected, 1 - beta1), average_square(p.state("v"), corrected, beta2)
    return normalized(m, v, debias(beta1, p.t), debias(beta2, p.t), eps)


def _schedule_free_average(p: Param, beta1: Any) -> Tensor:
    return p.w.lerp(p.state("z", p.w), 1 - 1 / beta1)


def _keep_schedule_free_average(p: Param, old_beta1: float, new_beta1: float) -> None:
    p.w.lerp_(p.state("z", p.w), 1 - new_beta1 / old_beta1)


@rule(
    mup="adam",
    places_decay=True,
    averaged=_schedule_free_average,
    follow_beta1=_keep_schedule_free_average,
    why_constant={"beta1": "changing it would move the weights that are evaluated"},
)
def schedule_free(
    p: Param,
    beta1: OpenFraction = 0.9,
    beta2: Fraction = 0.999,
    eps: NonNegative = 1e-8,
    weight_lr_power: NonNegative = 2.0,
) -> Tensor:
    """v as in Adam;  z −= lr·(g/(√(v/c2) + eps) + λw);  x = (1 − c)·x + c·z;  w = beta1·x + (1 − beta1)·z.

    c is this step's share of the sum of (highest lr so far)^weight_lr_power. Gradients are taken at w,
    and the model is evaluated and saved at x. Defazio et al., 2024.
    """
    z, v = p.state("z", p.w), average_square(p.state("v"), p.grad, beta2)
    weight = p.scalar_state("lr_max").clamp_(min=p.lr) ** weight_lr_power
    total = p.scalar_state("weight_sum").add_(weight)
    share = (weight / total).where((total > 0) & (p.lr > 0), 0)
    direction = add_scaled(normalized(p.grad, v, 1.0, debias(beta2, p.t), eps), p.w, p.weight_decay)
    p.w.lerp_(z, share)
    add_scaled(z, direction, -p.lr)
    return direction.mul_(1 - beta1 * (1 - share))


def adamw_direction(p: Param, beta1: Fraction = 0.9, beta2: Fraction = 0.999) -> Tensor:
    """AdamW in place of a rule, for the tensors that `adamw_for` names and those that Muon cannot take."""
    m, v = moments(p, beta1, beta2)
    direction = normalized(m, v, debias(beta1, p.t), debias(beta2, p.t), p.shared["adamw_eps"])
    return direction.mul_(p.shared["adamw_lr_ratio"])


def adamw_at_estimate(
    p: Param, beta1: Fraction = 0.9, beta2: Fraction = 0.999, d0: Positive = 1e-6
) -> Tensor:
    """AdamW at the rate lr·d. These tensors get a copy of Prodigy's estimate d after each step."""
    p.lr = p.lr * p.scalar_state("d", d0)
    return adamw_direction(p, beta1, beta2)


_ADAMW = Rule(adamw_direction, elementwise=True)
_ADAMW_AT_ESTIMATE = Rule(adamw_at_estimate, decays_last=True, common_state=("d",))
FALLBACKS = (_ADAMW, _ADAMW_AT_ESTIMATE)


def fallback_for(rule: Rule, values: Mapping[str, Any]) -> tuple[Rule, dict[str, Any]]:
    """Return the AdamW that stands in for a rule, and its values. Betas and decay may be that rule's own."""
    fallback = _ADAMW_AT_ESTIMATE if rule.shares_estimate(values) else _ADAMW
    names = (*fallback.own_options, "weight_decay")
    taken = {name: values[name] for name in names if values.get(name) is not None}
    own = defaults(fallback.own_options) | taken
    return fallback, {**rule.shared_values(values), **own, "weight_decay_mode": "decoupled"}
