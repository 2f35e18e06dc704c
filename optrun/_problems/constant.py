"""How well a model does that has learnt nothing but a split's average."""

import math

import numpy as np

from optrun._data.dataset import Dataset
from optrun._problems.losses import find_loss
from optrun._schema.metrics import Metric

_PIECE = 2**20  # labels counted at a time, since NumPy widens each to eight bytes
_MOST_OUTPUTS = 2**24  # that a loss is given at once


def constant_score(metric: Metric, loss: str, data: Dataset, fitted_on: str) -> float:
    """On the metric's split, of the best constant for the split `fitted_on`."""
    fitted, scored = data.splits[fitted_on].y, data.splits[metric.split].y
    if not data.classes:
        if loss == "mse":
            return float(np.mean((scored - fitted.mean(0)) ** 2))
        return _loss_of_constant(loss, fitted.mean(0), scored)
    counts, shares = _counts(fitted, data.outputs), _counts(scored, data.outputs) / len(scored)
    if metric.is_share:
        return float(shares[counts.argmax()])
    if loss == "mse":
        return _loss_of_constant(loss, counts / counts.sum(), scored)
    # Add-one smoothing keeps the loss finite for a class that training never saw.
    log_shares = np.log((counts + 1) / (counts + 1).sum())
    if loss == "cross_entropy":
        return float(-shares @ log_shares)
    return _loss_of_constant(loss, log_shares, scored)


def _counts(labels: np.ndarray, classes: int) -> np.ndarray:
    pieces = np.array_split(labels, math.ceil(len(labels) / _PIECE))
    return np.sum([np.bincount(each, minlength=classes) for each in pieces], 0)


def _loss_of_constant(name: str, constant: np.ndarray, targets: np.ndarray) -> float:
    import torch

    from optrun._base.randomness import fixed_generators

    stride = math.ceil(len(targets) * len(constant) / _MOST_OUTPUTS)
    y = torch.tensor(targets[::stride])
    if not y.is_floating_point():
        y = y.long()  # tokens are held in narrower integers
    outputs = torch.tensor(constant, dtype=torch.float32)[None, :, None].expand(-1, -1, len(y))
    try:
        with fixed_generators():
            return float(find_loss(name)(outputs, y[None]))
    except Exception:  # its trials then fail, with the traceback
        return math.nan
