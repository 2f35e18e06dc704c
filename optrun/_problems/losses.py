"""The losses of supervised learning. Importing them loads no torch.

Each gives every trial's mean, from outputs [trials, outputs, batch] and targets [trials or 1, batch, ...].
"""

from collections.abc import Callable
from functools import partial

from optrun import _presets
from optrun._rules.view import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]


def why_outputs_misfit(given: int, needed: int, classifies: bool) -> str | None:
    """A classifier may have outputs to spare: they stand for classes that never occur."""
    if classifies:
        return f"it gives {given} outputs, and the data has {needed} classes" if given < needed else None
    return f"it gives {given} outputs, and the target has {needed}" if given != needed else None


def find_loss(name: str) -> Loss:
    if _presets.is_import_path(name):
        return partial(_of_the_user, name, _presets.import_target(name))
    return {"cross_entropy": cross_entropy, "mse": mse}[name]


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
                f"train.loss={name} must give the batch's mean as one tensor, and gives {found}."
            )
        return loss.reshape(()).to(outputs.dtype)

    if len(outputs) == 1:
        return of_one_trial(outputs[0], y[0])[None]
    return torch.func.vmap(of_one_trial)(outputs, y.expand(len(outputs), *y.shape[1:]))


def _is_label(outputs: Tensor, y: Tensor) -> Tensor:
    import torch

    return torch.arange(outputs.shape[1], device=y.device)[:, None] == y[:, None]
