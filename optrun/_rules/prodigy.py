"""Adam that estimates its own rate, from the distance that the weights have come."""

from collections.abc import Generator

from optrun._rules.base import Param, Tensor, rule
from optrun._rules.numbers import debias, where
from optrun._schema.options import AtLeastOne, Fraction, Positive


@rule(
    decays_last=True,
    common_state=("d", "d_max", "r", "steps"),
    common_options=("beta2", "beta3", "d0", "d_coef", "growth_rate"),
    why_constant={"d0": "it is only the first estimate"},
    on_with_warmup=("use_bias_correction", "safeguard_warmup"),
    earlier={"share_estimate": False},
)
def prodigy(
    p: Param,
    beta1: Fraction = 0.9,
    beta2: Fraction = 0.999,
    beta3: Fraction | None = None,
    eps: Positive = 1e-8,
    d0: Positive = 1e-6,
    d_coef: Positive = 1.0,
    growth_rate: AtLeastOne | None = None,
    use_bias_correction: bool | None = None,
    safeguard_warmup: bool | None = None,
    share_estimate: bool = True,
) -> Generator[Tensor, Tensor, Tensor]:
    """Moments of d·g;  a = lr·d;  r = beta3·r + a·(d/d0)·⟨g, w0 − w⟩;  s = beta3·s + a·(d/d0)·g;
    d = max(d, d_coef·r/‖s‖₁);  w −= a·m/(√v + d·eps). Mishchenko and Defazio, 2024.

    r and ‖s‖₁ are taken over all tensors. d starts at d0, so lr can stay at 1, and decoupled decay is at
    the rate a. beta3 defaults to √beta2. `growth_rate` limits the factor by which d grows in a step,
    `use_bias_correction` multiplies a by √c2/c1, and with `safeguard_warmup` s takes d in place of a.
    Left at null, those two are on if the schedule has a warmup.
    With `share_estimate`, all parameter groups have one d, and the AdamW of `adamw_for` steps at lr·d.
    """
    d, d_max = p.scalar_state("d", d0), p.scalar_state("d_max", d0)
    r, steps = p.scalar_state("r"), p.scalar_state("steps")
    beta3 = beta2**0.5 if beta3 is None else beta3
    rate = p.lr * d
    moving = rate.sign()  # a rate of 0 skips the step
    if use_bias_correction:
        rate = rate * debias(beta2, steps + 1) ** 0.5 / debias(beta1, steps + 1)
    scaled = d * p.grad
    m = p.state("m").lerp_(scaled, (1 - beta1) * moving)
    v = p.state("v").lerp_(scaled.square(), (1 - beta2) * moving)
    s = p.state("s").mul_(1 - (1 - beta3) * moving)
    s.addcmul_(scaled, (d * moving if safeguard_warmup else rate) / d0)

    progress = yield rate / d0 * p.sum(scaled * (p.state("w0", p.w) - p.w))
    s_norm = yield p.norm(s, 1) * moving
    has_signal = s_norm > 0
    steps.add_(has_signal)
    r.copy_(where(has_signal, beta3 * r + progress, r))
    d_max.clamp_(min=where(has_signal, d_coef * r / s_norm, 0.0))
    grown = d_max if growth_rate is None else where(d == d0, d_max, d_max.minimum(d * growth_rate))
    d.copy_(where(has_signal, grown, d))

    p.lr = rate * has_signal
    m = where(beta1 == 0, d * p.grad, m)  # without momentum, its authors' code takes the new d at once
    return m / (v.sqrt() + d * eps)
