"""Puts a schedule on the groups of a torch optimizer, which may have rates of their own, or change them."""

import math
from dataclasses import dataclass
from typing import Any


@dataclass
class GroupRates:
    scheduled: float  # the schedule's last rate
    ratios: dict[int, float]  # each group's rate over the schedule's, remembered for when that is 0
    first_ratio: float  # that of the first group, when the optimizer was made

    @staticmethod
    def of(optimizer: Any, given: float) -> "GroupRates":
        """Read the rates of a new optimizer, which was made with the rate `given`."""
        groups = _groups_with_a_rate(optimizer)
        ratios = {index: float(group["lr"]) / given if given else 1.0 for index, group in groups.items()}
        return GroupRates(given, ratios, next(iter(ratios.values()), 1.0))

    def follow(self, optimizer: Any, lr: float) -> float | None:
        """Scale each group's rate as the schedule's has changed. Return the rate in effect, if it differs."""
        groups = _groups_with_a_rate(optimizer)
        if lr != self.scheduled:
            if not groups:
                raise ValueError("The optimizer has no rate, so neither optimizer.lr nor a schedule can act.")
            for index, group in groups.items():
                if self.scheduled:
                    self.ratios[index] = float(group["lr"]) / self.scheduled
                group["lr"] = lr * self.ratios.get(index, 1.0)
            self.scheduled = lr
        if not (groups and self.first_ratio):
            return None
        in_effect = float(next(iter(groups.values()))["lr"]) / self.first_ratio
        return None if math.isclose(in_effect, lr, rel_tol=1e-6) else in_effect


def _groups_with_a_rate(optimizer: Any) -> dict[int, dict[str, Any]]:
    return {index: group for index, group in enumerate(optimizer.param_groups) if group.get("lr") is not None}
