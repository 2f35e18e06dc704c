"""The losses of supervised learning. Importing them loads no torch.

Each gives every trial's mean, from outputs [trials, outputs, batch] and targets [trials or 1, batch, ...].
"""

import math
from collections.abc import Callable
from functools import partial

from optrun._rules.view import Tensor
from optrun._schema import presets

Loss = Callable[[Tensor, Tensor], Tensor]
_MOST_CLASSES = 300  # that are each given a made-up example


def why_outputs_misfit(given: int, needed: int, classifies: bool) -> str | None:
    """A classifier may have outputs to spare: they stand for classes that never occur."""
    if classifies:
        return f"it gives {given} outputs, and the data has {needed} classes" if given < needed else None
    return f"it gives {given} outputs, and the target has {needed}" if given != needed else None


def find_loss(name: str) -> Loss:
    if presets.is_import_path(name):
        return partial(_of_the_user, name, presets.import_target(name))
    return {"cross_entropy": cross_entropy, "mse": mse}[name]


def is_mean(name: str, outputs: int, classes: int | None, precision: str) -> bool:
    """Say whether a batch's loss is the mean of its parts' losses. A root is not, nor are class weights."""
    if not presets.is_import_path(name):
        return True
    import torch

    from optrun._base.randomness import fixed_generators

    dtype = torch.float64 if precision == "float64" else torch.float32
    with fixed_generators(), torch.no_grad():
        # The parts differ in size, in scale and in their classes.
        sizes = [7, 18, max(39, min(classes or 0, _MOST_CLASSES))]
        scales = torch.tensor([0.1, 3, 1], dtype=dtype).repeat_interleave(torch.tensor(sizes))
        scores = torch.randn(1, outputs, sum(sizes), dtype=dtype) * scales
        if classes:
            y = (torch.arange(sum(sizes)) * classes // sum(sizes))[None]
        else:
            y = torch.randn(1, sum(sizes), outputs, dtype=dtype) * scales[:, None]
        try:
            loss = find_loss(name)
            parts = zip(scores.split(sizes, 2), y.split(sizes, 1), sizes, strict=True)
            mean_of_parts = sum(loss(some, targets) * size for some, targets, size in parts) / sum(sizes)
            return math.isclose(loss(scores, y), mean_of_parts, rel_tol=1e-5)
        except (Exception, SystemExit):
            return False


def cross_entropy(outputs: Tensor, y: Tensor) -> Tensor:
    return outputs.log_softmax(1).where(_is_label(outputs, y), 0).sum((1, 2)) / -outputs.shape[2]


def mse(outputs: Tensor, y: Tensor) -> Tensor:
    """Classes count as one-hot rows."""
    targets = y.mT if y.is_floating_point() else _is_label(outputs, y).to(outputs.dtype)
    return (outputs - targets).square().mean((1, 2))


def _of_the_user(name: str, function: Loss, outputs: Tensor, y: Tensor) -> Tensor:
    import torch

    def of_one_trial(own_outputs: Tensor, targets: Tensor) -> Tensor:
        # A copy of the targets, because in evaluation they are the data itself.
        loss = function(own_outputs.T.contiguous(), targets.clone())
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            found = f"the shape {list(loss.shape)}" if isinstance(loss, torch.Tensor) else type(loss).__name__
            raise ValueError(
                f"train.loss={name} must give the batch's loss as one tensor, and gives {found}."
            )
        return loss.reshape(()).to(outputs.dtype)

    if len(outputs) == 1:
        return of_one_trial(outputs[0], y[0])[None]
    return torch.func.vmap(of_one_trial)(outputs, y.expand(len(outputs), *y.shape[1:]))


def _is_label(outputs: Tensor, y: Tensor) -> Tensor:
    import torch

    return torch.arange(outputs.shape[1], device=y.device)[:, None] == y[:, None]
