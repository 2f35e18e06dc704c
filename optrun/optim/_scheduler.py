"""Drives any torch optimizer with one of optrun's schedules."""

from typing import Any

import torch

from optrun import _presets, schedules
from optrun._errors import InputError
from optrun.optim._optimizer import Optimizer
from optrun.schedules._schedule import Schedule, find_curve

_STATE_FORMAT = 1


class LRScheduler(torch.optim.lr_scheduler.LRScheduler):
    """Sets each group's rate, with the group's `lr` as its peak. Call `step` once for each update."""

    def __init__(self, optimizer: torch.optim.Optimizer, name: str, **options: Any) -> None:
        if "lr" in options:
            raise InputError(f"lr={options['lr']}: the peak is each parameter group's own lr.")
        # The base class is for isinstance checks. Its constructor would wrap the optimizer's step.
        self.optimizer, self.last_epoch = optimizer, 0
        self._name, self._options = name, options
        self.base_lrs: list[Any] = []
        self._schedules: list[Schedule] = []
        self._apply()
        if isinstance(optimizer, Optimizer):
            optimizer._is_scheduled = True

    def _create(self, peak: float) -> Schedule:
        is_absolute = find_curve(_presets.load_preset("scheduler", self._name)["_target_"]).absolute
        return schedules.create(self._name, None if is_absolute else peak, **self._options)

    def _apply(self) -> None:
        groups = self.optimizer.param_groups
        for group in groups[len(self._schedules) :]:  # all of them at first, then any that were added
            peak = float(group.get("initial_lr", group["lr"]))
            self._schedules.append(self._create(peak))
            self.base_lrs.append(group.setdefault("initial_lr", peak))
        self._last_lr = self.get_lr()
        for group, rate in zip(groups, self._last_lr, strict=True):
            if isinstance(group["lr"], torch.Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate

    def get_lr(self) -> list[Any]:
        return [schedule(self.last_epoch) for schedule in self._schedules]

    def observe(self, metric: Any) -> None:
        """Report a metric to a plateau schedule, without advancing. A cut applies from the next update."""
        for schedule in self._schedules:
            schedule.observe(self.last_epoch - 1, metric)
        self._apply()

    def step(self, metric: Any = None) -> None:
        """Advance by one update, and observe `metric` if it is given."""
        self.last_epoch += 1
        if metric is None:
            self._apply()
        else:
            self.observe(metric)

    def state_dict(self) -> dict[str, Any]:
        plateaus = [schedule.plateau and schedule.plateau.state() for schedule in self._schedules]
        position = {"step": self.last_epoch, "peaks": [float(peak) for peak in self.base_lrs]}
        return {"format": _STATE_FORMAT, "name": self._name, **position, "plateaus": plateaus}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict.get("format", 0) > _STATE_FORMAT:
            raise InputError(f"This state dict has format {state_dict['format']}, and needs a newer optrun.")
        if state_dict.get("name") != self._name:
            raise InputError(
                f"This state dict is from {state_dict.get('name', 'another library')}, not from {self._name}."
            )
        self.last_epoch, self.base_lrs = state_dict["step"], list(state_dict["peaks"])
        self._schedules = [self._create(peak) for peak in self.base_lrs]
        for schedule, plateau in zip(self._schedules, state_dict["plateaus"], strict=True):
            if schedule.plateau:
                schedule.plateau.restore(plateau)
        self._apply()
