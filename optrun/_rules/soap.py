"""SOAP and KL-SOAP: Adam in the eigenbases of a weight's rows and columns."""

from typing import NamedTuple

from optrun._rules.adam import normalized
from optrun._rules.base import Param, Tensor, rule
from optrun._rules.numbers import debias, for_matrices, off_mps, where
from optrun._schema.options import Fraction, Positive, PositiveCount

# As in KL-SOAP's code, eigenvalues start at 0.1 and stay above 1/size², with the size held to 10..4000.
_FIRST_EIGENVALUE = 0.1
_LEAST_SIZE, _MOST_SIZE = 10, 4000


class _Side(NamedTuple):
    axis: int  # of [trials, rows, columns]
    covariance: Tensor
    basis: Tensor


def _as_matrix(x: Tensor) -> Tensor:
    return x.flatten(2)


def _sides(p: Param, max_dimension: int) -> list[_Side]:
    """Return the sides that are rotated. A vector has none."""
    sizes = _as_matrix(p.w).shape[1:] if len(p.shape) > 1 else ()
    return [
        _Side(axis, *(p.state(f"{name}{axis}", shape=(size, size)) for name in ("covariance", "basis")))
        for axis, size in enumerate(sizes, 1)
        if size <= max_dimension
    ]


def _rotate(x: Tensor, sides: list[_Side], back: bool = False) -> Tensor:
    shape = x.shape
    for axis, _, basis in sides:
        basis = basis.mT if back else basis
        x = basis.mT @ _as_matrix(x) if axis == 1 else _as_matrix(x) @ basis
    return x.reshape(shape)


def _gram(x: Tensor, axis: int) -> Tensor:
    """Return x·xᵀ for the rows, or xᵀ·x for the columns."""
    x = x if axis == 1 else x.mT
    return x @ x.mT


def _reordered(x: Tensor, order: Tensor, axis: int) -> Tensor:
    """Put each trial's rows (axis 1) or columns (axis 2) in its order. `take_along_dim` is far slower."""
    return x.gather(axis, order.unsqueeze(3 - axis).expand_as(x))


def _refresh_bases(p: Param, frequency: int, max_dimension: int, sort: bool) -> None:
    """Find the bases after the first step, and then improve them by one power iteration at a time."""
    import torch

    if (p.t - 1) % frequency:
        return
    for axis, covariance, basis in _sides(p, max_dimension):
        # One diverged trial must not make the factorisation of the whole stack fail.
        covariance = (covariance / covariance.abs().amax((1, 2), keepdim=True)).nan_to_num(0, 0, 0)
        if p.t == 1:
            vectors = torch.linalg.eigh(off_mps(covariance).double()).eigenvectors
            basis.copy_(vectors.flip(2).to(basis.dtype))
            continue
        product = covariance @ basis
        if sort:
            order = (basis * product).sum(1).argsort(dim=1, descending=True, stable=True)
            product, v = _reordered(product, order, 2), _as_matrix(p.state("v"))
            v.copy_(_reordered(v, order, axis))
        basis.copy_(torch.linalg.qr(off_mps(product)).Q)


def _after_soap(
    p: Param, precondition_frequency: PositiveCount = 10, max_dimension: PositiveCount = 10000
) -> None:
    _refresh_bases(p, precondition_frequency, max_dimension, sort=True)


def _after_kl_soap(
    p: Param, precondition_frequency: PositiveCount = 10, max_dimension: PositiveCount = 10000
) -> None:
    _refresh_bases(p, precondition_frequency, max_dimension, sort=False)


def _unless_idle(p: Param, direction: Tensor) -> Tensor:
    """An expert that got no token stands still: after a change of basis, m may lie where v is still 0."""
    return direction.mul_(p.norm(p.grad) > 0) if p.is_expert else direction


@rule(after_step=_after_soap, on_matrices=True, earlier={"split_banks": False})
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
    sides, started = _sides(p, max_dimension), p.t > 1
    t = where(started, p.t - 1, 1)
    m = p.state("m").lerp_(p.grad, (1 - beta1) * started)
    v = p.state("v").lerp_(_rotate(p.grad, sides).square(), (1 - beta2) * started)
    c1, c2 = debias(beta1, t), debias(beta2, t)
    direction = _rotate(normalized(_rotate(m, sides), v, c1, c2, eps / c2**0.5), sides, back=True)
    for axis, covariance, _ in sides:
        covariance.lerp_(_gram(_as_matrix(p.grad), axis), 1 - for_matrices(beta2))
    return _unless_idle(p, direction)


@rule(after_step=_after_kl_soap, on_matrices=True)
def kl_soap(
    p: Param,
    beta1: Fraction = 0.9,
    beta2: Fraction = 0.98,
    eps: Positive = 1e-8,
    max_dimension: PositiveCount = 10000,
) -> Tensor:
    """SOAP without bias correction, where L averages g·R⁻¹·gᵀ/columns and R averages gᵀ·L⁻¹·g/rows.

    The inverses come from the bases and from running averages of the eigenvalues. Lin et al., 2025.
    Vectors, and sides longer than `max_dimension`, are not rotated.
    """
    sides, started = _sides(p, max_dimension), p.t > 1
    squares = _rotate(p.grad, sides).square()
    m = p.state("m").lerp_(p.grad, (1 - beta1) * started)
    v = p.state("v").lerp_(squares, (1 - beta2) * started)
    direction = _rotate(_rotate(m, sides) / (v.sqrt() + eps), sides, back=True)
    if sides:
        _update_kl_factors(p, sides, _as_matrix(squares), 1 - for_matrices(beta2))
    return _unless_idle(p, direction)


def _update_kl_factors(p: Param, sides: list[_Side], squares: Tensor, share: float | Tensor) -> None:
    """Move each side's covariance and eigenvalues towards those of g, whitened on the other side."""
    g, started = _as_matrix(p.grad), p.t > 1
    rows, columns = g.shape[1:]
    eigenvalues = {
        1: p.state("eigenvalues1", _FIRST_EIGENVALUE, shape=(rows, 1)),
        2: p.state("eigenvalues2", _FIRST_EIGENVALUE, shape=(1, columns)),
    }
    for axis, covariance, _ in sides:
        other = 3 - axis
        whitened = _rotate(g, [side for side in sides if side.axis == other]) * eigenvalues[other].rsqrt()
        covariance.lerp_(_gram(where(started, whitened, g), axis).div_(g.shape[other]), share)
    estimates = {axis: (squares / eigenvalues[3 - axis]).mean(3 - axis, keepdim=True) for axis in (1, 2)}
    for axis, estimate in estimates.items():
        size = min(max(g.shape[axis], _LEAST_SIZE), _MOST_SIZE)
        eigenvalues[axis].lerp_(estimate, share * started).clamp_(min=size**-2)
