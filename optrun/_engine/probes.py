"""What `train.probes` measures. Each NAME in `metrics.PROBES` has a function `measure_NAME` here."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from optrun._models.protocol import Weights
from optrun._problems.base import Sample
from optrun._schema.metrics import ACTIVATIONS, NORMS

_WHOLE_MODEL = ""  # in place of a tensor's name
Readings = dict[tuple[str, str], Tensor]  # [trials], by name and tensor
_CHUNK_VALUES = 2**21  # of the gradients and activations that are held at once
# Lanczos's iteration stops once an eigenvalue larger by this margin would have shown, but for this chance.
_MARGIN = 0.02
_CHANCE_OF_A_MISS = 1e-5
_ROUNDING = 1e-6  # of the eigenvalue that is largest in size, which limits the precision of one near 0
_MOST_ITERATIONS = 100
_CHUNK_ACTIVATIONS = 2**21  # examples go in chunks, since a second derivative holds each value several times


@dataclass
class Moment:
    """A stack just after a probed step. The tensors are copies, in at least float32."""

    before: Weights
    weights: Weights
    grads: Weights  # of that step's batch, at the weights before it, or with SAM a little way uphill
    trainable: list[str]
    activations: int  # values that one trial computes for one example
    sample: Callable[[], Sample]  # made when it is first needed
    reseed: Callable[[int], None]  # seeds the generators for a batch, given its first example

    @cached_property
    def point(self) -> Tensor:
        """Return the trained weights as [trials, parameters]."""
        return torch.cat([_as_rows(self.weights[name]) for name in self.trainable], 1)

    @property
    def fitting(self) -> int:
        """How many examples may pass through the model at once."""
        return max(1, _CHUNK_ACTIVATIONS // max(1, self.activations * len(self.point)))

    def chunks(self) -> tuple[Tensor, ...]:
        """Return the places of the sample's examples, in parts [1, count] that pass through it together."""
        sample = self.sample()
        places = torch.arange(sample.count, device=self.point.device)[None]
        return places.split(sample.together if sample.together > 1 else self.fitting, 1)

    def gradient(
        self, places: Tensor, repeats: int = 1, keeps_graph: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the gradient on the examples at `places`, and the graph's leaves. Trials may be repeated."""
        weights = {name: tensor.repeat_interleave(repeats, 0) for name, tensor in self.weights.items()}
        self.reseed(int(places[0, 0]))  # so that code which draws numbers is the same function at each call
        losses, leaves = self.sample().losses(weights, places)
        return _derivative(losses, leaves, keeps_graph), leaves


def _derivative(values: Tensor, leaves: list[Tensor], keeps_graph: bool = False) -> Tensor:
    """Return the gradient of each trial's value, as [trials, parameters]."""
    if values.requires_grad:  # trials share no weights, so the gradient of their sum holds each one's own
        parts = torch.autograd.grad(
            values.sum(), leaves, retain_graph=True, create_graph=keeps_graph, materialize_grads=True
        )
    else:
        parts = tuple(map(torch.zeros_like, leaves))
    return torch.cat([part.reshape(len(values), part.numel() // len(values)) for part in parts], 1)


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(len(tensor), tensor.shape[1:].numel())


def measure_norms(moment: Moment) -> Readings:
    """Return the 2-norms of each tensor's gradient, update and weight."""
    readings = {}
    for tensor in moment.trainable:
        weight = moment.weights[tensor]
        grad = moment.grads[tensor] if tensor in moment.grads else torch.zeros_like(weight)
        for name, values in zip(NORMS, (grad, weight - moment.before[tensor], weight), strict=True):
            readings[name, tensor] = torch.linalg.vector_norm(_as_rows(values), dim=1)
    return readings


@torch.no_grad()
def measure_activations(moment: Moment) -> Readings:
    """Return the root mean square of each layer's output. Under muP, it does not change with the width."""
    sums, counts = dict[str, Tensor](), Counter[str]()
    for places in moment.chunks():
        moment.reseed(int(places[0, 0]))
        for layer, squares in moment.sample().layer_squares(moment.weights, places).items():
            sums[layer] = sums.get(layer, 0) + squares * places.numel()
            counts[layer] += places.numel()
    return {(ACTIVATIONS, layer): (total / counts[layer]).sqrt() for layer, total in sums.items()}


def measure_noise(moment: Moment) -> Readings:
    """Return the noise scale (McCandlish et al., 2018): about the largest batch that still saves steps."""
    sample, (trials, parameters) = moment.sample(), moment.point.shape
    # Examples that have a loss only as a batch are measured in batches, whose variance is that much less.
    count, population = sample.count // sample.together, sample.population / sample.together
    at_once = _CHUNK_VALUES // (trials * (parameters + moment.activations * sample.together))
    total, squares = _gradient_sums(moment, max(1, at_once) if sample.is_stackable else 1)
    squared_mean = (total / count).square().sum(1)
    if count > 1:
        trace = (squares - count * squared_mean).clamp(min=0) / (count - 1)
    else:  # a function without examples has no variance, and one batch shows none
        trace = torch.full_like(squares, 0 if sample.together == 1 else torch.nan)
    # The mean of a sample carries this much of the noise. Left in, it would keep the scale below `count`.
    signal = squared_mean - (1 / count - 1 / population) * trace
    noise = trace * sample.together + sample.added_variance
    return {("noise_scale", _WHOLE_MODEL): (noise / signal).where(signal > 0, torch.nan)}


@torch.enable_grad()
def _gradient_sums(moment: Moment, at_once: int) -> tuple[Tensor, Tensor]:
    """Sum the examples' gradients, and their squared norms. Each example is a trial of a wider stack."""
    sample, point, trials = moment.sample(), moment.point, len(moment.point)
    total, squares = torch.zeros(point.shape, dtype=torch.float64), torch.zeros(trials, dtype=torch.float64)
    for places in torch.arange(sample.count, device=point.device).view(-1, sample.together).split(at_once):
        rows, _ = moment.gradient(places.repeat(trials, 1), repeats=len(places))
        grads = rows.unflatten(0, (trials, -1))
        total += grads.sum(1).cpu()
        squares += grads.square().sum((1, 2)).cpu()
    return total, squares


def measure_sharpness(moment: Moment) -> Readings:
    """Return the Hessian's largest eigenvalue, by Lanczos's iteration on its products with vectors."""
    sample, point, chunks = moment.sample(), moment.point, moment.chunks()

    def gradient_in(places: Tensor) -> tuple[Tensor, list[Tensor]]:
        return moment.gradient(places, keeps_graph=True)

    gradient = cache(gradient_in) if sample.count <= moment.fitting else gradient_in

    def hessian_times(vector: Tensor) -> Tensor:
        product = torch.zeros_like(vector)
        for places in chunks:
            rows, leaves = gradient(places)
            product += _derivative((rows * vector).sum(1), leaves) * (places.numel() / sample.count)
        return product

    # The fused kernels for attention and recurrent layers have no second derivative.
    with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False), torch.enable_grad():
        largest = largest_eigenvalues(hessian_times, point)
    return {("sharpness", _WHOLE_MODEL): largest}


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
