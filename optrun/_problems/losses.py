"""The losses of supervised learning. They use tensor methods only, so importing them loads no torch."""

from optrun._rules.view import Tensor


def why_outputs_misfit(given: int, needed: int, classifies: bool) -> str | None:
    """A classifier may have outputs to spare: they stand for classes that never occur."""
    if classifies:
        return f"it gives {given} outputs, and the data has {needed} classes" if given < needed else None
    return f"it gives {given} outputs, and the target has {needed}" if given != needed else None


def mean_loss(outputs: Tensor, y: Tensor) -> Tensor:
    """Each trial's cross-entropy or squared error, from outputs [trials, outputs, batch]."""
    if y.is_floating_point():
        return (outputs - y.mT).square().mean((1, 2))
    return outputs.log_softmax(1).where(_is_label(outputs, y), 0).sum((1, 2)) / -outputs.shape[2]


def _is_label(outputs: Tensor, y: Tensor) -> Tensor:
    import torch

    return torch.arange(outputs.shape[1], device=y.device)[:, None] == y[:, None]
