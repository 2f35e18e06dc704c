"""Scion: steepest descent in a norm that is chosen for each layer."""

import math

from optrun._rules import mup, orthogonal
from optrun._rules.base import Param, Tensor, rule
from optrun._rules.orthogonal import Iterations, Method
from optrun._schema.options import Fraction, Positive

SIGN_ROLES = ("embedding", "unembedding", "output")
_RMS_EPS = 1e-8


def _spectral_scale(shape: mup.Shape, is_input: bool) -> float:
    scale = math.sqrt(shape[0] / shape[1]) / math.prod(shape[2:])
    return max(1.0, scale) if is_input and len(shape) == 2 else scale


def _like_scion(shape: mup.Shape, base_shape: mup.Shape) -> float:
    """Return the part of muP's factor that the rule's own scales do not supply."""
    if len(shape) < 2:
        return 1.0
    if shape[0] == base_shape[0]:  # an embedding or a head, whose signs are divided by the width
        return shape[1] / base_shape[1]
    is_input = shape[1] == base_shape[1]
    own = _spectral_scale(shape, is_input) / _spectral_scale(base_shape, is_input)
    return mup.spectral(shape, base_shape) / own


@rule(on_matrices=True, mup=_like_scion)
def scion(
    p: Param,
    momentum: Fraction = 0.9,
    sign_radius: Positive = 16.0,
    ns_steps: Iterations = 5,
    orthogonalize: Method = "newton_schulz",
) -> Tensor:
    """m = momentum·m + (1 − momentum)·g;  w −= lr·u, where u follows the tensor's role. Pethick et al., 2025.

    Embeddings and the last layer: sign_radius·sign(m)/columns. Vectors: m over its root mean square.
    The rest: s·orthogonalize(m), with s = √(out/in) over a kernel's area. A first linear layer has s ≥ 1.
    With decoupled decay λ it is the constrained form, with a radius of 1/λ and a step of lr·λ.
    """
    m = p.state("m").lerp_(p.grad, 1 - momentum)
    if len(p.shape) < 2:
        return m / (p.mean(m.square()).sqrt() + _RMS_EPS)
    if p.role in SIGN_ROLES:
        return m.sign() * (sign_radius / math.prod(p.shape[1:]))
    scale = _spectral_scale(p.shape, is_input=p.role == "input")
    return orthogonal.orthogonalize(m, steps=ns_steps, method=orthogonalize) * scale
