"""How well a model does that has learnt nothing but the training split's average."""

import math

import numpy as np

from optrun._data.dataset import Dataset
from optrun._metrics import TEST_ACCURACY, Metric
from optrun._problems.losses import find_loss

_PIECE = 2**20  # labels counted at a time, since NumPy widens each to eight bytes
_MOST_OUTPUTS = 2**24  # that a loss is given at once


def constant_score(metric: Metric, loss: str, data: Dataset) -> float:
    """On the test split, of the best constant for the training split."""
    assert data.test
    train_y, test_y = data.train.y, data.test.y
    if not data.classes:
        if loss == "mse":
            return float(np.mean((test_y - train_y.mean(0)) ** 2))
        return _loss_of_constant(loss, train_y.mean(0), test_y)
    pieces = np.array_split(train_y, math.ceil(len(train_y) / _PIECE))
    counts = np.sum([np.bincount(each, minlength=data.outputs) for each in pieces], 0)
    if metric == TEST_ACCURACY:
        return float(np.mean(test_y == counts.argmax()))
    if loss == "mse":
        return _loss_of_constant(loss, counts / counts.sum(), test_y)
    # Add-one smoothing keeps the loss finite for a class that training never saw.
    log_shares = np.log((counts + 1) / (counts + 1).sum())
    if loss == "cross_entropy":
        return float(-log_shares[test_y].mean())
    return _loss_of_constant(loss, log_shares, test_y)


def _loss_of_constant(name: str, constant: np.ndarray, targets: np.ndarray) -> float:
    import torch

    from optrun._randomness import fixed_generators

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
