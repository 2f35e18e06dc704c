"""Takes a matrix's singular values towards 1, by polynomials a·x + b·x³ + c·x⁵, with products alone."""

from typing import Annotated, Literal

from optrun._rules.base import Tensor
from optrun._schema.options import integer

Method = Literal["newton_schulz", "polar_express"]
Iterations = Annotated[int, integer(1, 99)]
Polynomial = tuple[float, float, float]

# Muon's authors chose the steepest slope at 0. It takes singular values near to 1, not to 1 exactly,
# which did their training no harm.
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
# Amsel et al., 2025: each is the best approximation of 1 on the range that the ones before it leave.
_POLAR_EXPRESS = (
    (8.28721201814563, -23.595886519098837, 17.300387312530933),
    (4.107059111542203, -2.9478499167379106, 0.5448431082926601),
    (3.9486908534822946, -2.908902115962949, 0.5518191394370137),
    (3.3184196573706015, -2.488488024314874, 0.51004894012372),
    (2.300652019954817, -1.6689039845747493, 0.4188073119525673),
    (1.891301407787398, -1.2679958271945868, 0.37680408948524835),
    (1.8750014808534479, -1.2500016453999487, 0.3750001645474248),
)
_POLAR_EXPRESS_LIMIT = (1.875, -1.25, 0.375)
_SAFETY = 1.01  # a singular value that rounding lifts above the range would grow without bound
LEAST_NORM = 1e-7


def orthogonalize(
    x: Tensor, *, steps: int = 5, method: Method = "newton_schulz", eps: float = LEAST_NORM
) -> Tensor:
    """Return about U·Vᵀ of each trial's matrix U·S·Vᵀ. `x` is [trials, rows, ...], and the rest are columns.

    `method` is "newton_schulz" or "polar_express". `eps` is the least norm by which `x` is divided.
    """
    if x.ndim < 3:
        raise ValueError(
            f"orthogonalize needs matrices, [trials, rows, columns], and got {list(x.shape)}. "
            "Give vectors to AdamW, with adamw_for=[role:bias,role:gain]."
        )
    norm = x.norm(2, dim=tuple(range(1, x.ndim)), keepdim=True).clamp(min=eps)
    matrix = (x / (norm * _SAFETY if method == "polar_express" else norm)).flatten(2)
    is_tall = matrix.shape[1] > matrix.shape[2]
    wide = matrix.mT if is_tall else matrix  # which has the smaller Gram matrix
    for step in range(steps):
        a, b, c = _polynomial(method, step)
        gram = wide @ wide.mT
        higher_terms = gram.baddbmm(gram, gram, beta=b, alpha=c)  # b·gram + c·gram²
        wide = wide.baddbmm(higher_terms, wide, beta=a)  # a·wide + higher_terms·wide
    return (wide.mT if is_tall else wide).reshape(x.shape)


def _polynomial(method: Method, step: int) -> Polynomial:
    if method == "newton_schulz":
        return _NEWTON_SCHULZ
    if method != "polar_express":
        raise ValueError(f"method={method!r}: expected newton_schulz or polar_express.")
    if step >= len(_POLAR_EXPRESS):
        return _POLAR_EXPRESS_LIMIT
    a, b, c = _POLAR_EXPRESS[step]
    return a / _SAFETY, b / _SAFETY**3, c / _SAFETY**5
