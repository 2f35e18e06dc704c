"""Rules that treat a weight as a matrix."""

import math
from typing import Annotated, Any, Literal

from optrun._rules import mup
from optrun._rules.adam import adamw_direction, normalized
from optrun._rules.base import Param, Tensor, rule
from optrun._rules.numbers import debias, for_matrices, off_mps, where
from optrun._schema.options import Fraction, Positive, PositiveCount, integer

# Muon's authors chose a·x + b·x³ + c·x⁵ for the steepest slope at 0. It takes singular values near to 1,
# not to 1 exactly, which did their training no harm.
_A, _B, _C = 3.4445, -4.775, 2.0315
_MUON_EPS = 1e-7

NewtonSchulzSteps = Annotated[int, integer(1, 99)]
Scaling = Literal["original", "match_rms_adamw"]


def _scale_for(shape: mup.Shape, lr_scaling: Scaling) -> float:
    rows, columns = shape[0], math.prod(shape[1:])
    return max(1, rows / columns) ** 0.5 if lr_scaling == "original" else 0.2 * max(rows, columns) ** 0.5


def _like_muon(shape: mup.Shape, base_shape: mup.Shape, lr_scaling: Scaling) -> float:
    """Return the part of muP's factor that the rule's own scale does not supply."""
    own = _scale_for(shape, lr_scaling) / _scale_for(base_shape, lr_scaling) if len(shape) > 1 else 1
    return mup.spectral(shape, base_shape) / own


def _like_normuon(shape: mup.Shape, base_shape: mup.Shape, lr_scaling: Scaling) -> float | None:
    """If its elements have a fixed size, a step's spectral norm depends on its rank, which is unknown."""
    return _like_muon(shape, base_shape, lr_scaling) if lr_scaling == "original" else None


@rule(
    falls_back=True,
    on_matrices=True,
    mup=_like_muon,
    earlier={"flatten_kernels": False, "split_banks": False},
)
def muon(
    p: Param,
    momentum: Fraction = 0.95,
    nesterov: bool = True,
    ns_steps: NewtonSchulzSteps = 5,
    eps: Positive = _MUON_EPS,
    lr_scaling: Scaling = "original",
    flatten_kernels: bool = True,
    beta1: Fraction = 0.9,
    beta2: Fraction = 0.999,
) -> Tensor:
    """m = momentum·m + (1 − momentum)·g;  w −= lr·s·orthogonalize(m), by Newton-Schulz steps.

    s is √max(1, rows/columns), or 0.2·√max(rows, columns) with `match_rms_adamw`.
    A convolution's kernel is the matrix [out, rest], and with `split_banks` a bank of experts is one matrix
    for each. Vectors, and without `flatten_kernels` kernels too, get AdamW at lr·adamw_lr_ratio, as the
    tensors in `adamw_for` do. Jordan et al., 2024.
    """
    if len(p.shape) < 2 or (len(p.shape) > 2 and not flatten_kernels):
        return adamw_direction(p, beta1, beta2)
    x = _orthogonal_momentum(p, momentum, nesterov, ns_steps, eps)
    return (x * _scale_for(p.shape, lr_scaling)).reshape(p.w.shape)


@rule(falls_back=True, on_matrices=True, mup=_like_normuon, earlier={"split_banks": False})
def normuon(
    p: Param,
    momentum: Fraction = 0.95,
    nesterov: bool = True,
    ns_steps: NewtonSchulzSteps = 5,
    eps: Positive = 1e-10,
    lr_scaling: Scaling = "original",
    beta1: Fraction = 0.9,
    beta2: Fraction = 0.95,
) -> Tensor:
    """O is Muon's orthogonalized momentum;  v = beta2·v + (1 − beta2)·(each row's mean of O²);
    u = O/(√v + eps);  w −= lr·s·u/(‖u‖ + eps). Li et al., 2025.

    s is ‖O‖·√max(1, rows/columns), as in its authors' code, or 0.2·√(rows·columns) with `match_rms_adamw`,
    as in their paper. A kernel is the matrix [out, rest]. Vectors get AdamW, as they do with Muon.
    """
    if len(p.shape) < 2:
        return adamw_direction(p, beta1, beta2)
    x = _orthogonal_momentum(p, momentum, nesterov, ns_steps, _MUON_EPS).reshape(p.w.shape)
    rows, columns = p.shape[0], math.prod(p.shape[1:])
    row_means = x.square().mean(tuple(range(2, x.ndim)), keepdim=True)
    v = p.state("row_v", shape=row_means.shape[1:]).lerp_(row_means, 1 - beta2)
    update = x / (v.sqrt() + eps)
    if lr_scaling == "original":
        scale = p.norm(x) * max(1, rows / columns) ** 0.5
    else:
        scale = 0.2 * (rows * columns) ** 0.5
    return update.mul_(scale / (p.norm(update) + eps))


def _orthogonal_momentum(p: Param, momentum: Any, nesterov: bool, steps: int, eps: Any) -> Tensor:
    m = p.state("m").lerp_(p.grad, 1 - momentum)
    update = p.grad.lerp(m, momentum) if nesterov else m
    x = _as_matrix(update / p.norm(update).clamp(min=eps))  # [trials, rows, columns]
    is_tall = p.shape[0] > math.prod(p.shape[1:])
    return _newton_schulz(x.mT, steps).mT if is_tall else _newton_schulz(x, steps)


def _newton_schulz(x: Tensor, steps: int) -> Tensor:
    for _ in range(steps):
        gram = x @ x.mT
        polynomial = gram.baddbmm(gram, gram, beta=_B, alpha=_C)  # b·gram + c·gram²
        x = x.baddbmm(polynomial, x, beta=_A)  # a·x + polynomial·x
    return x


def _as_matrix(x: Tensor) -> Tensor:
    return x.flatten(2)


def _preconditioners(p: Param, max_dimension: int) -> list[tuple[int, Tensor, Tensor]]:
    """Return the axis, gradient covariance and eigenbasis of each side that is within `max_dimension`."""
    sizes = _as_matrix(p.w).shape[1:] if len(p.shape) > 1 else ()
    return [
        (axis, p.state(f"covariance{axis}", shape=(size, size)), p.state(f"basis{axis}", shape=(size, size)))
        for axis, size in enumerate(sizes, 1)
        if size <= max_dimension
    ]


def _rotate(x: Tensor, sides: list[tuple[int, Tensor, Tensor]], back: bool = False) -> Tensor:
    shape = x.shape
    for axis, _, basis in sides:
        basis = basis.mT if back else basis
        x = basis.mT @ _as_matrix(x) if axis == 1 else _as_matrix(x) @ basis
    return x.reshape(shape)


def _reordered(x: Tensor, order: Tensor, axis: int) -> Tensor:
    """Put each trial's rows (axis 1) or columns (axis 2) in its order. `take_along_dim` is far slower."""
    return x.gather(axis, order.unsqueeze(3 - axis).expand_as(x))


def _refresh_eigenbases(
    p: Param, precondition_frequency: PositiveCount = 10, max_dimension: PositiveCount = 10000
) -> None:
    import torch

    if (p.t - 1) % precondition_frequency:
        return
    for axis, covariance, basis in _preconditioners(p, max_dimension):
        # One diverged trial must not make the factorisation of the whole stack fail.
        covariance = (covariance / covariance.abs().amax((1, 2), keepdim=True)).nan_to_num(0, 0, 0)
        if p.t == 1:
            vectors = torch.linalg.eigh(off_mps(covariance).double()).eigenvectors
            basis.copy_(vectors.flip(2).to(basis.dtype))
            continue
        product = covariance @ basis
        order = (basis * product).sum(1).argsort(dim=1, descending=True, stable=True)
        basis.copy_(torch.linalg.qr(off_mps(_reordered(product, order, 2))).Q)
        v = _as_matrix(p.state("v"))
        v.copy_(_reordered(v, order, axis))


@rule(after_step=_refresh_eigenbases, on_matrices=True, earlier={"split_banks": False})
def soap(
    p: Param,
    beta1: Fraction = 0.95,
    beta2: Fraction = 0.95,
    eps: Positive = 1e-8,
    max_dimension: PositiveCount = 10000,
) -> Tensor:
    """Adam in the eigenbases of the running averages of g·gᵀ and gᵀ·g. Vyas et al., 2024.

    The first step only measures the bases; a power iteration then refreshes them every
    `precondition_frequency` steps. Vectors, and sides longer than `max_dimension`, are not rotated.
    """
    sides, started = _preconditioners(p, max_dimension), p.t > 1
    t = where(started, p.t - 1, 1)
    m = p.state("m").lerp_(p.grad, (1 - beta1) * started)
    v = p.state("v").lerp_(_rotate(p.grad, sides).square(), (1 - beta2) * started)
    c1, c2 = debias(beta1, t), debias(beta2, t)
    direction = _rotate(normalized(_rotate(m, sides), v, c1, c2, eps / c2**0.5), sides, back=True)
    for axis, covariance, _ in sides:
        g = _as_matrix(p.grad) if axis == 1 else _as_matrix(p.grad).mT
        covariance.lerp_(g @ g.mT, 1 - for_matrices(beta2))
    if p.is_expert:
        # An expert that got no token stands still: after a change of basis, m may lie where v is still 0.
        direction *= p.norm(p.grad) > 0
    return direction
