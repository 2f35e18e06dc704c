"""Rules that divide by accumulated squared gradients."""

from optrun._rules import mup
from optrun._rules.base import Param, Tensor, rule
from optrun._rules.numbers import accumulate, average_square, debias, is_zero, where
from optrun._schema.options import AtLeastOne, Finite, Fraction, NonNegative, NonPositive, Positive

_ONLY_AT_THE_START = {"initial_accumulator": "it acts only at the first step"}


def _like_adam_unless_damped(shape: mup.Shape, base_shape: mup.Shape, eps_inside_root: bool) -> float | None:
    """Under the root, eps is so large that the ever smaller gradients of a wide model fall below it."""
    return None if eps_inside_root else mup.like_adam(shape, base_shape)


@rule(elementwise=True, lazy=True, why_constant=_ONLY_AT_THE_START, mup=_like_adam_unless_damped)
def adagrad(
    p: Param,
    eps: NonNegative = 1e-10,
    initial_accumulator: NonNegative = 0.0,
    lr_decay: NonNegative = 0.0,
    eps_inside_root: bool = False,
) -> Tensor:
    """n += g²;  w −= lr/(1 + (t − 1)·lr_decay) · g/(√n + eps). Duchi et al., 2011."""
    n = p.state("n", initial_accumulator).addcmul_(p.grad, p.grad)
    root = (n + eps).sqrt_() if eps_inside_root else n.sqrt().add_(eps)
    return p.grad / root.mul_(1 + (p.t - 1) * lr_decay)


@rule(elementwise=True)
def adadelta(p: Param, rho: Fraction = 0.9, eps: Positive = 1e-6) -> Tensor:
    """v = rho·v + (1 − rho)·g²;  d = g·√(u + eps)/√(v + eps);  u = rho·u + (1 − rho)·d²;  w −= lr·d.

    Zeiler, 2012.
    """
    v, u = average_square(p.state("v"), p.grad, rho), p.state("u")
    delta = (u + eps).div_(v + eps).sqrt_().mul_(p.grad)
    average_square(u, delta, rho)
    return delta


@rule(elementwise=True, mup=_like_adam_unless_damped)
def rmsprop(
    p: Param,
    rho: Fraction = 0.99,
    eps: NonNegative = 1e-8,
    momentum: Fraction = 0.0,
    centered: bool = False,
    eps_inside_root: bool = False,
    lr_in_momentum: bool = False,
    momentum_needs_centering: bool = False,
    clip_weights: Positive | None = None,
) -> Tensor | None:
    """v = rho·v + (1 − rho)·g²;  a = rho·a + (1 − rho)·g if `centered`, else 0;
    m = momentum·m + g/(√(v − a²) + eps);  w −= lr·m, then limited to ±clip_weights.

    Tieleman and Hinton, 2012.
    """
    variance = average_square(p.state("v"), p.grad, rho)
    if centered:
        mean = p.state("mean").lerp_(p.grad, 1 - rho)
        variance = variance.addcmul(mean, mean, value=-1).clamp_(min=0)  # rounding can take it below 0
    step = p.grad / ((variance + eps).sqrt_() if eps_inside_root else variance.sqrt().add_(eps))
    inside, outside = (p.lr, 1.0) if lr_in_momentum else (1.0, p.lr)
    step.mul_(inside)
    if not is_zero(momentum) and (centered or not momentum_needs_centering):
        step = accumulate(p.state("m"), step, momentum)
    if p.needs_direction and not lr_in_momentum and clip_weights is None:
        return step
    p.w.sub_(step * outside)
    if clip_weights is not None:
        p.w.clamp_(-clip_weights, clip_weights)
    return None


@rule(decays_last=True)
def adafactor(
    p: Param,
    beta2_decay: NonPositive = -0.8,
    eps1: Positive | None = None,
    eps2: NonNegative = 1e-3,
    d: AtLeastOne = 1.0,
) -> Tensor:
    """R and C average the means of g² over each row and each column, with beta2 = 1 − t^beta2_decay;
    v = R·C/max(mean(R), eps1);  u = g/max(√v, eps1), divided by max(1, rms(u)/d);
    w −= min(lr, 1/√t)·max(eps2, rms(w))·u. Shazeer and Stern, 2018, in torch's form.

    The last two axes are factored, and a vector's v averages g² itself. eps1 defaults to the precision of
    the floats. In Python, `eps=(eps1, eps2)` works as in torch.
    """
    import torch

    eps1 = torch.finfo(p.w.dtype).eps if eps1 is None else eps1
    square, share = p.grad.square(), p.t**beta2_decay
    if len(p.shape) < 2:
        v = p.state("v").lerp_(square, share)
    else:
        *leading, height, width = p.shape
        rows = p.state("rows", shape=(*leading, height, 1)).lerp_(square.mean(-1, keepdim=True), share)
        columns = p.state("columns", shape=(*leading, 1, width)).lerp_(square.mean(-2, keepdim=True), share)
        v = rows / rows.mean(-2, keepdim=True).clamp(min=eps1) * columns
    update = p.grad / v.sqrt().clamp_(min=eps1)
    clipping = (p.mean(update.square()).sqrt() / d).clamp(min=1)
    weight_scale = p.mean(p.w.square()).sqrt().clamp(min=eps2)
    excess = p.lr * p.t**0.5  # the factor by which the rate exceeds 1/√t
    return update.mul_(weight_scale / clipping / where(excess > 1, excess, 1.0))


@rule(elementwise=True, lazy=True, places_decay=True, why_constant=_ONLY_AT_THE_START)
def ftrl(
    p: Param,
    l1: NonNegative = 0.0,
    l2: NonNegative = 0.0,
    l2_shrinkage: NonNegative = 0.0,
    beta: NonNegative = 0.0,
    lr_power: Finite = -0.5,
    initial_accumulator: NonNegative = 0.0,
    negate_lr_power: bool = True,
    double_l2: bool = False,
) -> None:
    """q = −lr_power;  z += g + 2·l2_shrinkage·w − w·((n + g²)^q − n^q)/lr;  n += g²;
    w = −sign(z)·max(|z| − l1, 0)/((beta + n^q)/lr + l2 + λ). McMahan et al., 2013.
    """
    n, z, moving = p.state("n", initial_accumulator), p.state("z"), p.lr > 0
    lr, power = where(moving, p.lr, 1.0), -lr_power if negate_lr_power else lr_power
    new_n = n.addcmul(p.grad, p.grad)
    root = new_n**power
    new_z = z + p.grad + p.w * (2 * l2_shrinkage - (root - n**power) / lr)
    curvature = (beta + root) / lr + (2 * l2 if double_l2 else l2) + p.weight_decay
    new_w = ((new_z.sign() * l1 - new_z) / curvature).masked_fill_(new_z.abs() <= l1, 0)
    for old, new in ((n, new_n), (z, new_z), (p.w, new_w)):
        old.copy_(where(moving, new, old))  # the formula divides by lr, so a rate of 0 skips the step


@rule(elementwise=True)
def ftml(p: Param, beta1: Fraction = 0.6, beta2: Fraction = 0.999, eps: Positive = 1e-8) -> None:
    """v as in Adam;  d' = (c1/lr)·(√(v/c2) + eps);  z = beta1·z + (1 − beta1)·g − (d' − beta1·d)·w;
    d = d';  w = −z/d. Zheng and Kwok, 2017.
    """
    v, d, z, moving = average_square(p.state("v"), p.grad, beta2), p.state("d"), p.state("z"), p.lr > 0
    new_d = (v / debias(beta2, p.t)).sqrt_().add_(eps).mul_(debias(beta1, p.t) / where(moving, p.lr, 1.0))
    new_z = z.lerp(p.grad, 1 - beta1) - (new_d - beta1 * d) * p.w
    for old, new in ((d, new_d), (z, new_z), (p.w, -new_z / new_d)):
        old.copy_(where(moving, new, old))  # the formula divides by lr, so a rate of 0 skips the step
