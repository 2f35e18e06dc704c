"""The two feeds, which give a model its inputs and targets. `Windows` has the same methods as `Rows`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from optrun._data.dataset import Dataset, Split
from optrun._problems.base import Placement
from optrun._problems.supervised import Supervised
from optrun._updates.param import working_dtype


class Batch(NamedTuple):
    x: Tensor  # [trials or 1, examples, features or tokens]
    y: Tensor  # [trials or 1, predictions, ...]


def evenly_spaced(count: int, limit: int | None) -> np.ndarray:
    """Return at most `limit` evenly spaced indices below `count`."""
    taken = min(count, limit or count)
    return np.arange(taken) * count // taken


def batch_rows(examples: int, seed: int, batch_size: int, start: int, stop: int) -> np.ndarray:
    """Return the row numbers of batches `start` to `stop`, as [batches, batch_size].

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
    x, y = (torch.from_numpy(np.require(array, requirements="W")) for array in split)
    return x.to(device, dtype), y.to(device, working_dtype(dtype) if y.is_floating_point() else None)


class Rows:
    """Examples that are held on the device, and drawn by their row numbers."""

    def __init__(self, problem: Supervised, data: Dataset, placement: Placement) -> None:
        self.problem, self.device = problem, placement.device
        self.splits = {name: _to_device(split, placement) for name, split in data.splits.items()}
        self.constants: Sequence[Tensor] = self.splits["train"]
        self.population = len(data.train.y)  # the number of training examples

    def draw(self, seed: int, start: int, stop: int) -> np.ndarray:
        """Return the examples of these updates, as [updates, examples, numbers]."""
        first, last = start * self.problem.accumulate, stop * self.problem.accumulate
        rows = batch_rows(self.population, seed, self.problem.batch_size, first, last)
        return rows.reshape(stop - start, -1, 1)

    def batch(self, constants: Sequence[Tensor], drawn: Tensor) -> Batch:
        """Return the inputs and targets of drawn examples [trials or 1, examples, numbers]."""
        x, y = (tensor.index_select(0, drawn.flatten()).unflatten(0, drawn.shape[:2]) for tensor in constants)
        return Batch(x, y)

    def draw_evenly(self, limit: int) -> Tensor:
        """Draw at most so many evenly spaced training examples, as [examples, numbers]."""
        return torch.from_numpy(evenly_spaced(self.population, limit))[:, None].to(self.device)

    def evaluation_batches(self, split: str, chunk: int) -> Iterator[Batch]:
        """Yield the examples that evaluation uses, `chunk` at a time."""
        all_x, all_y = self.splits[split]
        if self.problem.eval_examples:
            rows = evenly_spaced(len(all_y), self.problem.eval_examples)
            all_x, all_y = all_x[rows], all_y[rows]
        for x, y in zip(all_x.split(chunk), all_y.split(chunk), strict=True):
            yield Batch(x[None], y[None])

    def training_batches(self, count: int) -> Iterator[Batch]:
        """Yield up to so many shuffled training batches, the same ones each time."""
        (x, y), batch_size = self.constants, self.problem.batch_size
        for rows in batch_rows(len(x), 0, batch_size, 0, min(count, len(x) // batch_size)):
            yield Batch(x[rows][None], y[rows][None])


class Windows:
    """Stretches of a text. Each is drawn as its tokens, so the text itself never goes to the device."""

    constants: Sequence[Tensor] = ()

    def __init__(self, problem: Supervised, data: Dataset, placement: Placement) -> None:
        self.problem, self.device = problem, placement.device
        self.splits = data.splits
        self.context = data.shape[0]
        self.population = len(data.train.x) // self.context  # the windows that lie end to end

    def _tokens_at(self, split: str, starts: np.ndarray) -> np.ndarray:
        """Return for each start its window, and the token that follows."""
        x, y = self.splits[split]
        indices = starts[..., None] + np.arange(self.context)
        return np.concatenate([x[indices], y[indices[..., -1:]]], -1, dtype=np.int64)

    def _random_windows(self, seed: int, step: int, count: int) -> np.ndarray:
        last_start = len(self.splits["train"].x) - self.context
        starts = np.random.default_rng([seed, step]).integers(last_start, size=count, endpoint=True)
        return self._tokens_at("train", starts)

    def draw(self, seed: int, start: int, stop: int) -> np.ndarray:
        count = self.problem.size.batch
        return np.stack([self._random_windows(seed, step, count) for step in range(start, stop)])

    def batch(self, constants: Sequence[Tensor], drawn: Tensor) -> Batch:
        return Batch(drawn[..., :-1], drawn[..., 1:].flatten(1))

    def draw_evenly(self, limit: int) -> Tensor:
        starts = self.context * evenly_spaced(self.population, limit)
        return torch.from_numpy(self._tokens_at("train", starts)).to(self.device)

    def _on_device(self, windows: np.ndarray) -> Batch:
        return self.batch((), torch.from_numpy(windows)[None].to(self.device))

    def evaluation_batches(self, split: str, chunk: int) -> Iterator[Batch]:
        windows = len(self.splits[split].x) // self.context
        starts = self.context * evenly_spaced(windows, self.problem.eval_examples)
        for first in range(0, len(starts), chunk):
            yield self._on_device(self._tokens_at(split, starts[first : first + chunk]))

    def training_batches(self, count: int) -> Iterator[Batch]:
        for step in range(count):
            yield self._on_device(self._random_windows(0, step, self.problem.batch_size))
