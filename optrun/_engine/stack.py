"""The tensors of a stack, and one training step over them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from optrun._engine.runner import Setup, State, Watched
from optrun._models.protocol import Weights
from optrun._rules.patterns import treatment
from optrun._updates import averages, stages
from optrun._updates.param import Param, gaussian_noise, working_dtype

Buffers = dict[str, dict[str, Tensor]]  # each weight's optimizer state
OptionsByAxes = Mapping[int, dict[str, Any]]  # with the numbers shaped for a weight of so many axes


class Operands(NamedTuple):
    """The tensors that a step is given, so that tracing it captures none."""

    weights: Weights
    buffers: Buffers
    constants: Sequence[Tensor]
    noise: Sequence[Tensor]

    def copied(self) -> "Operands":
        """With copies of the tensors that a step changes."""
        buffers = {name: copies_of(state) for name, state in self.buffers.items()}
        return self._replace(weights=copies_of(self.weights), buffers=buffers)


def copies_of(tensors: Weights) -> Weights:
    return {name: each.clone() for name, each in tensors.items()}


def total_norm(tensors: Sequence[Tensor]) -> Tensor:
    """Each trial's 2-norm over all the tensors."""
    squares = [
        each.to(working_dtype(each.dtype)).reshape(each.shape[0], -1).square().sum(1) for each in tensors
    ]
    return torch.stack(squares).sum(0).sqrt()


def state_of_trials(state: State, positions: Sequence[int]) -> State:
    def select(tensors: Weights) -> Weights:
        return {name: each[list(positions)] for name, each in tensors.items()}

    buffers = {name: select(each) for name, each in state["buffers"].items()}
    return state | {"weights": select(state["weights"]), "buffers": buffers}


class Stack:
    """Trials of one rule, which differ in numbers, schedule and seed."""

    watched: Watched | None = None

    def __init__(self, setup: Setup, state: State | None, param: Callable[..., Param] = Param) -> None:
        rule = setup.specs[0].optimizer.rule
        assert rule
        self.rule, self.objective, self.param = rule, setup.objective, param
        self.device, self.dtype = setup.placement.device, working_dtype(setup.placement.dtype)
        self.gradients = self.objective.gradients
        self.log_norms = setup.specs[0].train.log_norms
        self.seeds, self.varied_keys = [spec.seed for spec in setup.specs], setup.varied_keys
        names = self.objective.trainable
        self.stepped = list(names)  # the tensors that had a gradient in the last step
        self.weights: Weights = setup.weights_from(state)
        self.buffers: Buffers = state["buffers"] if state else {name: {} for name in names}
        # As in torch, a tensor's own count of steps leaves out those in which it had no gradient.
        self.idle_steps = Counter[str](state.get("idle_steps") if state else None)
        values = [rule.split(spec.optimizer.options) for spec in setup.specs]
        self.switches = values[0].switches
        size, shared = setup.specs[0].problem.size, rule.shared_values(self.switches)
        self.treatments = {
            name: treatment(name, size.roles.get(name), shared, name in size.banks) for name in names
        }
        for name, kept in self.buffers.items():
            # Muon began with it, where optrun 0.2 saw another role. AdamW cannot take over midway.
            if "m" in kept and "v" not in kept:
                self.treatments[name] = self.treatments[name]._replace(gets_adamw=False)
        # The rate comes from the schedule, so `lr` is not among the numbers.
        self.numbers = {
            name: [each.numbers[name] for each in values] for name in values[0].numbers if name != "lr"
        }

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=self.dtype).to(self.device)

    def options(self, numbers: Mapping[str, Any]) -> OptionsByAxes:
        axes = {self.weights[name].ndim for name in self.objective.trainable}
        return {
            count: self.switches | {name: _along_trials(x, count) for name, x in numbers.items()}
            for count in axes
        }

    def eager_options(self) -> OptionsByAxes:
        """A number that all trials share stays a float, which is cheaper and lets rules skip work."""
        numbers: dict[str, Any] = {}
        for name, values in self.numbers.items():
            may_differ = len(set(values)) > 1 or (name in self.varied_keys and len(values) > 1)
            numbers[name] = self.tensor(values) if may_differ else values[0]
        return self.options(numbers)

    def noise(self, t: int) -> list[Tensor]:
        if not self.rule.noisy:
            return []
        tensors = []
        for index, name in enumerate(self.objective.trainable):
            drawn = {seed: gaussian_noise(seed, t, index, self.weights[name][:1]) for seed in set(self.seeds)}
            tensors.append(torch.cat([drawn[seed] for seed in self.seeds]))
        return tensors

    def operands(self, t: int) -> Operands:
        return Operands(self.weights, self.buffers, self.objective.constants, self.noise(t))

    def step(
        self, operands: Operands, drawn: Tensor, options: OptionsByAxes, lr: Any, t: Any
    ) -> list[Tensor]:
        """Update the weights and buffers in place. Returns the loss and the log's further columns."""
        weights, buffers, constants, noise = operands
        losses, grads, readings = self.gradients(weights, constants, drawn)
        self.stepped = [name for name in self.objective.trainable if name in grads and weights[name].numel()]
        self.idle_steps.update(name for name in self.objective.trainable if name not in grads)
        if self.watched:
            self.watched.grads = copies_of(grads)
        rates = {count: _along_trials(lr, count) for count in options}
        params, idle = [], []
        for index, name in enumerate(self.objective.trainable):
            w = weights[name]
            grad, state = grads.get(name, w), buffers[name]
            p = self.param(
                self.rule, w, grad, state, options[w.ndim], self.treatments[name], rates[w.ndim], t
            )
            self._count_own_steps(p, name)
            self._listen_to(p, name)
            if noise:
                p.noise = noise[index]
            if name in self.stepped:
                params.append(p)
            else:
                idle.append(p)
        if not self.log_norms:
            stages.update(params, idle)
            return [losses, *readings]
        grad_norm, before = total_norm([p.grad for p in params]), [p.w.clone() for p in params]
        stages.update(params, idle)
        update_norm = total_norm([p.w - old for p, old in zip(params, before, strict=True)])
        return [losses, grad_norm, update_norm, total_norm([p.w for p in params]), *readings]

    def _count_own_steps(self, p: Param, name: str) -> None:
        if idle_steps := self.idle_steps[name]:
            p.t, p.idle_steps = p.t - idle_steps, idle_steps

    def _listen_to(self, p: Param, name: str) -> None:
        if self.watched:
            p.logged = self.watched.logged.setdefault(name, {})

    def _view(self, name: str, options: OptionsByAxes, lr: Any, t: int) -> Param:
        w, rate = self.weights[name], _along_trials(lr, self.weights[name].ndim)
        p = Param(self.rule, w, w, self.buffers[name], options[w.ndim], self.treatments[name], rate, t)
        self._count_own_steps(p, name)
        return p

    def after_step(self, options: OptionsByAxes, lr: Any, t: int) -> None:
        if self.rule.after_step:
            for name in self.stepped:
                p = self._view(name, options, lr, t)
                self._listen_to(p, name)
                stages.after_step(p)

    def evaluated_weights(self, t: int) -> Weights:
        options = self.eager_options()
        views = {name: self._view(name, options, 0.0, t) for name, state in self.buffers.items() if state}
        weights = self.weights | {name: averages.evaluated_weights(p) for name, p in views.items()}
        is_averaged = self.rule.averaged or self.rule.shared_values(self.switches)["average"]
        return self.objective.refit_statistics(weights) if is_averaged else weights


def set_number(options: OptionsByAxes, name: str, value: Any) -> None:
    for each in options.values():
        if isinstance(each[name], Tensor):
            each[name].view(-1)[:] = value
            return  # the others are views of the same memory
        each[name] = value


def _along_trials(number: Any, axes: int) -> Any:
    return number.reshape(-1, *[1] * (axes - 1)) if isinstance(number, Tensor) else number
