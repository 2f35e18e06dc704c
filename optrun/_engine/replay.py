"""The training step as one call with fixed arguments, to be compiled or replayed as a CUDA graph.

Rates and batches are written to tables, and the step finds its row by a cursor that it advances itself.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optrun._engine.batches import gather
from optrun._engine.stack import Stack
from optrun._results.plan import StackPlan
from optrun._updates import kernels

# A size that no model has, so that the tracer takes no other axis for the trials'.
_TRACED_TRIALS = 11
_TINY_PRODUCTS = 150_000  # multiply-adds in a forward pass, up to which plain loops beat calls to BLAS


class TabledStep:
    def __init__(
        self,
        stack: Stack,
        plan: StackPlan,
        model_config: dict[str, Any],
        capacity: int,
        batch: int,
        products: int,
    ) -> None:
        self.stack, self.plan, self.model_config = stack, plan, model_config
        self.products = products * batch
        trials, device = len(stack.seeds), stack.device
        self.cursor = torch.zeros(1, dtype=torch.int64, device=device)
        self.first_t = torch.ones((), dtype=torch.float64, device=device)
        self.numbers = stack.tensor(list(stack.numbers.values()))
        self.rates = self.numbers.new_zeros(capacity, trials)
        self.rows = self.cursor.new_zeros(capacity, 1 if plan.shared_batch else trials, batch)
        self.measures = self.numbers.new_zeros(capacity, 4 if stack.log_norms else 1, trials)
        self.noise = stack.noise(0)
        self.options = stack.options(dict(zip(stack.numbers, self.numbers, strict=True)))
        self.call: Callable[[], Any] | None = None

    def _arguments(self) -> list[tuple[Tensor, int | None]]:
        """Every tensor of the step, with the position of its trial axis."""
        stack = self.stack
        state = [
            *stack.weights.values(),
            *(each for buffers in stack.buffers.values() for each in buffers.values()),
        ]
        return [
            *((self.cursor, None), (self.first_t, None), (self.numbers, 1), (self.rates, 1)),
            *((self.rows, None if self.plan.shared_batch else 1), (self.measures, 2)),
            *((each, None) for each in stack.examples),
            *((each, 0) for each in (*state, *self.noise)),
        ]

    def _step(self, *tensors: Tensor) -> list[Tensor]:
        stack, remaining = self.stack, iter(tensors[8:])
        cursor, first_t, numbers, rates, rows, measures, x, y = tensors[:8]
        weights = {name: next(remaining) for name in stack.weights}
        buffers = {name: {key: next(remaining) for key in state} for name, state in stack.buffers.items()}
        options = stack.options({name: numbers[index] for index, name in enumerate(stack.numbers)})
        batch, lr = gather((x, y), rows.index_select(0, cursor)[0]), rates.index_select(0, cursor)[0]
        measured = stack.step(weights, buffers, batch, options, lr, first_t + cursor[0], list(remaining))
        measures.index_copy_(0, cursor, torch.stack(measured)[None])
        cursor.add_(1)
        return []

    def program(self) -> kernels.Program:
        arguments, stack = self._arguments(), self.stack
        axes = [None if self.plan.single else axis for _, axis in arguments]

        def shape(tensor: Tensor, axis: int | None) -> list[int]:
            return [_TRACED_TRIALS if index == axis else size for index, size in enumerate(tensor.shape)]

        tensors = [
            (shape(tensor, axis), tensor.dtype) for (tensor, _), axis in zip(arguments, axes, strict=True)
        ]
        key = {
            "rule": [stack.rule.update.__name__, stack.switches, list(stack.numbers)],
            "state": [[name, list(state)] for name, state in stack.buffers.items()],
            "model": self.model_config,
            "tensors": [tensors, stack.device],
        }
        return kernels.Program(
            lambda *tensors: self._step(*tensors),
            lambda: [torch.zeros(size, dtype=dtype, device=stack.device) for size, dtype in tensors],
            axes,
            [index < 4 for index in range(len(arguments))],
            key,
            has_user_code=not stack.rule.is_built_in,
            is_tiny=self.plan.single and self.products <= _TINY_PRODUCTS,
        )

    def use_kernel(self, name: str, program: kernels.Program) -> None:
        tensors = [tensor for tensor, _ in self._arguments()]
        # A compiled step would read a strided tensor as if it were dense, and say nothing.
        assert all(tensor.is_contiguous() for tensor in tensors)
        self.call = partial(kernels.load(name, program, self.stack.device), tensors)

    def use_cuda_graph(self) -> None:
        tensors = [tensor for tensor, _ in self._arguments()]
        with torch.cuda.device(self.stack.device):
            # Libraries set themselves up on first use, which must not be captured.
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                self._step(
                    *(tensor if index in (6, 7) else tensor.clone() for index, tensor in enumerate(tensors))
                )
            torch.cuda.current_stream().wait_stream(side)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._step(*tensors)
        self.call = graph.replay

    def train(self, start: int, rows: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """As `Stack.train`. Nothing is read back from the device until the end."""
        stack, call, count = self.stack, self.call, len(rows)
        if call is None:
            # The first step runs eagerly, with tensors for numbers, and so allocates all the state.
            return stack.train(start, rows, rates, self.options)
        self.cursor.zero_()
        self.first_t.fill_(start + 1)
        self.rows[:count].copy_(torch.from_numpy(rows))
        self.rates[:count].copy_(stack.tensor(rates))
        is_plain = not (self.noise or stack.rule.after_step)
        for t in range(start + 1, start + count + 1):
            if is_plain:
                call()
                continue
            for target, drawn in zip(self.noise, stack.noise(t), strict=True):
                target.copy_(drawn)
            call()
            stack.after_step(self.options, t)
        return self.measures[:count].cpu().numpy()
