"""What every way of taking steps has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optrun._base.randomness import Occasion, reseed
from optrun._engine.divergence import has_blown_up
from optrun._models.protocol import Weights
from optrun._models.size import Size
from optrun._problems.base import Objective, Placement
from optrun._spec.spec import TrialSpec

State = dict[str, Any]  # a runner's part of a checkpoint
Varied = Mapping[str, np.ndarray]  # [steps, trials] for each option that varies in any trial
# A segment's rates, batches and losses are held in tables, which these keep small.
_MOST_STEPS = 512
_MOST_PREDICTIONS = 2**17


def longest_segment(size: Size) -> int:
    return min(_MOST_STEPS, max(1, _MOST_PREDICTIONS // (size.batch * size.predictions)))


@dataclass(frozen=True)
class Setup:
    """What a runner is made from."""

    specs: Sequence[TrialSpec]  # of the trials that are still training
    objective: Objective
    placement: Placement
    shared_batch: bool = False  # these two are the plan's
    single: bool = False
    series: str | None = None  # the job's

    @property
    def varied_keys(self) -> list[str]:
        return list(dict.fromkeys(each.key for spec in self.specs for each in spec.optimizer.variations))

    def reseed(self, occasion: Occasion, *counts: int) -> None:
        """Only the user's code draws from the global generators, and code that does has a stack to itself."""
        spec = self.specs[0]
        if spec.optimizer.user_code or spec.problem.user_code:
            reseed(spec.seed, occasion, *counts, device=self.placement.device)

    def weights_from(self, state: State | None) -> Weights:
        """Return the tensors to train: those of a checkpoint, or the first ones."""
        saved = state or {}
        if real := self.objective.real:
            return real.start(self.specs[0].seed, saved.get("module"), saved.get("weights"))
        return saved.get("weights") or self.initial_weights()

    def initial_weights(self) -> Weights:
        seeds = [spec.seed for spec in self.specs]
        initial = {seed: self.objective.initial_weights(seed) for seed in set(seeds)}
        stacked = {name: torch.stack([initial[seed][name] for seed in seeds]) for name in initial[seeds[0]]}
        device, dtype = self.placement.device, self.placement.dtype
        return {
            name: each.to(device, dtype if each.is_floating_point() else None)
            for name, each in stacked.items()
        }


@dataclass
class Watched:
    """What is seen inside one step, by the name of each tensor."""

    grads: Weights = field(default_factory=dict)  # before clipping
    logged: dict[str, dict[str, Any]] = field(default_factory=dict)  # what the rule gave to `p.log`


class Runner(ABC):
    """Holds a stack's weights and optimizer state. It is made from a `Setup` and any saved `State`."""

    setup: Setup
    is_compiled = False
    note: str | None = None  # for the user
    own_rates: dict[int, float] | None = None  # by step, where the optimizer has departed from the schedule

    def prepare(self, step: int, may_build: bool) -> bool:
        """Get ready to go on from `step`. False if that needs a build, to tell the user of first."""
        return True

    def train(self, start: int, drawn: np.ndarray, rates: np.ndarray, varied: Varied) -> np.ndarray:
        """Take a step for each row of `drawn` [steps, trials or 1, numbers] and of `rates` [steps, trials].

        Returns [steps, measures, trials]: the loss, and then the log's further columns.
        """
        self._measured: list[Tensor] = []  # those of each step, one after another
        try:
            self._take_steps(start, drawn, rates, varied)
        except Exception as error:
            if len(self.setup.specs) > 1 or not has_blown_up(error, self._measures()[:, 0], self.state()):
                raise
            taken = self._measures()[: len(rates) - 1]
            return np.concatenate([taken, np.full((len(rates) - len(taken), *taken.shape[1:]), np.nan)])
        return self._measures()

    def rehearse(self, start: int, stop: int) -> None:
        """Take these steps of a lone trial at its peak rate."""
        [spec] = self.setup.specs
        drawn = self.setup.objective.draw(spec.seed, start, stop)[:, None]
        self.train(start, drawn, np.full((stop - start, 1), spec.optimizer.lr), {})

    @abstractmethod
    def _take_steps(self, start: int, drawn: np.ndarray, rates: np.ndarray, varied: Varied) -> None: ...

    def _measures(self) -> np.ndarray:
        """Of the steps that `train` has taken so far."""
        specs = self.setup.specs
        values = torch.stack(self._measured).cpu().numpy() if self._measured else np.empty(0)
        return values.reshape(-1, 1 + len(specs[0].further_columns), len(specs))

    @abstractmethod
    def watching(self) -> AbstractContextManager[Watched]:
        """Of the last step that is taken inside. It rounds as any other step does."""

    @abstractmethod
    def weights(self) -> Weights:
        """Those that are trained, and not a copy."""

    @abstractmethod
    def evaluated_weights(self, t: int) -> Weights:
        """The weights to evaluate and save after `t` steps."""

    @abstractmethod
    def state(self) -> State: ...
