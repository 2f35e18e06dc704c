"""A stack's steps as plain torch calls."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optrun._base.randomness import Occasion
from optrun._engine.runner import Runner, RunnerState, Setup, StepDetails, Varied
from optrun._engine.stack import GradientFunction, Stack, set_number
from optrun._engine.tape import Tape
from optrun._models.protocol import Weights
from optrun._problems.base import Gradients

# Beyond this, a step is nearly all arithmetic, and taping it would hold all its temporaries at once.
_MOST_TAPED_BYTES = 16 * 2**20


class Eager(Runner):
    def __init__(self, setup: Setup, state: RunnerState | None) -> None:
        self.setup = setup
        self.stack = self._make_stack(state)
        self.options = self.stack.eager_options()
        if self._should_tape():
            self.stack.gradients = _TapedGradients(self.stack.gradients)

    def _should_tape(self) -> bool:
        spec, size = self.setup.specs[0], self.setup.specs[0].problem.size
        saves_memory = spec.train.recompute or size.at_once < size.batch
        is_small = size.bytes_in_training * len(self.setup.specs) <= _MOST_TAPED_BYTES
        return self.stack.device.type == "cpu" and is_small and not (saves_memory or spec.problem.user_code)

    def _make_stack(self, state: RunnerState | None) -> Stack:
        return Stack(self.setup, state)

    def _take_steps(self, start: int, drawn: np.ndarray, rates: np.ndarray, varied: Varied) -> None:
        stack, rows = self.stack, torch.from_numpy(drawn).to(self.stack.device)
        step_rates, step_values = self._by_step(rates), {key: self._by_step(x) for key, x in varied.items()}
        for index, (row, lr) in enumerate(zip(rows, step_rates, strict=True)):
            t = start + index + 1
            self._vary(step_values, index)
            self.setup.reseed(Occasion.STEP, t)
            self._measured += stack.full_step(row, self.options, lr, t)

    def _by_step(self, table: np.ndarray) -> Any:
        """Return a value for each step: a float for a lone trial, or else a tensor along the trial axis."""
        return table[:, 0].tolist() if table.shape[1] == 1 else self.stack.tensor(table)

    def _vary(self, step_values: Mapping[str, Any], index: int) -> None:
        for key, values in step_values.items():
            set_number(self.options, key, values[index])

    @contextmanager
    def inspecting(self) -> Iterator[StepDetails]:
        self.stack.details = StepDetails()
        yield self.stack.details
        self.stack.details = None

    def weights(self) -> Weights:
        return self.stack.weights

    def evaluated_weights(self, t: int) -> Weights:
        return self.stack.evaluated_weights(t)

    def state(self) -> RunnerState:
        stack, real = self.stack, self.stack.objective.real
        module = real.module if real else None
        without_adamw = [name for name, treatment in stack.treatments.items() if not treatment.gets_adamw]
        return RunnerState(stack.weights, stack.buffers, dict(stack.idle_steps), without_adamw, module)


class _TapedGradients:
    """Stands in for `Objective.gradients`, where the weights and constants are always the same tensors."""

    def __init__(self, gradients: GradientFunction) -> None:
        self.gradients = gradients
        self.tape: Tape[Gradients] | None = None

    def __call__(self, weights: Weights, constants: Sequence[Tensor], drawn: Tensor) -> Gradients:
        if self.tape is None:
            self.drawn = drawn.clone()
            self.tape = Tape(lambda: self.gradients(weights, constants, self.drawn))
        self.drawn.copy_(drawn)
        losses, grads, readings = self.tape.replay()
        # The next replay overwrites the losses and readings, which are logged only at the end of the segment.
        return Gradients(losses.clone(), grads, [reading.clone() for reading in readings])
