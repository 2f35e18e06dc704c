"""The data on the device, the order of its batches, and the losses."""

import numpy as np
import torch
from torch import Tensor

from optrun._data.dataset import Dataset, Split
from optrun._models.stacked import Model, Weights
from optrun._updates.param import working_dtype

Examples = tuple[Tensor, Tensor]


def to_device(split: Split, device: torch.device, dtype: torch.dtype) -> Examples:
    # Arrays that came over a network are read-only, which torch warns about; nothing here writes to them.
    x, y = (torch.from_numpy(np.require(each, requirements="W")) for each in split)
    return x.to(device, dtype), y.to(device, working_dtype(dtype) if y.is_floating_point() else None)


def batch_rows(
    data: Dataset, seed: int, batch_size: int, accumulate: int, start: int, stop: int
) -> np.ndarray:
    """The examples of updates `start` to `stop`, as [updates, batch_size·accumulate].

    Each epoch's order depends on the seed and the epoch alone, so training can go on from any step.
    """
    count = len(data.train.y)
    per_epoch, first, last = count // batch_size, start * accumulate, stop * accumulate
    epochs = range(first // per_epoch, (last - 1) // per_epoch + 1)
    orders = [
        np.random.default_rng([seed, epoch]).permutation(count)[: per_epoch * batch_size] for epoch in epochs
    ]
    skipped = epochs[0] * per_epoch
    return np.concatenate(orders)[(first - skipped) * batch_size : (last - skipped) * batch_size].reshape(
        stop - start, -1
    )


def gather(examples: Examples, rows: Tensor) -> Examples:
    """`rows` is [trials or 1, batch], and so are the leading axes of the result."""
    x, y = (each.index_select(0, rows.flatten()).unflatten(0, rows.shape) for each in examples)
    return x, y


def mean_loss(outputs: Tensor, y: Tensor) -> Tensor:
    """Each trial's cross-entropy or squared error, from outputs [trials, outputs, batch]."""
    outputs = outputs.to(working_dtype(outputs.dtype))
    if y.is_floating_point():
        if outputs.shape[1] != y.shape[2]:
            raise ValueError(f"the model gives {outputs.shape[1]} outputs, and the target has {y.shape[2]}")
        return (outputs - y.mT).square().mean((1, 2))
    is_label = torch.arange(outputs.shape[1], device=y.device)[:, None] == y[:, None]
    return outputs.log_softmax(1).where(is_label, 0).sum((1, 2)) / -outputs.shape[2]


@torch.no_grad()
def evaluate(
    model: Model, weights: Weights, examples: Examples, chunk: int
) -> tuple[list[float], list[float | None]]:
    """Each trial's loss and accuracy on a whole split."""
    losses, hits, count = [], [], len(examples[1])
    for x, y in zip(examples[0].split(chunk), examples[1].split(chunk), strict=True):
        outputs = model.forward(weights, x[None], training=False)
        losses.append(mean_loss(outputs, y[None]) * (len(y) / count))
        if not y.is_floating_point():
            hits.append((outputs.max(1).indices == y).sum(1))
    loss = torch.stack(losses).sum(0).tolist()
    return loss, [each / count for each in torch.stack(hits).sum(0).tolist()] if hits else [None] * len(loss)
