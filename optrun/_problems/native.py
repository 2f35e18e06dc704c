"""The objective of supervised learning, with its gradients and evaluation computed by the native kernels."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from optrun._data.dataset import Dataset
from optrun._models.protocol import Weights
from optrun._native import build
from optrun._native.binding import Kernel, Table
from optrun._problems.base import Gradients, Placement
from optrun._problems.minibatches import Minibatches

if TYPE_CHECKING:
    from optrun._problems.supervised import Supervised

_EVALUATED_PREDICTIONS = 2**16  # in one call, which bounds the memory of their tokens
_VECTOR_EXAMPLES = 16  # a thread's part of a batch is a multiple of this, so that it fills the widest vectors


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Return threads for the kernels, which release the GIL. They wait asleep, and flush subnormals to 0."""
    return ThreadPoolExecutor(threads, initializer=torch.set_flush_denormal, initargs=(True,))


class NativeMinibatches(Minibatches):
    """Holds the activations of one tile or window, whatever `train.accumulate` and `train.recompute` say.

    A lone trial's batch is divided among torch's number of threads, which the plan fixes.
    """

    is_native = True

    def __init__(self, problem: "Supervised", data: Dataset, placement: Placement) -> None:
        library = build.load()
        super().__init__(problem, data, placement)
        self.unit = _VECTOR_EXAMPLES if self.size.predictions == 1 else 1  # examples that stay together
        threads = torch.get_num_threads() if placement.trials == 1 else 1
        threads = max(1, min(threads, self.size.batch // self.unit))
        description = problem.built_in_model(problem.model, data)
        self.kernels = [Kernel(library, description, problem.loss) for _ in range(threads)]
        self.examples = {split: self.kernels[0].examples(*self.feed.held(split)) for split in data.splits}

    def gradients(self, weights: Weights, constants: Sequence[Tensor], drawn: Tensor) -> Gradients:
        weights = {name: tensor.contiguous() for name, tensor in weights.items()}
        grads = {name: torch.empty_like(tensor) for name, tensor in weights.items()}
        return self.bind(weights, grads)(drawn)

    def bind(self, weights: Weights, grads: Weights) -> Callable[[Tensor], Gradients]:
        table = self.kernels[0].table
        compute = self._in_threads if len(self.kernels) > 1 else self._in_this_thread
        losses_of = partial(compute, table(weights), table(grads), self._share(self.size.batch))
        return lambda drawn: Gradients(losses_of(drawn), grads)

    def _share(self, examples: int) -> float:
        return 1 / (examples * self.size.predictions)

    def _in_this_thread(self, weights: Table, grads: Table, share: float, drawn: Tensor) -> Tensor:
        return self.kernels[0].gradients(weights, self.examples["train"], drawn, share, grads)

    def _in_threads(self, weights: Table, grads: Table, share: float, drawn: Tensor) -> Tensor:
        first, *others = self.kernels

        def compute(kernel: Kernel, part: Tensor) -> Tensor:
            target = grads if kernel is first else None
            return kernel.gradients(weights, self.examples["train"], part, share, target)

        losses = self._by_parts(compute, drawn)
        for kernel in others:  # in a fixed order, so that a run repeats
            kernel.add_gradients(grads)
        return torch.stack(losses).sum(0)

    def _by_parts(self, compute: Callable[[Kernel, Tensor], Tensor], drawn: Tensor) -> list[Tensor]:
        """Give each kernel a thread, and an equal part of the examples `drawn` [trials or 1, numbers]."""
        threads, numbers = len(self.kernels), self.unit * self.kernels[0].numbers_per_example
        if threads == 1:
            return [compute(self.kernels[0], drawn)]
        units = drawn.shape[1] // numbers
        cuts = [units * part // threads * numbers for part in range(1, threads)]
        return list(_pool(threads).map(compute, self.kernels, drawn.tensor_split(cuts, 1)))

    def _scores_in(self, split: str, weights: Weights) -> dict[str, list[float]]:
        table = self.kernels[0].table({name: tensor.contiguous() for name, tensor in weights.items()})
        evaluated = self.feed.evaluated(split)
        share, chunk = self._share(len(evaluated)), max(1, _EVALUATED_PREDICTIONS // self.size.predictions)

        def compute(kernel: Kernel, part: Tensor) -> Tensor:
            return kernel.evaluate(table, self.examples[split], part, share)

        parts = []
        for first in range(0, len(evaluated), chunk):
            drawn = self.feed.numbers_of(split, evaluated[first : first + chunk])
            parts += self._by_parts(compute, torch.from_numpy(drawn).reshape(1, -1))
        losses, hits = torch.stack(parts).sum(0)
        scores = {f"{split}_loss": losses.float().tolist()}
        if split != "train" and self.problem.classifies:
            scores[f"{split}_accuracy"] = (hits / (len(evaluated) * self.size.predictions)).tolist()
        return scores
