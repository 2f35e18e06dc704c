"""The largest eigenvalue of the Hessian, by Lanczos's iteration on its products with vectors."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from optrun._engine.probes.moment import WHOLE_MODEL, Moment, Readings, derivative

# The iteration stops when an eigenvalue that is larger by this margin would have shown, but for this chance.
_MARGIN = 0.02
_CHANCE_OF_A_MISS = 1e-5
_ROUNDING = 1e-6  # of the eigenvalue that is largest in size, which limits the precision of one near 0
_MOST_ITERATIONS = 100
_CHUNK_ACTIVATIONS = 2**21  # examples go in chunks, since a second derivative holds each value several times


def measure(moment: Moment) -> Readings:
    sample, point = moment.sample(), moment.point
    fitting = max(1, _CHUNK_ACTIVATIONS // max(1, moment.activations * len(point)))
    at_once = sample.together if sample.together > 1 else fitting
    chunks = torch.arange(sample.count, device=point.device)[None].split(at_once, 1)

    def gradient_in(places: Tensor) -> tuple[Tensor, list[Tensor]]:
        return moment.gradient(places, keeps_graph=True)

    gradient = cache(gradient_in) if sample.count <= fitting else gradient_in

    def hessian_times(vector: Tensor) -> Tensor:
        product = torch.zeros_like(vector)
        for places in chunks:
            rows, leaves = gradient(places)
            product += derivative((rows * vector).sum(1), leaves) * (places.numel() / sample.count)
        return product

    # The fused kernels for attention and recurrent layers have no second derivative.
    with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False), torch.enable_grad():
        largest = largest_eigenvalues(hessian_times, point)
    return {("sharpness", WHOLE_MODEL): largest}


def largest_eigenvalues(times: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """Return the largest eigenvalue of a symmetric matrix for each row of `like`. Rows stop separately."""
    trials, size = like.shape
    start = torch.randn(size, generator=torch.Generator().manual_seed(0)).to(like)
    vector, previous = (start / start.norm()).repeat(trials, 1), torch.zeros_like(like)
    beta = like.new_zeros(trials, 1)
    tridiagonal = np.zeros((trials, _MOST_ITERATIONS + 1, _MOST_ITERATIONS + 1))  # only its lower half
    largest, goes_on = np.full(trials, np.nan), np.ones(trials, bool)
    for count in range(1, _MOST_ITERATIONS + 1):
        rest = times(vector) - beta * previous
        alpha = (rest * vector).sum(1, keepdim=True)
        rest -= alpha * vector
        beta = rest.norm(dim=1, keepdim=True)
        previous, vector = vector, rest / beta
        tridiagonal[:, count - 1 : count + 1, count - 1] = torch.cat([alpha, beta], 1).cpu().numpy()
        for trial in np.flatnonzero(goes_on):
            largest[trial], goes_on[trial] = _estimate(tridiagonal[trial, : count + 1, :count], size)
        if not goes_on.any():
            break
    return torch.from_numpy(largest)


def _estimate(tridiagonal: np.ndarray, size: int) -> tuple[float, bool]:
    """Return the largest Ritz value so far, and whether to go on. The last row holds the latest beta.

    A small residual is no reason to stop: the second largest eigenvalue has one too, if the starting vector
    is nearly orthogonal to the eigenvector of the largest.
    """
    if not np.isfinite(tridiagonal).all():
        return np.nan, False
    values, betas = np.linalg.eigvalsh(tridiagonal[:-1]), np.diagonal(tridiagonal, -1)
    largest = values[-1]
    beyond = largest + max(_MARGIN * abs(largest), _ROUNDING * abs(values).max())
    if not betas[-1]:  # the Krylov space is exhausted, so stop
        return largest, False
    # The next vector is p(H)·start, with p(x) = ∏(x − value)/∏beta. Its length is 1, so an eigenvector
    # from `beyond` upwards overlaps the start by at most 1/p(beyond). A random start does by about 1/√size.
    with np.errstate(divide="ignore"):
        largest_overlap = np.prod(betas / (beyond - values))
    return largest, largest_overlap * size**0.5 > _CHANCE_OF_A_MISS
