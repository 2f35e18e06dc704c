"""Drives any torch optimizer with one of optrun's schedules."""

import math
import warnings
from functools import cache
from typing import Any

import torch

from optrun import _presets, schedules
from optrun._errors import InputError
from optrun.optim._optimizer import Optimizer
from optrun.schedules._schedule import Schedule, find_curve

_STATE_FORMAT = 1


@cache
def _holds_its_rates(name: str) -> bool:
    return find_curve(_presets.load_preset("scheduler", name)["_target_"]).absolute


class LRScheduler(torch.optim.lr_scheduler.LRScheduler):
    """Sets each group's rate, with the group's `lr` as its peak. Call `step` once for each update."""

    # Defaults for the pickles of an earlier release, too.
    _step_count = 1  # which accelerate advances
    _has_observed = False
    _warned: tuple[str, ...] = ()

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        name: str,
        *,
        total_steps: int | str | None = None,
        warmup_steps: int | str | None = None,
        last_epoch: int = -1,
        **options: Any,
    ) -> None:
        if "lr" in options:
            raise InputError(f"lr={options['lr']}: the peak is each parameter group's own lr.")
        lengths = {"total_steps": total_steps, "warmup_steps": warmup_steps}
        self._name = name
        self._options: dict[str, Any] = options | {key: n for key, n in lengths.items() if n is not None}
        # The base class is for isinstance checks. Its constructor would wrap the optimizer's step.
        self.optimizer, self.last_epoch = optimizer, last_epoch + 1
        self.base_lrs: list[Any] = []
        self._schedules: list[Schedule] = []
        self._apply()
        if _holds_its_rates(self._name) and not any(self.base_lrs):
            self._warn(
                "frozen", f"Every group's lr is 0, so all stay frozen, though {name} holds its own rates."
            )
        if isinstance(optimizer, Optimizer):
            optimizer._is_scheduled = True

    def _create(self, peak: float) -> Schedule:
        return schedules.create(self._name, None if _holds_its_rates(self._name) else peak, **self._options)

    def get_lr(self) -> list[Any]:
        # All the groups at first, and then any that were added.
        for group in self.optimizer.param_groups[len(self.base_lrs) :]:
            self.base_lrs.append(group.setdefault("initial_lr", float(group["lr"])))
        self._follow_peaks()
        step = max(0, self.last_epoch)  # SequentialLR keeps it at −1 until our turn
        return [
            rate(step) if peak else 0.0 for rate, peak in zip(self._schedules, self.base_lrs, strict=False)
        ]

    def _follow_peaks(self) -> None:
        """As in torch, other code may change `base_lrs`. A plateau keeps its cuts."""
        for index, peak in enumerate(map(float, self.base_lrs)):
            if index == len(self._schedules):
                self._schedules.append(self._create(peak))
            elif (old := self._schedules[index]).peak != peak and not _holds_its_rates(self._name):
                new = self._schedules[index] = self._create(peak)
                if new.plateau and old.plateau and old.peak:
                    rates = [rate * peak / old.peak for rate in old.plateau.rates]
                    new.plateau.restore(old.plateau.state() | {"rates": rates})

    def _apply(self) -> None:
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=False):
            if isinstance(group["lr"], torch.Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate

    def _is_in_charge(self) -> bool:
        """Whether the groups have the rates that this scheduler gave them last."""
        pairs = zip(self.optimizer.param_groups, self._last_lr, strict=False)
        return all(math.isclose(group["lr"], rate, rel_tol=1e-6, abs_tol=1e-37) for group, rate in pairs)

    def observe(self, metric: Any) -> None:
        """Report a metric to a plateau schedule, without advancing. A cut applies from the next update."""
        self._has_observed = True
        if self.last_epoch < 0:
            return
        before = self.get_lr()
        for schedule in self._schedules:
            schedule.observe(self.last_epoch - 1, metric)
        if self.get_lr() != before or len(before) > len(self._last_lr):
            self._apply()

    def step(self, value: Any = None, /, *, metric: Any = None, epoch: int | None = None) -> None:
        """Advance by one update, or go to the update `epoch`. A plateau observes `value` or `metric`."""
        if value is not None and not self._schedules[0].plateau:
            self._warn(
                "value",
                f"step({value}): only plateau takes a metric, so {self._name} ignores it and advances by one "
                "update. To go to an update, call step(epoch=N).",
            )
        if self.last_epoch >= 0 and not self._is_in_charge():
            self._warn(
                "outside",
                f"A group's lr was set from outside, and {self._name} replaces it at every step. To change "
                "the peak for good, set the scheduler's base_lrs.",
            )
        if epoch is not None and (epoch < 0 or epoch != int(epoch)):
            raise InputError(f"epoch={epoch}: a schedule counts updates, so expected a whole number from 0.")
        self.last_epoch = self.last_epoch + 1 if epoch is None else int(epoch)
        self._step_count += 1
        if (observed := metric if value is None else value) is not None:
            self.observe(observed)
        self._apply()
        self._warn_if_blind()

    def _warn_if_blind(self) -> None:
        schedule = self._schedules[0]
        if not (plateau := schedule.plateau) or self._has_observed or math.isfinite(plateau.best):
            return
        earliest_cut = (plateau.patience + 2) * (self._options.get("steps_per_epoch") or 1)
        if self.last_epoch > schedule.warmup_steps + earliest_cut:
            self._warn(
                "blind",
                f"plateau has had no metric in {self.last_epoch} steps, so it cannot cut the rate. Call "
                "observe(metric) or step(metric); in Lightning, set reduce_on_plateau=True. If the metric "
                "comes once in an epoch, pass steps_per_epoch.",
            )

    def _warn(self, topic: str, text: str) -> None:
        if topic not in self._warned:
            self._warned += (topic,)
            warnings.warn(text, stacklevel=3)

    def state_dict(self) -> dict[str, Any]:
        return {
            "format": _STATE_FORMAT,
            "name": self._name,
            "step": self.last_epoch,
            "peaks": [float(peak) for peak in self.base_lrs],
            "plateaus": [schedule.plateau and schedule.plateau.state() for schedule in self._schedules],
            "is_in_charge": self._is_in_charge(),
        }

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
        self._last_lr = self.get_lr()
        # Within SequentialLR it may be another scheduler's turn.
        if self.last_epoch >= 0 and state_dict.get("is_in_charge", True):
            self._apply()
