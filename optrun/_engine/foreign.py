"""One trial of a torch optimizer that is not a rule."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optrun import _presets, optim
from optrun._engine.runner import Runner, Setup, State, Varied, Watched
from optrun._engine.stack import copies_of, total_norm
from optrun._models.protocol import Weights
from optrun._options import defaults
from optrun._problems.base import Gradients
from optrun._randomness import Occasion
from optrun._rules.momentum import sgd
from optrun._rules.patterns import Treatment
from optrun._updates import stages
from optrun._updates.param import Param
from optrun.optim._optimizer import Optimizer


class Foreign(Runner):
    watched: Watched | None = None

    def __init__(self, setup: Setup, state: State | None) -> None:
        self.setup = setup
        [self.spec] = setup.specs
        self.objective, self.device = setup.objective, setup.placement.device
        self.tensors = {
            name: torch.nn.Parameter(each[0].clone()) if name in self.objective.trainable else each[0]
            for name, each in setup.initial_weights().items()
        }
        factory = _presets.import_target(self.spec.optimizer.target)
        setup.reseed(Occasion.START, 0)
        self.optimizer = factory(self._argument_for(factory), **self.spec.optimizer.options)
        peak = self.spec.optimizer.lr
        # Some optimizers make groups of their own, at other rates.
        self.ratios = [group["lr"] / peak if peak else 1.0 for group in self.optimizer.param_groups]
        self._switch("train")
        if state:
            self._restore(state)

    def _parameters(self) -> dict[str, Tensor]:
        return {name: self.tensors[name] for name in self.objective.trainable}

    def _argument_for(self, factory: Any) -> list[Any]:
        """optrun's own classes match patterns against names and roles. Another gets a plain list."""
        named, roles = self._parameters(), self.spec.problem.size.roles
        if getattr(factory, "__module__", "") != optim.__name__:
            return list(named.values())
        return [{"params": list(named.items()), "param_roles": [roles[name] for name in named]}]

    def _copies(self) -> list[Tensor]:
        return [each.detach().clone()[None] for each in self._parameters().values()]

    def _switch(self, mode: str) -> None:
        """Optimizers that keep other weights for evaluation, optrun's too, have these two methods."""
        if hasattr(self.optimizer, "train") and hasattr(self.optimizer, "eval"):
            getattr(self.optimizer, mode)()

    def _take_steps(self, start: int, drawn: np.ndarray, rates: np.ndarray, varied: Varied) -> None:
        rows = torch.from_numpy(drawn).to(self.device)
        for t, (row, lr) in enumerate(zip(rows, rates[:, 0].tolist(), strict=True), start + 1):
            self.setup.reseed(Occasion.STEP, t)
            self._measured += self._step(row, lr)

    def _backward(self, drawn: Tensor) -> Gradients:
        """Give each parameter its `grad`."""
        found = self.objective.gradients(self.weights(), self.objective.constants, drawn)
        grads = self._clipped(found.by_name) if self.spec.optimizer.clipping else found.by_name
        for name, parameter in self._parameters().items():
            # A dense copy, since autograd may give several tensors the same memory.
            grad = grads.get(name)
            parameter.grad = None if grad is None else grad[0].clone(memory_format=torch.contiguous_format)
        return found

    def _clipped(self, grads: Weights) -> Weights:
        """The gradients that plain SGD would get, so that clipping is the same as for a rule."""
        options = defaults(sgd.options) | dict(self.spec.optimizer.clipping)
        params = {
            name: Param(sgd, grad, grad, {}, options, Treatment(), lr=0.0, t=0)
            for name, grad in grads.items()
        }
        stages.set_clip_factors(list(params.values()))
        return {name: stages.prepared_gradient(p).to(p.grad.dtype) for name, p in params.items()}

    def _step(self, drawn: Tensor, lr: float) -> list[Tensor]:
        for group, ratio in zip(self.optimizer.param_groups, self.ratios, strict=True):
            group["lr"] = lr * ratio
        losses, grads, readings = self._backward(drawn)
        if self.watched:
            self.watched.grads = copies_of(grads)
        before = self._copies() if self.spec.train.log_norms else []
        # The closure's first call gets the loss that is already computed; only L-BFGS and its kin call again.
        known = [losses[0]]
        self.optimizer.step(lambda: known.pop() if known else self._backward(drawn).losses[0])
        if not self.spec.train.log_norms:
            return [losses, *readings]
        after = self._copies()
        moves = [new - old for new, old in zip(after, before, strict=True)]
        norms = [total_norm(each) for each in (list(grads.values()), moves, after)]
        return [losses, *norms, *readings]

    @contextmanager
    def watching(self) -> Iterator[Watched]:
        self.watched = Watched()
        yield self.watched
        self.watched = None

    def weights(self) -> Weights:
        return {name: each.detach()[None] for name, each in self.tensors.items()}

    def evaluated_weights(self, t: int) -> Weights:
        self._switch("eval")
        weights = copies_of(self.weights())
        self._switch("train")
        is_averaged = not all(
            torch.equal(weights[name][0], each) for name, each in self._parameters().items()
        )
        return self.objective.refit_statistics(weights) if is_averaged else weights

    def state(self) -> State:
        # Many optimizers keep more than `state_dict()` gives. One pickle also keeps shared tensors shared.
        return {"tensors": self.tensors, "optimizer": vars(self.optimizer)}

    def _restore(self, state: State) -> None:
        self.tensors = state["tensors"]
        vars(self.optimizer).update(state["optimizer"])
        if isinstance(self.optimizer, Optimizer):
            self.optimizer._add_later_options()
