"""The gradient noise scale (McCandlish et al., 2018): about the largest batch that still saves steps."""

import torch
from torch import Tensor

from optrun._engine.probes.moment import WHOLE_MODEL, Moment, Readings

_CHUNK_VALUES = 2**21  # of the gradients and activations that are held at once


def measure(moment: Moment) -> Readings:
    sample, (trials, parameters) = moment.sample(), moment.point.shape
    at_once = max(1, _CHUNK_VALUES // (trials * (parameters + moment.activations)))
    try:
        total, squares = _sums(moment, at_once)
    except Exception:  # a user's module that cannot be stacked, and so trains alone
        total, squares = sample.holding(moment.weights, lambda: _sums(moment, at_once=1))
    count = sample.count
    squared_mean = (total / count).square().sum(1)
    trace = torch.zeros_like(squares)
    if count > 1:
        trace = (squares - count * squared_mean).clamp(min=0) / (count - 1)
    # The mean of a sample carries this much of the noise. Left in, it would keep the scale below `count`.
    signal = squared_mean - (1 / count - 1 / sample.population) * trace
    return {
        ("noise_scale", WHOLE_MODEL): ((trace + sample.added_variance) / signal).where(signal > 0, torch.nan)
    }


@torch.enable_grad()
def _sums(moment: Moment, at_once: int) -> tuple[Tensor, Tensor]:
    """Of the examples' gradients, and of their squared norms. Each example is a trial of a wider stack."""
    point, trials = moment.point, len(moment.point)
    total, squares = torch.zeros(point.shape, dtype=torch.float64), torch.zeros(trials, dtype=torch.float64)
    for places in torch.arange(moment.sample().count, device=point.device).split(at_once):
        copies = point.repeat_interleave(len(places), 0).requires_grad_()
        grads = moment.gradient(copies, places.repeat(trials)[:, None]).unflatten(0, (trials, -1))
        total += grads.sum(1).cpu()
        squares += grads.square().sum((1, 2)).cpu()
    return total, squares
