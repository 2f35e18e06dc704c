"""muP (Yang et al., 2021): the factor on a tensor's rate, given its shape and that at the base width.

With m = width / base width, a hidden matrix grows along two axes, and any other tensor along one or none.
The factors suit a model whose hidden weights start with variance 1/m, and whose outputs are divided by m.
"""

import math
from collections.abc import Callable, Sequence

Shape = Sequence[int]
# It takes both shapes, and any of the rule's switches by name. None means that no factor is known.
Scaling = Callable[..., float | None]


def _growths(shape: Shape, base_shape: Shape) -> list[float]:
    return [size / base for size, base in zip(shape, base_shape, strict=True) if size != base]


def like_adam(shape: Shape, base_shape: Shape) -> float:
    """For steps whose elements have size 1: 1/m for a hidden matrix, and 1 for the rest."""
    growths = _growths(shape, base_shape)
    return 1 / growths[1] if len(growths) == 2 else 1.0


def like_sgd(shape: Shape, base_shape: Shape) -> float:
    """For steps in proportion to the gradient: 1 for a hidden matrix, and m for any other that grows."""
    growths = _growths(shape, base_shape)
    return growths[0] / growths[1] if len(growths) == 2 else math.prod(growths)


def spectral(shape: Shape, base_shape: Shape) -> float:
    """For steps of spectral norm 1: 1 for a hidden matrix, and √m for any other. Vectors get Adam's."""
    return math.sqrt(like_sgd(shape, base_shape)) if len(shape) > 1 else 1.0


SCALINGS: dict[str, Scaling] = {"adam": like_adam, "sgd": like_sgd, "spectral": spectral}
