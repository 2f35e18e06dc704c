"""A function of two numbers to minimise, on which an optimizer's path can be drawn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from optrun._base.errors import InputError
from optrun._data.dataset import Dataset
from optrun._models.size import Size
from optrun._problems.base import Gradients, Objective, Placement, Problem, Sample
from optrun._rules.base import Tensor
from optrun._schema.metrics import TRAIN_LOSS, Metric
from optrun._schema.options import FINITE, NonNegative, list_of
from optrun._schema.presets import Choice, name_or_import_path
from optrun._schema.settings import Train

Point = tuple[float, float]
_USUAL_START = (-2.0, 2.0)
_POINT = "point"  # the name of the one tensor
_NOISE_BLOCK = 1024  # steps that share a generator, so that training can go on from any step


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
    "rosenbrock": Landscape(_rosenbrock, _USUAL_START, ((-2.3, -0.6), (2.0, 3.0)), [(1, 1)]),
    "rastrigin": Landscape(_rastrigin, (-2.3, 3.4), ((-4.5, -2.5), (4.5, 4.5)), [(0, 0)]),
    "beale": Landscape(_beale, (1.0, 1.5), ((-0.5, -1.0), (4.0, 2.0)), [(3, 0.5)]),
    "himmelblau": Landscape(_himmelblau, (0.0, 0.0), ((-5, -4.5), (5, 4.5)), _HIMMELBLAU_MINIMA),
    "saddle": Landscape(lambda x, y: x**2 - y**2, (-1.0, 0.001), ((-1.3, -1), (1.3, 1)), []),
    "quadratic": Landscape(lambda x, y: x**2 + 10 * y**2, (-2.0, 1.0), ((-2.4, -1.2), (1.2, 1.2)), [(0, 0)]),
}


def surface(
    function: Annotated[str, name_or_import_path(LANDSCAPES, "f(x, y)")] = "rosenbrock",
    start: Annotated[Any, list_of(FINITE, range(2, 3))] = None,
    noise: NonNegative = 0.0,
) -> "Surface":
    """rosenbrock  (1 − x)² + 100(y − x²)², from (−2, 2)
    rastrigin   20 + x² + y² − 10·cos(2πx) − 10·cos(2πy), from (−2.3, 3.4)
    beale       (1.5 − x + xy)² + (2.25 − x + xy²)² + (2.625 − x + xy³)², from (1, 1.5)
    himmelblau  (x² + y − 11)² + (x + y² − 7)², from (0, 0)
    saddle      x² − y², from (−1, 0.001)
    quadratic   x² + 10y², from (−2, 1)

    A function of yours starts from (−2, 2). `noise` is the spread of Gaussian noise on the gradient.
    """
    x, y = start or (LANDSCAPES[function].start if function in LANDSCAPES else _USUAL_START)
    return Surface(function, (x, y), noise)


@dataclass(frozen=True)
class Surface(Problem):
    models: ClassVar = {"surface": surface}
    readings = ("x", "y")
    size = Size({_POINT: (2,)}, {_POINT: "hidden"}, activations=0, products=0)

    function: str  # a name in LANDSCAPES, or an import path
    start: Point
    noise: float

    @classmethod
    def describe(cls, model: Choice, data: Dataset, train: Train) -> "Surface":
        if not data.is_empty:
            raise InputError("model=surface reads no data. Add data=none, or use workload=rosenbrock.")
        return surface(**model.options)

    def check(self, train: Train) -> None:
        if train.loss != "auto":
            raise InputError(f"train.loss={train.loss}: a surface is its own loss. See model.function.")
        if train.recompute:
            raise InputError("train.recompute=true: a surface has no layers.")
        if self.user_code:
            from optrun._problems.own_function import check_surface

            check_surface(self.function, self.start, train.precision)

    def objective(self, data: Dataset, placement: Placement) -> Objective:
        return _SurfaceObjective(self)

    def sample(self, data: Dataset, placement: Placement, examples: int) -> Sample:
        return _SurfaceSample(self)

    @property
    def user_code(self) -> tuple[str, ...]:
        return () if self.function in LANDSCAPES else (self.function,)

    @property
    def follows_seed(self) -> bool:
        if self.noise or not self.user_code:
            return bool(self.noise)
        from optrun._problems.own_function import surface_is_random

        return surface_is_random(self.function, self.start)

    def why_unmeasured(self, metric: Metric) -> str | None:
        return None if metric == TRAIN_LOSS else f"a surface has only its value, {TRAIN_LOSS.name}"

    def score_for(self, ranking: Metric) -> Metric:
        return TRAIN_LOSS

    def diverged_score(self, metric: Metric, data: Dataset) -> float:
        return float(self.heights(np.array([self.start]))[0])

    def values(self, points: Tensor) -> Tensor:
        """Return the function's values at points [count, 2]."""
        if not self.user_code:
            return LANDSCAPES[self.function].function(*points.unbind(1))
        from optrun._problems.own_function import surface_values

        return surface_values(self.function, points)

    def heights(self, points: np.ndarray) -> np.ndarray:
        """Return the values outside training, with NaN where a user's function raises."""
        if not self.user_code:
            with np.errstate(all="ignore"):
                return LANDSCAPES[self.function].function(*points.T)
        from optrun._problems.own_function import surface_heights

        return surface_heights(self.function, points)


class _SurfaceObjective(Objective):
    def __init__(self, surface: Surface) -> None:
        self.surface, self.trainable = surface, [_POINT]

    def initial_weights(self, seed: int) -> dict[str, Tensor]:
        import torch

        return {_POINT: torch.tensor(self.surface.start, dtype=torch.float64)}

    def draw(self, seed: int, start: int, stop: int) -> np.ndarray:
        blocks = range(start // _NOISE_BLOCK, (stop - 1) // _NOISE_BLOCK + 1)
        generators = (np.random.default_rng([seed, block]) for block in blocks)
        noise = np.concatenate([rng.standard_normal((_NOISE_BLOCK, 2), np.float32) for rng in generators])
        skipped = blocks[0] * _NOISE_BLOCK
        return noise[start - skipped : stop - skipped]

    def gradients(self, weights: dict[str, Tensor], constants: Sequence[Tensor], drawn: Tensor) -> Gradients:
        import torch

        keeps_graph, points = weights[_POINT].requires_grad, _in_full_precision(weights[_POINT])
        with torch.enable_grad():
            values = self.surface.values(points.requires_grad_())
            if values.requires_grad:
                [grad] = torch.autograd.grad(values.sum(), points, create_graph=keeps_graph)
            else:  # it is flat here
                grad = torch.zeros_like(points)
        if self.surface.noise:
            grad = grad + self.surface.noise * drawn.to(grad.dtype)
        by_name = {_POINT: grad.to(weights[_POINT].dtype)}
        losses = values if keeps_graph else values.detach()
        return Gradients(losses, by_name, readings=points.detach().unbind(1))

    def evaluate(self, weights: dict[str, Tensor], splits: Sequence[str]) -> dict[str, list[float]]:
        if TRAIN_LOSS.split not in splits:
            return {}
        return {TRAIN_LOSS.name: self.surface.values(_in_full_precision(weights[_POINT])).tolist()}


class _SurfaceSample(Sample):
    def __init__(self, surface: Surface) -> None:
        self.surface, self.added_variance = surface, surface.size.parameters * surface.noise**2

    def losses(self, weights: dict[str, Tensor], indices: Tensor) -> tuple[Tensor, list[Tensor]]:
        points = weights[_POINT].detach().requires_grad_()
        return self.surface.values(points), [points]


def _in_full_precision(points: Tensor) -> Tensor:
    """Return a copy, since the readings must outlast the update."""
    from optrun._models.protocol import working_dtype

    return points.to(working_dtype(points.dtype), copy=True)
