"""What every way of taking steps has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optrun._base.randomness import Occasion, reseed
from optrun._models.protocol import Weights, with_own_memory, working_dtype
from optrun._models.size import Size
from optrun._problems.base import Objective, Placement
from optrun._spec.spec import TrialSpec

Buffers = dict[str, dict[str, Tensor]]  # a rule's state, by the name of the weight and then by its own
Varied = Mapping[str, np.ndarray]  # [steps, trials] for each option that varies in any trial
# A segment's rates, batches and losses are held in tables, which these limits keep small.
_MOST_STEPS = 512
_MOST_PREDICTIONS = 2**17


def longest_segment(size: Size) -> int:
    return min(_MOST_STEPS, max(1, _MOST_PREDICTIONS // (size.batch * size.predictions)))


def has_survivors(measures: np.ndarray) -> bool:
    """Return whether any trial has only finite losses among these [steps, measures, trials]."""
    return bool(np.isfinite(measures[:, 0]).all(0).any())


@dataclass(frozen=True)
class RunnerState:
    """A runner's part of a checkpoint. Tensors go by name and have a trial axis, whichever runner wrote them.

    The names of the fields are stored.
    """

    weights: Weights
    buffers: Buffers = field(default_factory=dict)
    idle_steps: dict[str, int] = field(default_factory=dict)  # in which each tensor had no gradient
    without_adamw: list[str] = field(default_factory=list)  # the tensors whose state is the rule's own
    module: Any = None  # the user's module or that of a torch optimizer, which holds the same weights
    optimizer: Any = None  # a torch optimizer, which keeps its own state for the parameters of `module`
    rates: dict[str, Any] = field(default_factory=dict)  # the fields of that optimizer's `GroupRates`


def total_norm(tensors: Sequence[Tensor]) -> Tensor:
    """Return each trial's 2-norm over all the tensors."""
    squares = [x.to(working_dtype(x.dtype)).reshape(x.shape[0], -1).square().sum(1) for x in tensors]
    return torch.stack(squares).sum(0).sqrt()


@dataclass(frozen=True)
class Setup:
    """What a runner is made from."""

    specs: Sequence[TrialSpec]  # of the trials that are still training
    objective: Objective
    placement: Placement
    shared_batch: bool = False  # as in `StackPlan`

    @property
    def varied_keys(self) -> list[str]:
        keys = (variation.key for spec in self.specs for variation in spec.optimizer.variations)
        return list(dict.fromkeys(keys))

    def draw(self, start: int, stop: int) -> np.ndarray:
        """Return what chance decides in these steps, as [steps, trials or 1, numbers]."""
        seeds = [self.specs[0].seed] if self.shared_batch else [spec.seed for spec in self.specs]
        drawn = {seed: self.objective.draw(seed, start, stop) for seed in set(seeds)}
        return np.stack([drawn[seed] for seed in seeds], 1)

    @cached_property
    def _has_user_code(self) -> bool:
        return bool(self.specs[0].optimizer.user_code or self.specs[0].problem.user_code)

    def reseed(self, occasion: Occasion, *counts: int) -> None:
        """Seed the global generators for the user's code. Code that draws from them is never stacked."""
        if self._has_user_code:
            reseed(self.specs[0].seed, occasion, *counts, device=self.placement.device)

    def weights_from(self, state: RunnerState | None) -> Weights:
        """Return the tensors to train: those of a checkpoint, or the initial ones."""
        if real := self.objective.real:
            module, weights = (state.module, state.weights) if state else (None, None)
            return real.start(self.specs[0].seed, module, weights)
        return with_own_memory(state.weights) if state else self.initial_weights()

    def initial_weights(self) -> Weights:
        seeds = [spec.seed for spec in self.specs]
        initial = {seed: self.objective.initial_weights(seed) for seed in set(seeds)}
        stacked = {name: torch.stack([initial[seed][name] for seed in seeds]) for name in initial[seeds[0]]}
        device, dtype = self.placement.device, self.placement.dtype
        return {name: x.to(device, dtype if x.is_floating_point() else None) for name, x in stacked.items()}


@dataclass
class StepDetails:
    """What probes see of the inside of one step, by the name of each tensor."""

    grads: Weights = field(default_factory=dict)  # before clipping
    logged: dict[str, dict[str, Any]] = field(default_factory=dict)  # what the rule gave to `p.log`

    def logged_by_trial(self, trials: int) -> tuple[dict[tuple[str, str], Tensor], list[str]]:
        """Return the logged values as [trials] by name and tensor, and the names that have another shape."""
        readings, misshapen = {}, []
        for tensor, logged in self.logged.items():
            for name, value in logged.items():
                if isinstance(value, Real):
                    value = torch.tensor(float(value), dtype=torch.float64)
                if isinstance(value, Tensor) and value.numel() in (1, trials):
                    one_line = " ".join(name.splitlines())
                    readings[one_line, tensor] = value.cpu().double().flatten().expand(trials)
                else:
                    misshapen.append(name)
        return readings, misshapen


class Runner(ABC):
    """Holds a stack's weights and optimizer state, and takes its steps."""

    setup: Setup
    note: str | None = None  # for the user
    own_rates: dict[int, float] | None = None  # by step, where the optimizer has departed from the schedule

    def prepare(self, step: int) -> None:  # noqa: B027
        """Get ready to go on from `step`. This does not count as a trial's time."""

    def train(self, start: int, drawn: np.ndarray, rates: np.ndarray, varied: Varied) -> np.ndarray:
        """Take a step for each row of `drawn` [steps, trials or 1, numbers] and of `rates` [steps, trials].

        Return [steps, measures, trials]: the loss, and then the log's further columns.
        """
        self._measured: list[Tensor] = []  # the measures of each step, one after another
        try:
            self._take_steps(start, drawn, rates, varied)
        except Exception as error:
            if len(self.setup.specs) > 1 or not self._divergence_explains(error):
                raise
            taken = self._measures()[: len(rates) - 1]
            return np.concatenate([taken, np.full((len(rates) - len(taken), *taken.shape[1:]), np.nan)])
        return self._measures()

    def _divergence_explains(self, error: Exception) -> bool:
        if not np.isfinite(self._measures()[:, 0]).all():
            return True
        if not isinstance(error, torch.linalg.LinAlgError | np.linalg.LinAlgError):
            return False
        # A matrix that is merely singular is the rule's to deal with, so that stays a failure.
        is_about_size = "converge" in str(error) or "finite values" in str(error)
        state = self.state()
        tensors = (x for by_name in (state.weights, *state.buffers.values()) for x in by_name.values())
        return is_about_size or not all(tensor.isfinite().all() for tensor in tensors)

    def rehearse(self, start: int, stop: int) -> None:
        """Take these steps of a lone trial at its peak rate."""
        rates = np.full((stop - start, 1), self.setup.specs[0].optimizer.lr)
        self.train(start, self.setup.draw(start, stop), rates, {})

    @abstractmethod
    def _take_steps(self, start: int, drawn: np.ndarray, rates: np.ndarray, varied: Varied) -> None: ...

    def _measures(self) -> np.ndarray:
        """Return the measures of the steps that `train` has taken so far."""
        specs = self.setup.specs
        values = torch.stack(self._measured).cpu().numpy() if self._measured else np.empty(0)
        return values.reshape(-1, 1 + len(specs[0].further_columns), len(specs))

    @abstractmethod
    def inspecting(self) -> AbstractContextManager[StepDetails]:
        """Collect the details of the last step that is taken inside. It rounds as any other step does."""

    @abstractmethod
    def weights(self) -> Weights:
        """Return the weights that are being trained, without copying them."""

    @abstractmethod
    def evaluated_weights(self, t: int) -> Weights:
        """Return the weights to evaluate and save after `t` steps."""

    @abstractmethod
    def state(self) -> RunnerState:
        """Return what any runner needs to go on from here, without copying the weights."""
