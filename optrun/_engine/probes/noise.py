"""The gradient noise scale (McCandlish et al., 2018): about the largest batch that still saves steps."""

import torch
from torch import Tensor

from optrun._engine.probes.moment import WHOLE_MODEL, Moment, Readings

_CHUNK_VALUES = 2**21  # of the gradients and activations that are held at once


def measure(moment: Moment) -> Readings:
    sample, (trials, parameters) = moment.sample(), moment.point.shape
    # Examples that have a loss only as a batch are measured in batches, whose variance is that much less.
    count, population = sample.count // sample.together, sample.population / sample.together
    at_once = _CHUNK_VALUES // (trials * (parameters + moment.activations * sample.together))
    total, squares = _sums(moment, max(1, at_once) if sample.is_stackable else 1)
    squared_mean = (total / count).square().sum(1)
    if count > 1:
        trace = (squares - count * squared_mean).clamp(min=0) / (count - 1)
    else:  # a function without examples has no variance, and one batch shows none
        trace = torch.full_like(squares, 0 if sample.together == 1 else torch.nan)
    # The mean of a sample carries this much of the noise. Left in, it would keep the scale below `count`.
    signal = squared_mean - (1 / count - 1 / population) * trace
    noise = trace * sample.together + sample.added_variance
    return {("noise_scale", WHOLE_MODEL): (noise / signal).where(signal > 0, torch.nan)}


@torch.enable_grad()
def _sums(moment: Moment, at_once: int) -> tuple[Tensor, Tensor]:
    """Sum the examples' gradients, and their squared norms. Each example is a trial of a wider stack."""
    sample, point, trials = moment.sample(), moment.point, len(moment.point)
    total, squares = torch.zeros(point.shape, dtype=torch.float64), torch.zeros(trials, dtype=torch.float64)
    for places in torch.arange(sample.count, device=point.device).view(-1, sample.together).split(at_once):
        rows, _ = moment.gradient(places.repeat(trials, 1), repeats=len(places))
        grads = rows.unflatten(0, (trials, -1))
        total += grads.sum(1).cpu()
        squares += grads.square().sum((1, 2)).cpu()
    return total, squares
