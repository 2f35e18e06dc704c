"""The losses of supervised learning, and what a constant prediction scores. Importing this loads no torch.

A loss gives each trial's mean, from outputs [trials, outputs, batch] and targets [trials or 1, batch, ...].
"""

import math
from collections.abc import Callable

import numpy as np

from optrun._data.dataset import Dataset
from optrun._rules.base import Tensor
from optrun._schema import presets
from optrun._schema.metrics import Metric

Loss = Callable[[Tensor, Tensor], Tensor]
_LABELS_AT_ONCE = 2**20  # counted together, since NumPy widens each to eight bytes
_MOST_OUTPUTS = 2**24  # that a loss is given to score a constant


def why_outputs_misfit(given: int, needed: int, classifies: bool) -> str | None:
    """Return why a model's outputs do not fit. A classifier's spare ones are classes that never occur."""
    if classifies:
        return f"it gives {given} outputs, and the data has {needed} classes" if given < needed else None
    return f"it gives {given} outputs, and the target has {needed}" if given != needed else None


def find_loss(name: str) -> Loss:
    if not presets.is_import_path(name):
        return {"cross_entropy": cross_entropy, "mse": mse}[name]
    from optrun._problems.own_function import stacked_loss

    return stacked_loss(name)


def cross_entropy(outputs: Tensor, y: Tensor) -> Tensor:
    """Return the mean cross-entropy, with classes or with their probabilities."""
    log_shares = outputs.log_softmax(1)
    if y.is_floating_point():
        terms = log_shares.where(y.mT != 0, 0) * y.mT  # a model may rule a class out, with -inf
    else:
        terms = log_shares.where(_is_label(outputs, y), 0)
    return terms.sum((1, 2)) / -outputs.shape[2]


def mse(outputs: Tensor, y: Tensor) -> Tensor:
    """Return the mean squared error. Classes count as one-hot rows."""
    targets = y.mT if y.is_floating_point() else _is_label(outputs, y).to(outputs.dtype)
    return (outputs - targets).square().mean((1, 2))


def _is_label(outputs: Tensor, y: Tensor) -> Tensor:
    import torch

    return torch.arange(outputs.shape[1], device=y.device)[:, None] == y[:, None]


def constant_score(metric: Metric, loss: str, data: Dataset, fitted_on: str) -> float:
    """Return the metric of the constant prediction that best fits the split `fitted_on`."""
    fitted, scored = data.targets(fitted_on), data.targets(metric.split)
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
    pieces = np.array_split(labels, math.ceil(len(labels) / _LABELS_AT_ONCE))
    return np.sum([np.bincount(piece, minlength=classes) for piece in pieces], 0)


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
