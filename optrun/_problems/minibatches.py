"""The objective of supervised learning: the data on the device, the order of its batches, and evaluation."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from optrun._data.dataset import Dataset, Split
from optrun._models.protocol import Model, Weights
from optrun._models.size import Size
from optrun._problems.base import Gradients, Objective, Placement
from optrun._problems.losses import Loss, why_outputs_misfit
from optrun._updates.param import working_dtype

# Evaluation goes in chunks, to keep its activations in cache.
_CHUNK_ACTIVATIONS = 2**20
_LARGEST_CHUNK = 4096
_STATISTICS_BATCHES = 50  # more than the average that training keeps is made of


def batch_rows(examples: int, seed: int, batch_size: int, start: int, stop: int) -> np.ndarray:
    """The examples of batches `start` to `stop`, as [batches, batch_size].

    Each epoch's order depends on the seed and the epoch alone, so training can go on from any step.
    """
    per_epoch = examples // batch_size
    epochs = range(start // per_epoch, (stop - 1) // per_epoch + 1)
    orders = [np.random.default_rng([seed, epoch]).permutation(examples) for epoch in epochs]
    batches = np.concatenate([order[: per_epoch * batch_size] for order in orders]).reshape(-1, batch_size)
    skipped = epochs[0] * per_epoch
    return batches[start - skipped : stop - skipped]


def _to_device(split: Split, placement: Placement) -> tuple[Tensor, Tensor]:
    device, dtype = placement.device, placement.dtype
    # Arrays that came over a network are read-only, which torch warns about; nothing here writes to them.
    x, y = (torch.from_numpy(np.require(each, requirements="W")) for each in split)
    return x.to(device, dtype), y.to(device, working_dtype(dtype) if y.is_floating_point() else None)


class Minibatches(Objective):
    def __init__(
        self, model: Model, loss: Loss, data: Dataset, size: Size, batch_size: int, placement: Placement
    ) -> None:
        self.model, self.trainable, self.loss = model, model.trainable, loss
        self.size, self.batch_size, self.outputs = size, batch_size, data.outputs
        fitting = _CHUNK_ACTIVATIONS // max(1, size.activations * placement.trials)
        self.chunk = min(_LARGEST_CHUNK, max(size.batch, fitting))
        self.splits = {name: _to_device(split, placement) for name, split in data.splits.items()}
        self.constants = self.splits["train"]

    def initial_weights(self, seed: int) -> Weights:
        return self.model.initial_weights(seed)

    def draw(self, seed: int, start: int, stop: int) -> np.ndarray:
        examples, batches = len(self.constants[0]), self.size.batch // self.batch_size
        rows = batch_rows(examples, seed, self.batch_size, start * batches, stop * batches)
        return rows.reshape(stop - start, -1)

    def gradients(self, weights: Weights, constants: Sequence[Tensor], drawn: Tensor) -> Gradients:
        x, y = (each.index_select(0, drawn.flatten()).unflatten(0, drawn.shape) for each in constants)
        return Gradients(*self.model.gradients(weights, x, lambda outputs: self._loss(outputs, y)))

    def _loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        # Checked before training too, but only in evaluation mode, and not by the first release.
        if misfit := why_outputs_misfit(outputs.shape[1], self.outputs, classifies=not y.is_floating_point()):
            raise ValueError(f"The model does not fit the data: {misfit}.")
        return self.loss(outputs.to(working_dtype(outputs.dtype)), y)

    def evaluate(self, weights: Weights, splits: Sequence[str]) -> dict[str, list[float]]:
        scores: dict[str, list[float]] = {}
        for split in splits:
            if split in self.splits:
                scores |= self._scores_in(split, weights)
        return scores

    @torch.no_grad()
    def _scores_in(self, split: str, weights: Weights) -> dict[str, list[float]]:
        all_x, all_y = self.splits[split]
        has_accuracy = split != "train" and not all_y.is_floating_point()
        losses, hits = [], []
        for x, y in zip(all_x.split(self.chunk), all_y.split(self.chunk), strict=True):
            outputs = self.model.predict(weights, x[None])
            losses.append(self._loss(outputs, y[None]) * (len(y) / len(all_y)))
            if has_accuracy:
                hits.append((outputs.max(1).indices == y).sum(1))
        scores = {f"{split}_loss": torch.stack(losses).sum(0).tolist()}
        if has_accuracy:
            scores[f"{split}_accuracy"] = [each / len(all_y) for each in torch.stack(hits).sum(0).tolist()]
        return scores

    def refit_statistics(self, weights: Weights) -> Weights:
        return self.model.refit_statistics(weights, self._shuffled_inputs())

    def _shuffled_inputs(self) -> Iterator[Tensor]:
        x = self.constants[0]
        count = min(_STATISTICS_BATCHES, len(x) // self.batch_size)
        for rows in batch_rows(len(x), 0, self.batch_size, 0, count):
            yield x[rows][None]

    def state_dict(self, weights: Weights) -> Weights:
        return self.model.state_dict(weights)
