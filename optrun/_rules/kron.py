"""PSGD Kron: a preconditioner that is fitted to whiten the momentum, with one factor for each axis."""

import math

from optrun._rules.axes import fold, multiply, unfold
from optrun._rules.base import Param, Tensor, rule
from optrun._rules.numbers import debias, for_matrices
from optrun._schema.options import Fraction, OpenFraction, Positive, PositiveCount

_MOST_RMS, _RMS_EPS = 1.1, 1e-6  # a whitened update has a root mean square of 1
_BALANCE_EVERY = 100  # fits

# By axis: an upper triangle [trials, size, size], or a diagonal [trials, size, 1].
Factors = dict[int, Tensor]


@rule(period="precondition_frequency", noisy=True, on_matrices=True)
def kron(
    p: Param,
    momentum: Fraction = 0.9,
    eps: Positive = 1e-9,
    precondition_lr: OpenFraction = 0.1,
    precondition_frequency: PositiveCount = 1,
    max_dimension: PositiveCount = 8192,
) -> Tensor:
    """m/c1 as in Adam, with beta1 = momentum;  w −= lr·Qᵀ·Q·m/c1, limited to an RMS of 1.1·lr. Li, 2018.

    Q is the Kronecker product of a triangular factor for each axis. Every `precondition_frequency` steps it
    takes a step of `precondition_lr` down ‖Q·(m/c1 + eps·z)‖² + ‖Q⁻ᵀ·z‖², where z is Gaussian noise.
    Vectors, and axes longer than `max_dimension`, have a diagonal factor.
    """
    m = p.state("m").lerp_(p.grad, 1 - momentum) / debias(momentum, p.t)
    update = m if p.shape else m[:, None]  # a scalar is a vector of one
    factors = _factors(p, update.shape[1:], max_dimension)
    if p.is_due:
        # Without that noise, Q would grow without bound along directions in which m is 0.
        damped = (m + eps * p.noise).view_as(update)
        _fit(factors, damped, p.noise.view_as(update), for_matrices(precondition_lr))
        fits = p.t // precondition_frequency
        if fits % _BALANCE_EVERY == 0:
            _balance(factors)
    for axis, q in factors.items():
        update = _times(q, update, axis)
        update = _times(q if _is_diagonal(q) else q.mT, update, axis)
    update = update.reshape(m.shape)
    return update * (_MOST_RMS / (p.mean(update.square()).sqrt() + _RMS_EPS)).clamp(max=1)


def _factors(p: Param, shape: tuple[int, ...], max_dimension: int) -> Factors:
    factors = {}
    for axis, size in enumerate(shape, 1):
        if len(shape) == 1 or size > max_dimension:
            factors[axis] = p.state(f"q{axis}", 1.0, shape=(size, 1))
        else:
            factors[axis] = p.state(f"q{axis}", p.w.new_ones(size).diag, shape=(size, size))
    return factors


def _is_diagonal(q: Tensor) -> bool:
    return q.shape[2] == 1


def _times(q: Tensor, x: Tensor, axis: int) -> Tensor:
    return fold(q * unfold(x, axis), x, axis) if _is_diagonal(q) else multiply(q, x, axis)


def _over_transpose(q: Tensor, x: Tensor, axis: int) -> Tensor:
    """Return q⁻ᵀ·x along an axis."""
    import torch

    if _is_diagonal(q):
        return fold(unfold(x, axis) / q, x, axis)
    return fold(torch.linalg.solve_triangular(q.mT, unfold(x, axis), upper=False), x, axis)


def _fit(factors: Factors, m: Tensor, noise: Tensor, rate: float | Tensor) -> None:
    """Step each factor within its group of triangular matrices, towards where Q·m and Q⁻ᵀ·z vary alike."""
    for axis, q in factors.items():
        m, noise = _times(q, m, axis), _over_transpose(q, noise, axis)
    for axis, q in factors.items():
        a, b = unfold(m, axis), unfold(noise, axis)
        if _is_diagonal(q):
            of_m, of_noise = a.square().sum(2, keepdim=True), b.square().sum(2, keepdim=True)
            change = (of_m - of_noise) * q / (of_m + of_noise).amax(1, keepdim=True)
        else:
            of_m, of_noise = a @ a.mT, b @ b.mT
            change = (of_m - of_noise).triu_() @ q / _spectral_norm(of_m + of_noise)
        q.sub_(change.mul_(rate))


def _spectral_norm(gram: Tensor) -> Tensor:
    """Return a lower bound, from two power iterations that start at the longest row."""
    scale = gram.amax((1, 2), keepdim=True)  # its powers would leave the range of the floats
    gram = gram / scale
    longest = gram.square().sum(2, keepdim=True).argmax(1, keepdim=True)
    vector = gram.gather(1, longest.expand(-1, 1, gram.shape[2])) @ gram
    return scale * (vector @ gram).norm(dim=2, keepdim=True) / vector.norm(dim=2, keepdim=True)


def _balance(factors: Factors) -> None:
    """Give the factors one size and keep their product, so that none drifts out of the floats' range."""
    sizes = [q.abs().amax((1, 2), keepdim=True) for q in factors.values()]
    mean = math.prod(sizes) ** (1 / len(sizes))
    for q, size in zip(factors.values(), sizes, strict=True):
        q.mul_(mean / size)
