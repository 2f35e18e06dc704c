"""Rules that scale each tensor's step by a trust ratio."""

from optrun._rules.adam import moments
from optrun._rules.base import Param, Tensor, rule
from optrun._rules.numbers import add_ratio, debias, where
from optrun._schema.options import Fraction, NonNegative, Positive


def _lamb_trust(
    p: Param,
    weight_norm: Tensor,
    update_norm: Tensor,
    lower_bound: Positive | None = None,
    upper_bound: Positive | None = None,
    always_adapt: bool = True,
    lr_decay: NonNegative = 0.0,
    round_squares: bool = False,
) -> Tensor:
    if round_squares and p.weight.dtype != p.w.dtype:
        weight_norm = p.norm(p.weight.square().float(), 1).sqrt()
    if lower_bound is not None:
        weight_norm = weight_norm.clamp(min=lower_bound)
    if upper_bound is not None:
        weight_norm = weight_norm.clamp(max=upper_bound)
    ratio = (weight_norm / update_norm).where(weight_norm.minimum(update_norm) != 0, 1)
    adapted = p.adapt and (always_adapt or p.decay > 0)
    return where(adapted, ratio, ratio.new_ones(ratio.shape)) / (1 + lr_decay * (p.t - 1))


@rule(elementwise=True, trust=_lamb_trust, places_decay=True, layerwise=True)
def lamb(
    p: Param,
    beta1: Fraction = 0.9,
    beta2: Fraction = 0.999,
    eps: NonNegative = 1e-6,
    bias_correction: bool = True,
) -> Tensor:
    """Moments;  u = (m/c1)/(√(v/c2) + eps) + λw;  w −= lr·q·u/(1 + lr_decay·(t − 1)). You et al., 2020.

    q = ‖w‖/‖u‖, with ‖w‖ held between the bounds. q is 1 if either norm is 0, if the tensor is excluded
    from layer adaptation, or if it has no decay and `always_adapt` is off. With `round_squares`, ‖w‖ of a
    half-precision tensor sums squares that are rounded to that precision.
    """
    m, v = moments(p, beta1, beta2)
    c1, c2 = (debias(beta1, p.t), debias(beta2, p.t)) if bias_correction else (1.0, 1.0)
    return add_ratio(p.w * p.weight_decay, m, v.sqrt().add_(eps * c2**0.5), c2**0.5 / c1)


@rule(places_decay=True, layerwise=True)
def lars(
    p: Param,
    momentum: Fraction = 0.9,
    nesterov: bool = False,
    trust_coefficient: Positive = 0.001,
    eps: NonNegative = 1e-8,
    trust_clip: bool = False,
    zero_norm_fallback: bool = True,
    decay_unadapted: bool = True,
) -> Tensor:
    """q = trust_coefficient·‖w‖/(‖g‖ + λ‖w‖ + eps);  m = momentum·m + q·(g + λw);  w −= lr·m.

    `trust_clip` replaces q by min(q/lr, 1). With `zero_norm_fallback`, q is 1 if ‖w‖ or ‖g‖ is 0.
    You et al., 2017.
    """
    g = p.grad + p.weight_decay * p.w if p.adapt or decay_unadapted else p.grad
    if p.adapt:
        w_norm, g_norm = p.norm(p.w), p.norm(p.grad)
        trust = (trust_coefficient * w_norm / (g_norm + p.weight_decay * w_norm + eps)).nan_to_num(0, 0)
        if trust_clip:
            trust = (trust / where(p.lr > 0, p.lr, 1e-30)).clamp(max=1)
        g = g * (trust.where(w_norm.minimum(g_norm) != 0, 1) if zero_norm_fallback else trust)
    m = p.state("m").mul_(momentum).add_(g)
    return g + momentum * m if nesterov else m
