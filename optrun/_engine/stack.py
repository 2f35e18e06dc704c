"""The tensors of a stack, and one training step over them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optrun import _presets
from optrun._engine.batches import Examples, gather, mean_loss
from optrun._engine.flat import FlatModel
from optrun._models.stacked import Model, Weights
from optrun._rules.base import Rule, treatment
from optrun._updates import stages
from optrun._updates.param import Param, gaussian_noise, working_dtype

Buffers = dict[str, dict[str, Tensor]]  # each weight's optimizer state


def stack_weights(model: Model, seeds: Sequence[int], device: torch.device, dtype: torch.dtype) -> Weights:
    initial = {seed: model.initial_weights(seed) for seed in set(seeds)}
    stacked = {name: torch.stack([initial[seed][name] for seed in seeds]) for name in initial[seeds[0]]}
    return {
        name: each.to(device, dtype if each.is_floating_point() else None) for name, each in stacked.items()
    }


def total_norm(tensors: Sequence[Tensor]) -> Tensor:
    """Each trial's 2-norm over all the tensors."""
    squares = [
        each.to(working_dtype(each.dtype)).reshape(each.shape[0], -1).square().sum(1) for each in tensors
    ]
    return torch.stack(squares).sum(0).sqrt()


class Stack:
    """Trials of one rule, which differ in numbers, schedule and seed."""

    def __init__(
        self,
        rule: Rule,
        model: Model,
        configs: Sequence[dict[str, Any]],
        weights: Weights,
        examples: Examples,
    ) -> None:
        self.rule, self.model, self.weights, self.examples = rule, model, weights, examples
        self.buffers: Buffers = {name: {} for name in model.trainable}
        self.device, self.dtype = examples[0].device, working_dtype(examples[0].dtype)
        self.param = model.param if isinstance(model, FlatModel) else Param
        self.log_norms = configs[0]["train"]["log_norms"]
        self.seeds = [config["seed"] for config in configs]
        values = [rule.split(_presets.option_values(config["optimizer"])) for config in configs]
        self.switches = values[0][1]
        self.treatments = {
            name: treatment(name, rule.shared_values(self.switches)) for name in model.trainable
        }
        # The rate comes from the schedule, so `lr` is not among the numbers.
        self.numbers = {name: [each[name] for each, _ in values] for name in values[0][0] if name != "lr"}

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=self.dtype).to(self.device)

    def options(self, numbers: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
        """All options, with the numbers shaped for each count of axes that a weight has."""
        axes = {self.weights[name].ndim for name in self.model.trainable}
        return {
            count: self.switches | {name: _along_trials(x, count) for name, x in numbers.items()}
            for count in axes
        }

    def eager_options(self) -> dict[int, dict[str, Any]]:
        """A number that all trials share stays a float, which is cheaper and lets rules skip work."""
        return self.options(
            {
                name: each[0] if len(set(each)) == 1 else self.tensor(each)
                for name, each in self.numbers.items()
            }
        )

    def noise(self, t: int) -> list[Tensor]:
        if not self.rule.noisy:
            return []
        tensors = []
        for index, name in enumerate(self.model.trainable):
            drawn = {seed: gaussian_noise(seed, t, index, self.weights[name][:1]) for seed in set(self.seeds)}
            tensors.append(torch.cat([drawn[seed] for seed in self.seeds]))
        return tensors

    def step(
        self,
        weights: Weights,
        buffers: Buffers,
        batch: Examples,
        options: Mapping[int, dict[str, Any]],
        lr: Any,
        t: Any,
        noise: Sequence[Tensor],
    ) -> list[Tensor]:
        """Update `weights` and `buffers` in place. Returns the loss, and the norms if they are logged.

        It reads no tensor of `self`, so that tracing it captures none.
        """
        leaves = {name: weights[name].detach().requires_grad_() for name in self.model.trainable}
        with torch.enable_grad():
            loss = mean_loss(self.model.forward(weights | leaves, batch[0], training=True), batch[1])
            grads = torch.autograd.grad(loss.sum(), list(leaves.values()), allow_unused=True)
        rates, params = {count: _along_trials(lr, count) for count in options}, []
        for index, (name, grad) in enumerate(zip(leaves, grads, strict=True)):
            if grad is not None and grad.numel():
                w = weights[name]
                params.append(
                    self.param(
                        self.rule,
                        w,
                        grad,
                        buffers[name],
                        options[w.ndim],
                        self.treatments[name],
                        rates[w.ndim],
                        t,
                    )
                )
                if noise:
                    params[-1].noise = noise[index]
        if not self.log_norms:
            stages.update(params)
            return [loss.detach()]
        grad_norm, before = total_norm([p.grad for p in params]), [p.w.clone() for p in params]
        stages.update(params)
        moves = [p.w - old for p, old in zip(params, before, strict=True)]
        return [loss.detach(), grad_norm, total_norm(moves), total_norm([p.w for p in params])]

    def _views(self, options: Mapping[int, dict[str, Any]], t: int) -> dict[str, Param]:
        stepped = {name: self.weights[name] for name, state in self.buffers.items() if state}
        return {
            name: Param(self.rule, w, w, self.buffers[name], options[w.ndim], self.treatments[name], 0.0, t)
            for name, w in stepped.items()
        }

    def after_step(self, options: Mapping[int, dict[str, Any]], t: int) -> None:
        if self.rule.after_step:
            for p in self._views(options, t).values():
                p.call(self.rule.after_step)

    def train(self, start: int, rows: np.ndarray, rates: np.ndarray, options: Any = None) -> np.ndarray:
        """Take a step for each of `rows` [steps, trials or 1, batch]. Returns [steps, measures, trials]."""
        options, measures = options or self.eager_options(), []
        step_rates = rates[:, 0].tolist() if len(self.seeds) == 1 else self.tensor(rates)
        for t, (chosen, lr) in enumerate(
            zip(torch.from_numpy(rows).to(self.device), step_rates, strict=True), start + 1
        ):
            measures += self.step(
                self.weights, self.buffers, gather(self.examples, chosen), options, lr, t, self.noise(t)
            )
            self.after_step(options, t)
        return torch.stack(measures).view(len(rows), -1, len(self.seeds)).cpu().numpy()

    def evaluated_weights(self, t: int) -> Weights:
        views = self._views(self.eager_options(), t)
        return self.weights | {name: stages.evaluated_weights(p) for name, p in views.items()}

    def state(self, kept: Sequence[int]) -> dict[str, Any]:
        """The state of the trials at the positions `kept`."""

        def select(tensors: Weights) -> Weights:
            return (
                tensors
                if len(kept) == len(self.seeds)
                else {name: each[list(kept)] for name, each in tensors.items()}
            )

        return {
            "weights": select(self.weights),
            "buffers": {name: select(each) for name, each in self.buffers.items()},
        }


def _along_trials(number: Any, axes: int) -> Any:
    return number.reshape(-1, *[1] * (axes - 1)) if isinstance(number, Tensor) else number
