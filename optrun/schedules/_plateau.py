"""The plateau schedule, which is the only curve that has state."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from typing import Any, Literal

from optrun._schema.metrics import METRICS, VAL_LOSS, RankingName
from optrun._schema.options import Count, NonNegative, OpenFraction


@dataclass
class Plateau:
    """lr, multiplied by `factor` whenever the metric has not improved for more than `patience` evaluations.

    An improvement must beat the best so far by `threshold`. A cut stops at the floor, is skipped if it
    is smaller than `eps`, and is followed by `cooldown` evaluations that are not counted.
    `mode` defaults to the direction in which the `monitor` improves.
    """

    lr: float
    floor: float
    monitor: RankingName = VAL_LOSS.name
    mode: Literal["min", "max"] | None = None
    factor: OpenFraction = 0.1
    patience: Count = 10
    threshold: NonNegative = 1e-4
    threshold_mode: Literal["rel", "abs"] = "rel"
    cooldown: Count = 0
    observe_in_cooldown: bool = True
    eps: NonNegative = 1e-8

    def __post_init__(self) -> None:
        self.maximize = self.mode == "max" if self.mode else METRICS[self.monitor].higher_is_better
        self.best = -math.inf if self.maximize else math.inf
        self.stale = self.cooling = 0
        self.starts, self.rates = [0], [self.lr]  # each rate, and the first step that it applies to

    def __call__(self, step: int) -> float:
        return self.rates[bisect_right(self.starts, step) - 1]

    def observe(self, step: int, metric: float) -> None:
        in_cooldown = self.cooling > 0
        self.cooling -= in_cooldown
        if self._improves(metric) and (self.observe_in_cooldown or not in_cooldown):
            self.best, self.stale = metric, 0
        elif not in_cooldown:
            self.stale += 1
        if self.stale > self.patience:
            self.stale, self.cooling = 0, self.cooldown
            lowered = max(self.rates[-1] * self.factor, self.floor)
            if self.rates[-1] - lowered > self.eps:
                self.starts.append(max(step + 1, self.starts[-1]))
                self.rates.append(lowered)

    def _improves(self, metric: float) -> bool:
        margin = self.threshold if self.maximize else -self.threshold
        if math.isinf(self.best):
            bar = self.best
        elif self.threshold_mode == "abs":
            bar = self.best + margin
        else:
            bar = self.best * (1 + margin if self.best >= 0 else 1 - margin)
        return metric > bar if self.maximize else metric < bar

    def state(self) -> dict[str, Any]:
        counters = {"best": self.best, "stale": self.stale, "cooling": self.cooling}
        return counters | {"starts": list(self.starts), "rates": list(self.rates)}

    def restore(self, state: dict[str, Any]) -> None:
        self.best, self.stale, self.cooling = state["best"], state["stale"], state["cooling"]
        self.starts, self.rates = list(state["starts"]), list(state["rates"])
