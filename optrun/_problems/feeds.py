"""Feeds make batches of a data set: rows of examples, or windows of a text."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from optrun._data.dataset import Corpus, Dataset, Split
from optrun._models.protocol import working_dtype
from optrun._problems.base import Placement

if TYPE_CHECKING:
    from optrun._problems.supervised import Supervised


class Batch(NamedTuple):
    x: Tensor  # [trials or 1, examples, features or tokens]
    y: Tensor  # [trials or 1, predictions, ...]


def _evenly_spaced(count: int, limit: int | None) -> np.ndarray:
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
    """Feeds examples that are held on the device, and drawn by their row numbers."""

    def __init__(self, problem: "Supervised", data: Dataset, placement: Placement) -> None:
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
        return torch.from_numpy(_evenly_spaced(self.population, limit))[:, None].to(self.device)

    def held(self, split: str) -> Sequence[Tensor]:
        """Return the tensors that a split's drawn numbers refer to."""
        return self.splits[split]

    def evaluated(self, split: str) -> np.ndarray:
        """Return the places of the examples that evaluation uses."""
        return _evenly_spaced(len(self.splits[split][0]), self.problem.limit_in(split))

    def numbers_of(self, split: str, places: np.ndarray) -> np.ndarray:
        """Return the examples at these places as they are drawn, with a last axis of numbers."""
        return places[..., None]

    def evaluation_batches(self, split: str, places: np.ndarray, chunk: int) -> Iterator[Batch]:
        """Yield the examples at these rising places, `chunk` at a time."""
        x, y = self.splits[split]
        for first in range(0, len(places), chunk):
            part = slice(first, first + chunk)
            rows = part if len(places) == len(x) else places[part]  # a slice copies nothing
            yield Batch(x[rows][None], y[rows][None])

    def training_batches(self, count: int) -> Iterator[Batch]:
        """Yield up to so many shuffled training batches, the same ones each time."""
        (x, y), batch_size = self.constants, self.problem.batch_size
        for rows in batch_rows(len(x), 0, batch_size, 0, min(count, len(x) // batch_size)):
            yield Batch(x[rows][None], y[rows][None])


class Windows:
    """Does for a text what `Rows` does. A window is drawn as its tokens, so the text never goes to a GPU."""

    constants: Sequence[Tensor] = ()

    def __init__(self, problem: "Supervised", data: Dataset, placement: Placement) -> None:
        self.problem, self.device = problem, placement.device
        self.splits = data.splits
        self.context = data.shape[0]
        self.population = len(data.train.x) // self.context  # the windows that lie end to end

    def held(self, split: str) -> Sequence[Tensor]:
        return ()

    def evaluated(self, split: str) -> np.ndarray:
        windows = len(self.splits[split].x) // self.context
        return self.context * _evenly_spaced(windows, self.problem.limit_in(split))

    def numbers_of(self, split: str, places: np.ndarray) -> np.ndarray:
        """Return the window that starts at each place, and the token that follows it."""
        x, y = self.splits[split]
        indices = places[..., None] + np.arange(self.context)
        return np.concatenate([x[indices], y[indices[..., -1:]]], -1, dtype=np.int64)

    def _random_windows(self, seed: int, step: int, count: int) -> np.ndarray:
        last_start = len(self.splits["train"].x) - self.context
        starts = np.random.default_rng([seed, step]).integers(last_start, size=count, endpoint=True)
        return self.numbers_of("train", starts)

    def draw(self, seed: int, start: int, stop: int) -> np.ndarray:
        count = self.problem.size.batch
        return np.stack([self._random_windows(seed, step, count) for step in range(start, stop)])

    def batch(self, constants: Sequence[Tensor], drawn: Tensor) -> Batch:
        return Batch(drawn[..., :-1], drawn[..., 1:].flatten(1))

    def draw_evenly(self, limit: int) -> Tensor:
        starts = self.context * _evenly_spaced(self.population, limit)
        return torch.from_numpy(self.numbers_of("train", starts)).to(self.device)

    def _on_device(self, windows: np.ndarray) -> Batch:
        return self.batch((), torch.from_numpy(windows)[None].to(self.device))

    def evaluation_batches(self, split: str, places: np.ndarray, chunk: int) -> Iterator[Batch]:
        for first in range(0, len(places), chunk):
            yield self._on_device(self.numbers_of(split, places[first : first + chunk]))

    def training_batches(self, count: int) -> Iterator[Batch]:
        for step in range(count):
            yield self._on_device(self._random_windows(0, step, self.problem.batch_size))


def feed_of(problem: "Supervised", data: Dataset, placement: Placement) -> Rows | Windows:
    return (Windows if isinstance(data, Corpus) else Rows)(problem, data, placement)
