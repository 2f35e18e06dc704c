"""Muon and NorMuon, which orthogonalize a matrix's momentum."""

import math
from typing import Any, Literal

from optrun._rules import mup, orthogonal
from optrun._rules.adam import adamw_direction
from optrun._rules.base import Param, Tensor, rule
from optrun._rules.orthogonal import LEAST_NORM, Iterations, Method
from optrun._schema.options import Fraction, Positive

LrScaling = Literal["original", "match_rms_adamw"]


def muon_momentum(p: Param, momentum: Any = 0.95, nesterov: bool = True) -> Tensor:
    """Update the state "m", and return what Muon orthogonalizes."""
    m = p.state("m").lerp_(p.grad, 1 - momentum)
    return p.grad.lerp(m, momentum) if nesterov else m.clone()


def muon_scale(shape: mup.Shape, lr_scaling: LrScaling = "original") -> float:
    """Return Muon's factor on an orthogonalized update of this shape."""
    rows, columns = shape[0], math.prod(shape[1:])
    scales = {"original": max(1, rows / columns) ** 0.5, "match_rms_adamw": 0.2 * max(rows, columns) ** 0.5}
    return scales[lr_scaling]


def _like_muon(shape: mup.Shape, base_shape: mup.Shape, lr_scaling: LrScaling) -> float:
    """Return the part of muP's factor that the rule's own scale does not supply."""
    own = muon_scale(shape, lr_scaling) / muon_scale(base_shape, lr_scaling) if len(shape) > 1 else 1
    return mup.spectral(shape, base_shape) / own


def _like_normuon(shape: mup.Shape, base_shape: mup.Shape, lr_scaling: LrScaling) -> float | None:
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
    ns_steps: Iterations = 5,
    orthogonalize: Method = "newton_schulz",
    eps: Positive = LEAST_NORM,
    lr_scaling: LrScaling = "original",
    flatten_kernels: bool = True,
    beta1: Fraction = 0.9,
    beta2: Fraction = 0.999,
) -> Tensor:
    """m = momentum·m + (1 − momentum)·g;  w −= lr·s·orthogonalize(m), in `ns_steps` iterations.

    s is √max(1, rows/columns), or 0.2·√max(rows, columns) with `match_rms_adamw`.
    A convolution's kernel is the matrix [out, rest], and with `split_banks` a bank of experts is one matrix
    for each. Vectors, and without `flatten_kernels` kernels too, get AdamW at lr·adamw_lr_ratio, as the
    tensors in `adamw_for` do. Jordan et al., 2024.
    """
    if len(p.shape) < 2 or (len(p.shape) > 2 and not flatten_kernels):
        return adamw_direction(p, beta1, beta2)
    m = muon_momentum(p, momentum, nesterov)
    x = orthogonal.orthogonalize(m, steps=ns_steps, method=orthogonalize, eps=eps)
    return x * muon_scale(p.shape, lr_scaling)


@rule(falls_back=True, on_matrices=True, mup=_like_normuon, earlier={"split_banks": False})
def normuon(
    p: Param,
    momentum: Fraction = 0.95,
    nesterov: bool = True,
    ns_steps: Iterations = 5,
    orthogonalize: Method = "newton_schulz",
    eps: Positive = 1e-10,
    lr_scaling: LrScaling = "original",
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
    x = orthogonal.orthogonalize(muon_momentum(p, momentum, nesterov), steps=ns_steps, method=orthogonalize)
    row_means = x.square().mean(tuple(range(2, x.ndim)), keepdim=True)
    v = p.state("row_v", shape=row_means.shape[1:]).lerp_(row_means, 1 - beta2)
    update = x / (v.sqrt() + eps)
    is_original = lr_scaling == "original"
    scale = p.norm(x) * muon_scale(p.shape) if is_original else 0.2 * math.prod(p.shape) ** 0.5
    return update.mul_(scale / (p.norm(update) + eps))
