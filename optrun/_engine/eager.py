"""A stack's steps as plain torch calls."""

import numpy as np
import torch

from optrun._engine.runner import Runner, Setup, State
from optrun._engine.stack import Stack
from optrun._models.protocol import Weights
from optrun._randomness import Occasion


class Eager(Runner):
    def __init__(self, setup: Setup, state: State | None) -> None:
        self.setup = setup
        self.stack = self._make_stack(state)
        self.options = self.stack.eager_options()

    def _make_stack(self, state: State | None) -> Stack:
        return Stack(self.setup, state)

    def _take_steps(self, start: int, drawn: np.ndarray, rates: np.ndarray) -> None:
        stack, trials = self.stack, rates.shape[1]
        step_rates = rates[:, 0].tolist() if trials == 1 else stack.tensor(rates)
        rows = torch.from_numpy(drawn).to(stack.device)
        for t, (row, lr) in enumerate(zip(rows, step_rates, strict=True), start + 1):
            self.setup.reseed(Occasion.STEP, t)
            measures = stack.step(stack.operands(t), row, self.options, lr, t)
            stack.after_step(self.options, lr, t)
            self._measured += measures

    def evaluated_weights(self, t: int) -> Weights:
        return self.stack.evaluated_weights(t)

    def state(self) -> State:
        return {"weights": self.stack.weights, "buffers": self.stack.buffers}
