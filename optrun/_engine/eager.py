"""A stack's steps as plain torch calls."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optrun._base.randomness import Occasion
from optrun._engine.runner import Runner, Setup, State, Varied, Watched
from optrun._engine.stack import Stack, set_number
from optrun._engine.tape import Tape
from optrun._models.protocol import Weights
from optrun._problems.base import Gradients, Objective

# Beyond this, a step is nearly all arithmetic, and taping it would hold all its temporaries at once.
_MOST_TAPED_BYTES = 16 * 2**20


class Eager(Runner):
    def __init__(self, setup: Setup, state: State | None) -> None:
        self.setup = setup
        self.stack = self._make_stack(state)
        self.options = self.stack.eager_options()
        if self._should_tape():
            self.stack.gradients = _TapedGradients(self.stack.objective)

    def _should_tape(self) -> bool:
        spec, size = self.setup.specs[0], self.setup.specs[0].problem.size
        saves_memory = spec.train.recompute or size.at_once < size.batch
        is_small = size.bytes_in_training * len(self.setup.specs) <= _MOST_TAPED_BYTES
        return self.stack.device.type == "cpu" and is_small and not (saves_memory or spec.problem.user_code)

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
        stack = self.stack
        state: State = {
            "weights": stack.weights,
            "buffers": stack.buffers,
            "idle_steps": dict(stack.idle_steps),
        }
        if real := stack.objective.real:
            state["module"] = real.module
        return state


class _TapedGradients:
    """Stands in for `Objective.gradients`, where the weights and constants are always the same tensors."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.tape: Tape[Gradients] | None = None

    def __call__(self, weights: Weights, constants: Sequence[Tensor], drawn: Tensor) -> Gradients:
        if self.tape is None:
            self.drawn = drawn.clone()
            self.tape = Tape(lambda: self.objective.gradients(weights, constants, self.drawn))
        self.drawn.copy_(drawn)
        losses, grads, readings = self.tape.replay()
        # These two are logged at the end of the segment.
        return Gradients(losses.clone(), grads, [each.clone() for each in readings])
