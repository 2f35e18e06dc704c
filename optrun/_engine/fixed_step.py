"""The training step as one call with fixed arguments, which is compiled or replayed as a CUDA graph.

Rates and batches are written to tables, and the step finds its row by a cursor that it advances itself.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from optrun._base.errors import first_line
from optrun._engine.eager import Eager, Operands
from optrun._engine.runner import RunnerState, Setup, Varied, longest_segment
from optrun._updates import kernels

# A size that no model has, so that the tracer takes no other axis for the trials'.
_TRACED_TRIALS = 11
_unbuildable: dict[str, Exception] = {}  # the cause for each program whose build failed in this process
_names: dict[tuple[str, str], str] = {}  # by the command, and by the rule and the key of the program


class _Tables(NamedTuple):
    cursor: Tensor
    first_t: Tensor
    numbers: Tensor  # [options, trials]
    rates: Tensor  # [steps, trials]
    drawn: Tensor  # [steps, trials or 1, numbers]
    measures: Tensor  # [steps, measures, trials]

    def record(self, measured: list[Tensor]) -> None:
        self.measures.index_copy_(0, self.cursor, torch.stack(measured)[None])
        self.cursor.add_(1)


class _Argument(NamedTuple):
    tensor: Tensor
    trial_axis: int | None = None
    holds_numbers: bool = False  # options, rates or counts, as opposed to the elements of a tensor


class _FixedStep(Eager):
    """Runs eagerly until `call` is set. The first step always does, and so allocates all the state."""

    def __init__(self, setup: Setup, state: RunnerState | None) -> None:
        super().__init__(setup, state)
        stack, spec, trials = self.stack, setup.specs[0], len(setup.specs)
        steps = longest_segment(spec.problem.size)
        numbers = stack.tensor(list(stack.numbers.values()))
        row = torch.from_numpy(setup.objective.draw(0, 0, 1)[0]).to(stack.device)
        self.tables = _Tables(
            cursor=torch.zeros(1, dtype=torch.int64, device=stack.device),
            first_t=torch.ones((), dtype=torch.float64, device=stack.device),
            numbers=numbers,
            rates=numbers.new_zeros(steps, trials),
            drawn=row.new_zeros(steps, 1 if setup.shared_batch else trials, len(row)),
            measures=numbers.new_zeros(steps, 1 + len(spec.further_columns), trials),
        )
        self.noise = stack.noise(0)
        self.options = stack.options(dict(zip(stack.numbers, numbers, strict=True)))
        self.call: Callable[[], Any] | None = None

    def _should_tape(self) -> bool:
        return False  # tracing and probing give the step other tensors

    def arguments(self) -> list[_Argument]:
        """Return every tensor of the step, in the order in which `step` takes them."""
        stack, tables = self.stack, self.tables
        state = [tensor for buffers in stack.buffers.values() for tensor in buffers.values()]
        return [
            _Argument(tables.cursor, holds_numbers=True),
            _Argument(tables.first_t, holds_numbers=True),
            _Argument(tables.numbers, 1, holds_numbers=True),
            _Argument(tables.rates, 1, holds_numbers=True),
            _Argument(tables.drawn, None if self.setup.shared_batch else 1),
            _Argument(tables.measures, 2),
            *(_Argument(tensor) for tensor in stack.objective.constants),
            *(_Argument(tensor, 0) for tensor in (*stack.weights.values(), *state, *self.noise)),
        ]

    def step(self, *tensors: Tensor) -> list[Tensor]:
        stack, remaining = self.stack, iter(tensors)
        tables = _Tables(*(next(remaining) for _ in self.tables))
        constants = [next(remaining) for _ in stack.objective.constants]
        weights = {name: next(remaining) for name in stack.weights}
        buffers = {name: {key: next(remaining) for key in state} for name, state in stack.buffers.items()}
        operands = Operands(weights, buffers, constants, noise=list(remaining))
        options = stack.options({name: tables.numbers[index] for index, name in enumerate(stack.numbers)})
        drawn, lr = (table.index_select(0, tables.cursor)[0] for table in (tables.drawn, tables.rates))
        tables.record(stack.step(operands, drawn, options, lr, tables.first_t + tables.cursor[0]))
        return []

    def _take_steps(self, start: int, drawn: np.ndarray, rates: np.ndarray, varied: Varied) -> None:
        """Take the steps without reading anything back from the device."""
        stack, tables, call, count = self.stack, self.tables, self.call, len(rates)
        if call is None:
            super()._take_steps(start, drawn, rates, varied)
            return
        tables.cursor.zero_()
        tables.first_t.fill_(start + 1)
        tables.drawn[:count].copy_(torch.from_numpy(drawn))
        tables.rates[:count].copy_(stack.tensor(rates))
        if not (varied or self.noise or stack.details or stack.rule.after_step or stack.rule.period):
            for _ in range(count):
                call()
            return
        step_values = {key: self._by_step(table) for key, table in varied.items()}
        for row, t in enumerate(range(start + 1, start + count + 1)):
            self._vary(step_values, row)  # the options are views of the table of numbers
            operands, lr = stack.operands(t), tables.rates[row]
            if stack.rule.is_due(t, stack.switches):
                tables.record(stack.step(operands, tables.drawn[row], self.options, lr, t))
            else:
                if stack.details:  # a fixed step shows nothing, and an eager one would round differently
                    stack.step(operands.copied(), tables.drawn[row], self.options, lr, t)
                for target, fresh in zip(self.noise, operands.noise, strict=True):
                    target.copy_(fresh)
                call()
            stack.after_step(self.options, lr, t)

    def _measures(self) -> np.ndarray:
        if self.call is None:
            return super()._measures()
        return self.tables.measures[: int(self.tables.cursor)].to("cpu", copy=True).numpy()


class Compiled(_FixedStep):
    is_compiled = True

    def prepare(self, step: int, may_build: bool) -> bool:
        if self.call or not self.is_compiled or step == 0:
            return True
        try:
            return self._load(may_build)
        except Exception as error:
            if self.setup.specs[0].train.compile is True:
                raise
            self.note = f"The step cannot be compiled, so it trains eagerly: {first_line(error)}"
            self.is_compiled, self.options = False, self.stack.eager_options()
            return True

    def _load(self, may_build: bool) -> bool:
        program = self.program()
        name = self._name_of(program)
        if name in _unbuildable:
            raise _unbuildable[name]
        if not (may_build or kernels.is_built(name)):
            return False
        tensors = [argument.tensor for argument in self.arguments()]
        # A compiled step would read a strided tensor as if it were dense, and say nothing.
        assert all(tensor.is_contiguous() for tensor in tensors)
        try:
            self.call = partial(kernels.load(name, program, self.stack.device), tensors)
        except Exception as error:
            _unbuildable[name] = error
            raise
        return True

    def _name_of(self, program: kernels.Program) -> str:
        """Name the program once in a command. For a user's rule that means tracing it, which is slow."""
        if self.setup.command is None:
            return program.name(self.stack.device)
        key = (self.setup.command, repr([self.setup.specs[0].optimizer.target, program.key]))
        if key not in _names:
            _names[key] = program.name(self.stack.device)
        return _names[key]

    def program(self) -> kernels.Program:
        stack, problem, arguments = self.stack, self.setup.specs[0].problem, self.arguments()
        axes = [None if self.setup.single else argument.trial_axis for argument in arguments]

        def traced_shape(tensor: Tensor, axis: int | None) -> list[int]:
            return [_TRACED_TRIALS if index == axis else size for index, size in enumerate(tensor.shape)]

        forms = [
            (traced_shape(argument.tensor, axis), argument.tensor.dtype)
            for argument, axis in zip(arguments, axes, strict=True)
        ]
        return kernels.Program(
            function=lambda *tensors: self.step(*tensors),
            examples=lambda: [torch.zeros(shape, dtype=dtype, device=stack.device) for shape, dtype in forms],
            dynamic_axes=axes,
            numbers=[argument.holds_numbers for argument in arguments],
            key={
                "problem": repr(problem),
                "rule": [stack.rule.update.__name__, stack.switches, list(stack.numbers)],
                "state": [[name, list(state)] for name, state in stack.buffers.items()],
                "columns": self.setup.specs[0].further_columns,
                "tensors": [forms, stack.device],
            },
            has_user_code=not stack.rule.is_built_in,
        )


class Graphed(_FixedStep):
    def prepare(self, step: int, may_build: bool) -> bool:
        if self.call or step == 0:
            return True
        tensors = [argument.tensor for argument in self.arguments()]
        read_only = {id(tensor) for tensor in self.stack.objective.constants}
        copies = [tensor if id(tensor) in read_only else tensor.clone() for tensor in tensors]
        take_step = partial(self.step, *tensors)
        try:
            self.call = _captured(take_step, partial(self.step, *copies), tensors[0].device)
        except RuntimeError as error:  # capturing runs nothing, so the tensors are as they were
            self.note = f"The step cannot be a CUDA graph, so it trains eagerly: {first_line(error)}"
            self.call = take_step
        return True


def _captured(step: Callable[[], Any], warm_up: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
    side, usual = _side_stream(device), torch.cuda.current_stream(device)
    side.wait_stream(usual)
    # A capture that fails does not put the usual stream back, so this block does.
    with torch.cuda.device(device), torch.cuda.stream(side):
        warm_up()  # libraries set themselves up on first use, which must not be captured
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            step()
    usual.wait_stream(side)
    return graph.replay


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the same stream for a GPU each time, since cuBLAS keeps a workspace for every stream."""
    return torch.cuda.Stream(device)
