"""A stack's steps as plain torch calls."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from optrun._engine.runner import Runner, Setup, State, Varied, Watched
from optrun._engine.stack import Stack, set_number
from optrun._models.protocol import Weights
from optrun._randomness import Occasion


class Eager(Runner):
    def __init__(self, setup: Setup, state: State | None) -> None:
        self.setup = setup
        self.stack = self._make_stack(state)
        self.options = self.stack.eager_options()

    def _make_stack(self, state: State | None) -> Stack:
        return Stack(self.setup, state)

    def _take_steps(self, start: int, drawn: np.ndarray, rates: np.ndarray, varied: Varied) -> None:
        stack, rows = self.stack, torch.from_numpy(drawn).to(self.stack.device)
        step_rates, step_values = self._by_step(rates), {key: self._by_step(x) for key, x in varied.items()}
        for index, (row, lr) in enumerate(zip(rows, step_rates, strict=True)):
            t = start + index + 1
            self._vary(step_values, index)
            self.setup.reseed(Occasion.STEP, t)
            measures = stack.step(stack.operands(t), row, self.options, lr, t)
            stack.after_step(self.options, lr, t)
            self._measured += measures

    def _by_step(self, table: np.ndarray) -> Any:
        """For each step a float, or in a stack a tensor along the trial axis."""
        return table[:, 0].tolist() if table.shape[1] == 1 else self.stack.tensor(table)

    def _vary(self, step_values: Mapping[str, Any], index: int) -> None:
        for key, values in step_values.items():
            set_number(self.options, key, values[index])

    @contextmanager
    def watching(self) -> Iterator[Watched]:
        self.stack.watched = Watched()
        yield self.stack.watched
        self.stack.watched = None

    def weights(self) -> Weights:
        return self.stack.weights

    def evaluated_weights(self, t: int) -> Weights:
        return self.stack.evaluated_weights(t)

    def state(self) -> State:
        return {"weights": self.stack.weights, "buffers": self.stack.buffers}
