"""A Gaussian process over the scores of a search. It tells a good setting from a lucky trial."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from optrun._schema.interval import Interval
from optrun._study.searches.base import Result

_MOST_RESULTS = 256  # the cost of a fit grows with the cube
_WORST_GAP = 8  # times the median gap to the best. A loss of 1e16 says no more than that
# Far from any trial, a score is expected to be a deviation worse than the mean for each key beyond two.
# The more keys, the more of the space is bad, and a few dozen trials cannot afford to explore it.
_MOST_PESSIMISM = 3
# With a few dozen scores, the likelihood alone often explains all of them as noise, or none.
# So each parameter of the kernel has a log-normal prior: a median, and the deviation of its logarithm.
_VARIANCE, _LENGTH, _NOISE = (1.0, 1.0), (0.7, 0.5), (0.05, 1.2)


class ScoreModel:
    """It works on places: the share of each key's range, with the keys in alphabetical order."""

    def __init__(self, ranges: Mapping[str, Interval], best_first: Sequence[Result]) -> None:
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

        self.ranges = ranges
        places = np.array(list(map(self.place_of, best_first)))
        kept = _thinned(np.argsort(np.linalg.norm(places - places[0], axis=1), kind="stable"))
        targets = _targets([best_first[index].loss for index in kept])
        targets -= np.clip(len(ranges) - 2, 0, _MOST_PESSIMISM)
        signal = ConstantKernel(_VARIANCE[0]) * Matern([_LENGTH[0]] * len(ranges), nu=2.5)
        self.process = GaussianProcessRegressor(signal + WhiteKernel(_NOISE[0]), optimizer=_most_probable)
        with _quietly_on_one_thread():
            self.process.fit(places[kept], targets)
        self.process.kernel_ = self.process.kernel_.k1  # predict a setting's score, without a seed's noise

    def place_of(self, result: Result) -> np.ndarray:
        return np.array([self.ranges[key].share_of(result.values[key]) for key in sorted(self.ranges)])

    def expected(self, places: np.ndarray) -> np.ndarray:
        with _quietly_on_one_thread():
            return self.process.predict(places)

    def draw(self, places: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` joint samples of the scores at these places."""
        with _quietly_on_one_thread():
            mean, covariance = self.process.predict(places, return_cov=True)
            jitter = 1e-6 * np.eye(len(places))
            return rng.multivariate_normal(mean, covariance + jitter, count, method="cholesky")

    def best_of(self, results: Sequence[Result]) -> Result:
        """Return the one that is expected to be best on other seeds, among those that have a score."""
        scored = [result for result in results if result.loss is not None] or results
        return scored[int(self.expected(np.array(list(map(self.place_of, scored)))).argmin())]


def _thinned(nearest_first: np.ndarray) -> np.ndarray:
    """Keep those nearest to the best, and enough of the others that no bad region is forgotten."""
    if len(nearest_first) <= _MOST_RESULTS:
        return nearest_first
    half = _MOST_RESULTS // 2
    others = np.linspace(half, len(nearest_first) - 1, half).round().astype(int)
    return nearest_first[[*range(half), *others]]


def _targets(losses: Sequence[float | None]) -> np.ndarray:
    """Return the losses on a scale that spreads the good ones out. One that diverged is the worst."""
    gaps = np.array(losses, float)
    gaps -= np.nanmin(gaps)
    usual_gap = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 1.0
    worst = np.clip(np.nanmax(gaps), 2 * usual_gap, _WORST_GAP * usual_gap)
    logs = np.log(np.fmin(gaps, worst) + usual_gap)
    return (logs - logs.mean()) / (logs.std() or 1)


def _most_probable(objective: Callable[..., Any], start: np.ndarray, bounds: np.ndarray) -> tuple[Any, float]:
    """Fit the logarithms of the kernel's parameters. They start at the medians of their priors."""
    from scipy.optimize import minimize

    deviations = np.array([_VARIANCE[1], *[_LENGTH[1]] * (len(start) - 2), _NOISE[1]])

    def with_prior(logs: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(logs)
        distances = (logs - start) / deviations
        return value + distances @ distances / 2, gradient + distances / deviations

    found = minimize(with_prior, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"ftol": 1e-5})
    return found.x, found.fun


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def _quietly_on_one_thread() -> Iterator[None]:
    """More threads would take cores from the workers, and their number would change the rounding."""
    with _thread_pools().limit(limits=1, user_api="blas"), warnings.catch_warnings(action="ignore"):
        yield
