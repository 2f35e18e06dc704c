"""Shampoo: a preconditioner for each axis of a tensor."""

from typing import Any

from optrun._rules.adam import normalized
from optrun._rules.axes import multiply, unfold
from optrun._rules.base import Param, Tensor, rule
from optrun._rules.numbers import average_square, debias, for_matrices, off_mps, where
from optrun._schema.options import Fraction, Positive, PositiveCount


@rule(period="precondition_frequency", on_matrices=True, earlier={"split_banks": False})
def shampoo(
    p: Param,
    beta1: Fraction = 0.9,
    beta2: Fraction = 0.999,
    eps: Positive = 1e-12,
    grafting_beta2: Fraction | None = None,
    grafting_eps: Positive = 1e-8,
    precondition_frequency: PositiveCount = 10,
    max_dimension: PositiveCount = 1024,
) -> Tensor:
    """m as in Adam;  L and R average g·gᵀ and gᵀ·g, with beta2;  u = (L/c2 + eps)^(−¼)·m·(R/c2 + eps)^(−¼);
    w −= lr·u·‖a‖/‖u‖, where a is Adam's direction. Gupta et al., 2018, grafted as in Shi et al., 2023.

    With k axes, each has such a factor, to the power −1/(2k). Axes longer than `max_dimension` are left out.
    The roots are taken at every `precondition_frequency`-th step; until the first, and without any axis,
    u is a. Adam's v uses `grafting_beta2`, by default beta2.
    """
    grafting_beta2 = beta2 if grafting_beta2 is None else grafting_beta2
    m = p.state("m").lerp_(p.grad, 1 - beta1)
    v = average_square(p.state("v"), p.grad, grafting_beta2)
    adam = normalized(m, v, debias(beta1, p.t), debias(grafting_beta2, p.t), grafting_eps)
    sizes = {axis: size for axis, size in enumerate(p.shape, 1) if size <= max_dimension}
    if not sizes:
        return adam
    beta2, eps = for_matrices(beta2), for_matrices(eps)
    update = m
    for axis, size in sizes.items():
        g = unfold(p.grad, axis)
        covariance = p.state(f"covariance{axis}", shape=(size, size)).lerp_(g @ g.mT, 1 - beta2)
        root = p.state(f"root{axis}", shape=(size, size))
        if p.is_due:
            root.copy_(_power(covariance / debias(beta2, p.t), -1 / (2 * len(sizes)), eps))
        update = multiply(root, update, axis)
    norm = p.norm(update)
    grafted = update * (p.norm(adam) / norm).where(norm > 0, 0)
    return where(p.t >= precondition_frequency, grafted, adam)


def _power(covariance: Tensor, exponent: float, eps: Any) -> Tensor:
    import torch

    # One diverged trial must not make the factorisation of the whole stack fail.
    values, vectors = torch.linalg.eigh(off_mps(covariance).nan_to_num(0, 0, 0).double())
    values = values[:, None]  # a row, in rising order
    # Eigenvalues below this are rounding errors, which the power would turn into the largest factors.
    floor = values[..., -1:] * torch.finfo(covariance.dtype).eps
    powers = (values.maximum(floor) + off_mps(eps)) ** exponent
    return (vectors * powers @ vectors.mT).to(covariance.dtype)
