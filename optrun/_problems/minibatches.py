"""The objective of supervised learning: a model's loss on the batches of a feed."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from optrun._data.dataset import Dataset
from optrun._models.protocol import Model, Result, Weights
from optrun._models.size import Size
from optrun._problems.base import Gradients, Objective
from optrun._problems.feeds import Feed
from optrun._problems.losses import Loss, why_outputs_misfit
from optrun._problems.sample import Sample
from optrun._updates.param import working_dtype

# Evaluation goes in chunks, to keep its activations in cache.
_CHUNK_ACTIVATIONS = 2**20
_LARGEST_CHUNK = 4096
_STATISTICS_BATCHES = 50  # more than the average that training keeps is made of


class Minibatches(Objective):
    def __init__(self, model: Model, loss: Loss, feed: Feed, data: Dataset, size: Size, trials: int) -> None:
        self.model, self.trainable, self.loss = model, model.trainable, loss
        self.feed, self.constants = feed, feed.constants
        self.size, self.outputs = size, data.outputs
        self.splits = list(data.splits)
        fitting = _CHUNK_ACTIVATIONS // max(1, size.activations * trials)
        self.chunk = min(_LARGEST_CHUNK, max(size.at_once, fitting))

    def initial_weights(self, seed: int) -> Weights:
        return self.model.initial_weights(seed)

    def draw(self, seed: int, start: int, stop: int) -> np.ndarray:
        return self.feed.draw(seed, start, stop).reshape(stop - start, -1)

    def gradients(self, weights: Weights, constants: Sequence[Tensor], drawn: Tensor) -> Gradients:
        examples = drawn.unflatten(1, (self.size.batch, -1))
        if self.size.at_once == self.size.batch:
            return Gradients(*self._one_pass(weights, constants, examples))
        losses, sums = [], dict[str, Tensor]()
        for part in examples.split(self.size.at_once, 1):
            share = part.shape[1] / self.size.batch
            loss, grads = self._one_pass(weights, constants, part)
            losses.append(loss * share)
            for name, grad in grads.items():
                if name not in sums:
                    sums[name] = grad.new_zeros(grad.shape, dtype=working_dtype(grad.dtype))
                sums[name].add_(grad, alpha=share)
        by_name = {name: each.to(weights[name].dtype) for name, each in sums.items()}
        return Gradients(torch.stack(losses).sum(0), by_name)

    def _one_pass(
        self, weights: Weights, constants: Sequence[Tensor], examples: Tensor
    ) -> tuple[Tensor, Weights]:
        x, y = self.feed.batch(constants, examples)
        return self.model.gradients(weights, x, lambda outputs: self.loss_of(outputs, y))

    def loss_of(self, outputs: Tensor, y: Tensor) -> Tensor:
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
        losses, hits, counts = [], [], []
        for x, y in self.feed.evaluated(split, self.chunk):
            outputs = self.model.predict(weights, x)
            losses.append(self.loss_of(outputs, y))
            counts.append(y.shape[1])
            if split != "train" and not y.is_floating_point():
                hits.append((outputs.max(1).indices == y).sum(1))
        total = sum(counts)
        weighted = [loss * (count / total) for loss, count in zip(losses, counts, strict=True)]
        scores = {f"{split}_loss": torch.stack(weighted).sum(0).tolist()}
        if hits:
            scores[f"{split}_accuracy"] = [each / total for each in torch.stack(hits).sum(0).tolist()]
        return scores

    def refit_statistics(self, weights: Weights) -> Weights:
        inputs = (each.x for each in self.feed.shuffled(_STATISTICS_BATCHES))
        return self.model.refit_statistics(weights, inputs)

    def state_dict(self, weights: Weights) -> Weights:
        return self.model.state_dict(weights)


class SpacedExamples(Sample):
    """A user's module is in evaluation mode, where an example's loss is its own and does not vary."""

    def __init__(self, objective: Minibatches, examples: int) -> None:
        self.objective, self.population = objective, objective.feed.population
        self.drawn = objective.feed.spaced(examples)
        self.count = len(self.drawn)

    def losses(self, weights: Weights, places: Tensor) -> Tensor:
        objective = self.objective
        x, y = objective.feed.batch(objective.constants, self.drawn[places])
        return objective.loss_of(objective.model.predict(weights, x), y)

    def holding(self, weights: Weights, work: Callable[[], Result]) -> Result:
        return self.objective.model.holding(weights, work)
