"""The tensors of a stack, one training step over them, and the runner that takes it as plain torch calls."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from optrun._base.randomness import Occasion
from optrun._engine.addresses import keeping_addresses
from optrun._engine.runner import Buffers, Runner, RunnerState, Setup, StepDetails, Varied, total_norm
from optrun._engine.tape import Tape
from optrun._models.own import instances
from optrun._models.protocol import Weights, copies_of, with_own_memory, working_dtype
from optrun._problems.base import Gradients
from optrun._spec.spec import scaled_roles
from optrun._updates import averages, sam, stages
from optrun._updates.param import Param, gaussian_noise

_GradientFunction = Callable[[Weights, Sequence[Tensor], Tensor], Gradients]  # as `Objective.gradients`
OptionsByAxes = Mapping[int, dict[str, Any]]  # with the numbers shaped for a weight of so many axes
# Beyond this, a step is nearly all arithmetic, and taping it would hold all its temporaries at once.
_MOST_TAPED_BYTES = 16 * 2**20


class Operands(NamedTuple):
    """The tensors that a step is given, so that a graphed step can also be taken on copies."""

    weights: Weights
    buffers: Buffers
    constants: Sequence[Tensor]
    noise: Sequence[Tensor]

    def copied(self) -> "Operands":
        """Return these operands, with copies of the tensors that a step changes."""
        buffers = {name: copies_of(state) for name, state in self.buffers.items()}
        return self._replace(weights=copies_of(self.weights), buffers=buffers)


class Stack:
    """The weights and state of trials that share a rule, and differ only in numbers, schedule and seed."""

    details: StepDetails | None = None  # which a step fills in, while it is set

    def __init__(self, setup: Setup, state: RunnerState | None) -> None:
        rule = setup.specs[0].optimizer.rule
        assert rule
        self.rule, self.objective = rule, setup.objective
        self.param_types: Mapping[str, Callable[..., Param]] = {}  # by name, where a plain Param will not do
        self.device, self.dtype = setup.placement.device, working_dtype(setup.placement.dtype)
        self.gradients: _GradientFunction = self.objective.gradients
        self.log_norms = setup.specs[0].train.log_norms
        self.seeds, self.varied_keys = [spec.seed for spec in setup.specs], setup.varied_keys
        self.weights: Weights = setup.weights_from(state)
        state = state or RunnerState(self.weights, buffers={name: {} for name in self.objective.trainable})
        self.trainable = list(state.buffers)
        self.stepped = self.trainable  # the tensors that had a gradient in the last step
        self.buffers = {name: with_own_memory(tensors) for name, tensors in state.buffers.items()}
        # As in torch, a tensor's own count of steps leaves out those in which it had no gradient.
        self.idle_steps = Counter(state.idle_steps)
        values = [rule.split(spec.optimizer.options) for spec in setup.specs]
        self.switches = values[0].switches
        self.has_sam = setup.specs[0].gradients_per_step > 1
        self.treatments = setup.specs[0].treatments(self.trainable)
        for name in state.without_adamw:  # AdamW cannot take over midway, even if a tensor's role has changed
            self.treatments[name] = self.treatments[name]._replace(gets_adamw=False)
        # The rate comes from the schedule, so `lr` is not among the numbers.
        self.numbers = {
            name: [trial.numbers[name] for trial in values] for name in values[0].numbers if name != "lr"
        }
        self.role_factors: dict[str | None, Any] = {}
        for role in scaled_roles(setup.specs):
            factors = [spec.role_factors.get(role, 1.0) for spec in setup.specs]
            self.role_factors[role] = self.tensor(factors) if len(set(factors)) > 1 else factors[0]

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=self.dtype).to(self.device)

    def options(self, numbers: Mapping[str, Any]) -> OptionsByAxes:
        axes = {self.weights[name].ndim for name in self.trainable}
        return {
            count: self.switches | {name: _along_trials(x, count) for name, x in numbers.items()}
            for count in axes
        }

    def eager_options(self) -> OptionsByAxes:
        """Return the options with floats for shared numbers, which are cheaper and let rules skip work."""
        numbers: dict[str, Any] = {}
        for name, values in self.numbers.items():
            may_differ = len(set(values)) > 1 or (name in self.varied_keys and len(values) > 1)
            numbers[name] = self.tensor(values) if may_differ else values[0]
        return self.options(numbers)

    def noise(self, t: int) -> list[Tensor]:
        if not self.rule.noisy:
            return []
        tensors = []
        for index, name in enumerate(self.trainable):
            drawn = {seed: gaussian_noise(seed, t, index, self.weights[name][:1]) for seed in set(self.seeds)}
            tensors.append(torch.cat([drawn[seed] for seed in self.seeds]))
        return tensors

    def operands(self, t: int) -> Operands:
        return Operands(self.weights, self.buffers, self.objective.constants, self.noise(t))

    def step(
        self, operands: Operands, drawn: Tensor, options: OptionsByAxes, lr: Any, t: Any
    ) -> list[Tensor]:
        """Update the weights and buffers in place. Return the loss and the log's further columns."""
        weights, buffers, _, noise = operands
        losses, grads, readings = self._gradients_for_the_rule(operands, drawn, options, t)
        self.stepped = [name for name in self.trainable if name in grads and weights[name].numel()]
        self.idle_steps.update(name for name in self.trainable if name not in grads)
        if self.details:
            self.details.grads = copies_of(grads)
        rates = {count: _along_trials(lr, count) for count in options}
        params, idle = [], []
        for index, name in enumerate(self.trainable):
            w = weights[name]
            p = self._param(name, w, grads.get(name, w), buffers[name], options, rates[w.ndim], t)
            if noise:
                p.noise = noise[index]
            if name in self.stepped:
                params.append(p)
            else:
                idle.append(p)
        if not self.log_norms:
            with self._guarded(weights, buffers):
                stages.update(params, idle)
            return [losses, *readings]
        grad_norm, before = total_norm([p.grad for p in params]), [p.w.clone() for p in params]
        with self._guarded(weights, buffers):
            stages.update(params, idle)
        update_norm = total_norm([p.w - old for p, old in zip(params, before, strict=True)])
        return [losses, grad_norm, update_norm, total_norm([p.w for p in params]), *readings]

    def _gradients_for_the_rule(
        self, operands: Operands, drawn: Tensor, options: OptionsByAxes, t: Any
    ) -> Gradients:
        """Return the losses at the weights, and the gradients there, or with SAM a little way uphill."""
        weights, constants = operands.weights, operands.constants
        found = self.gradients(weights, constants, drawn)
        if not self.has_sam:
            return found
        grads = {name: found.by_name[name] for name in self.trainable if name in found.by_name}
        params = [self._param(name, weights[name], grads[name], {}, options, 0.0, t) for name in grads]
        # Running statistics count each batch once, so what the second pass does to them is undone.
        real = self.objective.real
        others = [] if real else [weights[name] for name in weights if name not in grads]
        module_restored = instances.undoing_changes(real.module) if real else nullcontext()
        with sam.uphill(params, others), module_restored:
            uphill = self.gradients(weights, constants, drawn)
        if real:
            real.current_weights()  # the module has its own buffers back
        return found._replace(by_name=uphill.by_name)

    def _guarded(self, weights: Weights, buffers: Buffers) -> AbstractContextManager[None]:
        """Return a block in which a rule of the user's may replace the data of a weight or of its state."""

        def updated_tensors() -> list[Tensor]:
            return [x for name, state in buffers.items() for x in (weights[name], *state.values())]

        return nullcontext() if self.rule.is_built_in else keeping_addresses(updated_tensors)

    def _param(
        self, name: str, w: Tensor, grad: Tensor, state: Weights, options: OptionsByAxes, lr: Any, t: Any
    ) -> Param:
        if (factor := self.role_factors.get(self.treatments[name].role)) is not None:
            lr = lr * _along_trials(factor, w.ndim)
        make_param = self.param_types.get(name, Param)
        p = make_param(self.rule, w, grad, state, options[w.ndim], self.treatments[name], lr, t)
        if idle_steps := self.idle_steps[name]:
            p.t, p.idle_steps = p.t - idle_steps, idle_steps
        if self.details:
            p.logged = self.details.logged.setdefault(name, {})
        return p

    def _param_between_steps(self, name: str, options: OptionsByAxes, lr: Any, t: int) -> Param:
        w = self.weights[name]
        return self._param(name, w, w, self.buffers[name], options, _along_trials(lr, w.ndim), t)

    def after_step(self, options: OptionsByAxes, lr: Any, t: int) -> None:
        if self.rule.after_step:
            with self._guarded(self.weights, self.buffers):
                for name in self.stepped:
                    stages.after_step(self._param_between_steps(name, options, lr, t))

    def full_step(self, drawn: Tensor, options: OptionsByAxes, lr: Any, t: int) -> list[Tensor]:
        """Take step `t` on the stack's own tensors, with the rule's `after_step`."""
        measures = self.step(self.operands(t), drawn, options, lr, t)
        self.after_step(options, lr, t)
        return measures

    def evaluated_weights(self, t: int) -> Weights:
        options, weights = self.eager_options(), dict(self.weights)
        for name, state in self.buffers.items():
            if state:
                weights[name] = averages.evaluated_weights(self._param_between_steps(name, options, 0.0, t))
        is_averaged = self.rule.averaged or self.rule.shared_values(self.switches)["average"]
        return self.objective.refit_statistics(weights) if is_averaged else weights


def _set_number(options: OptionsByAxes, name: str, value: Any) -> None:
    for values in options.values():
        if isinstance(values[name], Tensor):
            values[name].view(-1)[:] = value
            return  # the others are views of the same memory
        values[name] = value


def _along_trials(number: Any, axes: int) -> Any:
    return number.reshape(-1, *[1] * (axes - 1)) if isinstance(number, Tensor) else number


class Eager(Runner):
    def __init__(self, setup: Setup, state: RunnerState | None) -> None:
        self.setup = setup
        self.stack = self._make_stack(state)
        self.options = self.stack.eager_options()
        if self._should_tape():
            self.stack.gradients = _TapedGradients(self.stack.gradients)
        reuses_grads = self.stack.gradients != setup.objective.gradients
        if reuses_grads and not self.stack.rule.is_built_in:
            self.stack.gradients = partial(_with_own_grads, self.stack.gradients)

    def _should_tape(self) -> bool:
        spec, size = self.setup.specs[0], self.setup.specs[0].problem.size
        saves_memory = spec.train.recompute or size.at_once < size.batch
        is_small = size.bytes_in_training * len(self.setup.specs) <= _MOST_TAPED_BYTES
        is_torch_on_cpu = self.stack.device.type == "cpu" and not self.setup.objective.is_native
        return is_torch_on_cpu and is_small and not (saves_memory or spec.problem.user_code)

    def _make_stack(self, state: RunnerState | None) -> Stack:
        stack = Stack(self.setup, state)
        if stack.objective.is_native:
            grads = {name: torch.empty_like(tensor) for name, tensor in stack.weights.items()}
            bound = stack.objective.bind(stack.weights, grads)
            stack.gradients = lambda weights, constants, drawn: bound(drawn)
        return stack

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
            _set_number(self.options, key, values[index])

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


def _with_own_grads(gradients: _GradientFunction, *arguments: Any) -> Gradients:
    """Copy gradients that the next step overwrites. A user's rule may keep one, or replace its data."""
    found = gradients(*arguments)
    return found._replace(by_name=copies_of(found.by_name))


class _TapedGradients:
    """Stands in for `Objective.gradients`, where the weights and constants are always the same tensors."""

    def __init__(self, gradients: _GradientFunction) -> None:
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
