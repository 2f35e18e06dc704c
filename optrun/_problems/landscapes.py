"""The built-in functions of `model=surface`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Point = tuple[float, float]
USUAL_START = (-2.0, 2.0)


class Landscape(NamedTuple):
    function: Callable[[Any, Any], Any]  # it takes tensors or arrays
    start: Point
    view: tuple[Point, Point]  # the corners of the part that is worth drawing
    minima: Sequence[Point]


def _rosenbrock(x: Any, y: Any) -> Any:
    return (1 - x) ** 2 + 100 * (y - x**2) ** 2


def _rastrigin(x: Any, y: Any) -> Any:
    def ripples(z: Any) -> Any:
        angle = 2 * math.pi * z
        return 10 + z**2 - 10 * (angle.cos() if hasattr(angle, "cos") else np.cos(angle))

    return ripples(x) + ripples(y)


def _beale(x: Any, y: Any) -> Any:
    return (1.5 - x + x * y) ** 2 + (2.25 - x + x * y**2) ** 2 + (2.625 - x + x * y**3) ** 2


def _himmelblau(x: Any, y: Any) -> Any:
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


_HIMMELBLAU_MINIMA = [(3.0, 2.0), (-2.805118, 3.131312), (-3.779310, -3.283186), (3.584428, -1.848126)]
LANDSCAPES = {
    "rosenbrock": Landscape(_rosenbrock, USUAL_START, ((-2.3, -0.6), (2.0, 3.0)), [(1, 1)]),
    "rastrigin": Landscape(_rastrigin, (-2.3, 3.4), ((-4.5, -2.5), (4.5, 4.5)), [(0, 0)]),
    "beale": Landscape(_beale, (1.0, 1.5), ((-0.5, -1.0), (4.0, 2.0)), [(3, 0.5)]),
    "himmelblau": Landscape(_himmelblau, (0.0, 0.0), ((-5, -4.5), (5, 4.5)), _HIMMELBLAU_MINIMA),
    "saddle": Landscape(lambda x, y: x**2 - y**2, (-1.0, 0.001), ((-1.3, -1), (1.3, 1)), []),
    "quadratic": Landscape(lambda x, y: x**2 + 10 * y**2, (-2.0, 1.0), ((-2.4, -1.2), (1.2, 1.2)), [(0, 0)]),
}
