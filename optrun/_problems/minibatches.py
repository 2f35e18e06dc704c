"""The objective of supervised learning: a feed gives batches, and a model their loss."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from optrun._data.dataset import Dataset
from optrun._models.gpt import GPT
from optrun._models.own.factory import factory_for
from optrun._models.own.model import RealModule, StackedModule
from optrun._models.protocol import BuiltInModel, Model, Weights, working_dtype
from optrun._models.sequential import Sequential
from optrun._models.transformer import Transformer
from optrun._problems.base import Gradients, Objective, Placement, Sample
from optrun._problems.feeds import Batch, feed_of
from optrun._problems.losses import find_loss, why_outputs_misfit

if TYPE_CHECKING:
    from optrun._problems.supervised import Supervised

# Evaluation goes in chunks, to keep its activations in cache.
_CHUNK_ACTIVATIONS = 2**20
_LARGEST_CHUNK = 4096
_STATISTICS_BATCHES = 50  # more than weigh in the moving average that batch normalisation keeps


def _model_of(problem: "Supervised", data: Dataset, placement: Placement) -> Model:
    if problem.model.user_code:
        factory = factory_for(problem.model, data, problem.batch_size, problem.traits)
        kind = RealModule if placement.trials == 1 else StackedModule
        return kind(
            factory, list(problem.size.tensors), placement.device, placement.dtype, problem.first_weights
        )
    return _built_in_model(problem, data)


def _built_in_model(problem: "Supervised", data: Dataset) -> BuiltInModel:
    description = problem.built_in_model(problem.model, data)
    if isinstance(description, Transformer):
        return GPT(description, problem.recompute)
    return Sequential(description, problem.recompute)


def state_dict_of(problem: "Supervised", data: Dataset) -> dict[str, Any]:
    """Return a state dict of the model, for its names and shapes. Tied tensors are one object."""
    if problem.model.user_code:
        module = factory_for(problem.model, data, problem.batch_size, problem.traits).build(seed=0)
        return module.state_dict(keep_vars=True)
    tensors = {name: torch.empty(shape, device="meta") for name, shape in problem.size.tensors.items()}
    return _built_in_model(problem, data).state_dict(tensors)


class Minibatches(Objective):
    def __init__(self, problem: "Supervised", data: Dataset, placement: Placement) -> None:
        self.problem, self.size, self.model = problem, problem.size, _model_of(problem, data, placement)
        self.feed, self.loss = feed_of(problem, data, placement), find_loss(problem.loss)
        self.trainable, self.constants = self.model.trainable, self.feed.constants
        self.real = self.model if isinstance(self.model, RealModule) else None
        if problem.traits.mixes_examples:  # its scores must not depend on the width of the stack
            self.chunk = problem.batch_size
        else:
            fitting = _CHUNK_ACTIVATIONS // max(1, self.size.activations * placement.trials)
            # A module's activations are only estimated, and train.eval_examples may have been lowered to fit.
            fitting = min(fitting, problem.eval_examples or fitting)
            self.chunk = min(_LARGEST_CHUNK, max(self.size.at_once, fitting))

    def initial_weights(self, seed: int) -> Weights:
        if self.problem.first_weights and isinstance(self.model, BuiltInModel):  # a module loads them itself
            return self.model.weights_in(self.problem.first_weights.state_dict())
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
        by_name = {name: total.to(weights[name].dtype) for name, total in sums.items()}
        return Gradients(torch.stack(losses).sum(0), by_name)

    def _one_pass(
        self, weights: Weights, constants: Sequence[Tensor], examples: Tensor
    ) -> tuple[Tensor, Weights]:
        x, y = self._training_batch(constants, examples)
        return self.model.gradients(weights, x, lambda outputs: self.loss_of(outputs, y))

    def _training_batch(self, constants: Sequence[Tensor], examples: Tensor) -> Batch:
        return self.feed.batch(constants, examples)

    def loss_of(self, outputs: Tensor, y: Tensor) -> Tensor:
        # The check before training saw the model only in evaluation mode.
        if misfit := why_outputs_misfit(outputs.shape[1], self.problem.outputs, self.problem.classifies):
            raise ValueError(f"The model does not fit the data: {misfit}.")
        return self.loss(outputs.to(working_dtype(outputs.dtype)), y)

    def evaluate(self, weights: Weights, splits: Sequence[str]) -> dict[str, list[float]]:
        scores: dict[str, list[float]] = {}
        if present := [split for split in splits if split in self.problem.splits]:
            with self.model.evaluating(weights):
                for split in present:
                    scores |= self._scores_in(split, weights)
        return scores

    def _predictions(self, split: str, weights: Weights) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield outputs with their targets, in parts over which the loss may be averaged."""

        def in_chunks(places: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
            for x, y in self.feed.evaluation_batches(split, places, self.chunk):
                yield self.model.predict(weights, x), y

        evaluated = self.feed.evaluated(split)
        if self.problem.loss_is_mean:
            yield from in_chunks(evaluated)
            return
        # Memory is known to hold the outputs of train.eval_examples, so a larger test split goes in parts.
        # They are interleaved, so that each is a fair sample even of a sorted split.
        parts = math.ceil(len(evaluated) / (self.problem.eval_examples or len(evaluated)))
        for first in range(parts):
            outputs, targets = zip(*in_chunks(evaluated[first::parts]), strict=True)
            yield torch.cat(outputs, 2), torch.cat(targets, 1)

    @torch.no_grad()
    def _scores_in(self, split: str, weights: Weights) -> dict[str, list[float]]:
        losses, hits, counts = [], [], []
        for outputs, y in self._predictions(split, weights):
            losses.append(self.loss_of(outputs, y))
            counts.append(y.shape[1])
            if split != "train" and not y.is_floating_point():
                hits.append((outputs.max(1).indices == y).sum(1))
        total = sum(counts)
        weighted = [loss * (count / total) for loss, count in zip(losses, counts, strict=True)]
        scores = {f"{split}_loss": torch.stack(weighted).sum(0).tolist()}
        if hits:
            scores[f"{split}_accuracy"] = [correct / total for correct in torch.stack(hits).sum(0).tolist()]
        return scores

    def refit_statistics(self, weights: Weights) -> Weights:
        inputs = (batch.x for batch in self.feed.training_batches(_STATISTICS_BATCHES))
        return self.model.refit_statistics(weights, inputs)

    def state_dict(self, weights: Weights) -> Weights:
        return self.model.state_dict(weights)


class SpacedSample(Sample):
    def __init__(self, objective: Minibatches, examples: int) -> None:
        self.objective, self.population = objective, objective.feed.population
        self.is_stackable = objective.real is None
        problem = objective.problem
        if problem.traits.mixes_examples or not problem.loss_is_mean:
            self.together = min(problem.batch_size, self.population)
        self.drawn = objective.feed.draw_evenly(max(examples, self.together))
        if self.together > 1:  # whole batches, shuffled as training's are
            order = np.random.default_rng(0).permutation(len(self.drawn))
            self.drawn = self.drawn[order[: len(order) // self.together * self.together]]
        self.count = len(self.drawn)

    def losses(self, weights: Weights, indices: Tensor) -> tuple[Tensor, list[Tensor]]:
        objective = self.objective
        x, y = objective.feed.batch(objective.constants, self.drawn[indices])
        outputs, leaves = objective.model.predict_with_graph(weights, x)
        return objective.loss_of(outputs, y), leaves

    def layer_squares(self, weights: Weights, indices: Tensor) -> Weights:
        x, _ = self.objective.feed.batch(self.objective.constants, self.drawn[indices])
        return self.objective.model.layer_squares(weights, x)

    def follow(self, trained: Objective) -> None:
        if self.objective.real and trained.real:
            self.objective.real.copy_for_probes(trained.real)
