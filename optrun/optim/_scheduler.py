"""Drives any torch optimizer with one of optrun's schedules."""

import math
import warnings
from functools import cache
from typing import Any

import torch

from optrun import schedules
from optrun._base.errors import InputError
from optrun._schema import presets
from optrun.optim import _saving
from optrun.optim._optimizer import Optimizer
from optrun.schedules._schedule import Schedule, find_curve

_LATEST_RATES = "_optrun_scheduled_rates"  # the optimizer's attribute for the rates that optrun set last


@cache
def _has_absolute_rates(name: str) -> bool:
    return find_curve(presets.load_preset("scheduler", name)["_target_"]).absolute


def _is_start_of_a_chain(optimizer: torch.optim.Optimizer) -> bool:
    """Return whether one of torch's schedulers was made for this optimizer, with no step since."""
    return hasattr(optimizer.step, "_wrapped_by_lr_sched") and not hasattr(optimizer, "_opt_called")


class LRScheduler(torch.optim.lr_scheduler.LRScheduler):
    """Sets each group's rate, with the group's `lr` as its peak. Call `step` once for each update."""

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
        peaks = [group.get("initial_lr", group["lr"]) for group in optimizer.param_groups]
        if _has_absolute_rates(name) and not any(peaks):
            raise InputError(
                f"lr=0 freezes a group, so {name} would train nothing. Give the optimizer any rate above 0."
            )
        lengths = {"total_steps": total_steps, "warmup_steps": warmup_steps}
        self._name = name
        self._options: dict[str, Any] = options | {key: n for key, n in lengths.items() if n is not None}
        # The base class is for isinstance checks. Its constructor would wrap the optimizer's step.
        self.optimizer, self.last_epoch = optimizer, last_epoch + 1
        self.base_lrs: list[Any] = []
        self._schedules: list[Schedule] = []
        self._step_count = 1  # accelerate advances it too
        self._has_observed = self._has_warned = False
        self._was_overruled = False  # whether the last step found another scheduler's rates
        self._factors: dict[int, float] = {}  # on the rates of the groups that other code has changed
        if last_epoch == -1 and _is_start_of_a_chain(optimizer):
            rates = [group["lr"] for group in optimizer.param_groups]
            self._factors = {index: float(rates[index] / peak) for index, peak in enumerate(peaks) if peak}
        self._set_rates()
        # Kept until the first step or load. Loading the optimizer's state replaces its groups.
        self._first_group: dict[str, Any] | None = optimizer.param_groups[0]
        if self._schedules[0].plateau and type(self) is LRScheduler:
            self.__class__ = _PlateauScheduler
        if isinstance(optimizer, Optimizer):
            optimizer._follow_schedule(has_warmup=self._schedules[0].warmup_steps > 0)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(_saving.migrated_scheduler_attributes(attributes))

    def _new_schedule(self, peak: float) -> Schedule:
        lr = None if _has_absolute_rates(self._name) else peak
        return schedules.create(self._name, lr, **self._options)

    def get_lr(self) -> list[Any]:
        # All the groups at first, and then any that were added.
        for group in self.optimizer.param_groups[len(self.base_lrs) :]:
            self.base_lrs.append(group.setdefault("initial_lr", float(group["lr"])))
        self._follow_peaks()
        step = max(0, self.last_epoch)  # SequentialLR keeps it at −1 until our turn
        return [
            self._schedules[index](step) * self._factors.get(index, 1.0) if peak else 0.0
            for index, peak in enumerate(self.base_lrs)
        ]

    def _follow_peaks(self) -> None:
        """Remake the schedules whose `base_lrs` other code changed, as torch allows. Plateaus keep cuts."""
        for index, peak in enumerate(map(float, self.base_lrs)):
            if index == len(self._schedules):
                self._schedules.append(self._new_schedule(peak))
            elif self._schedules[index].peak != peak and not _has_absolute_rates(self._name):
                old, new = self._schedules[index], self._new_schedule(peak)
                self._schedules[index] = new
                if new.plateau and old.plateau and old.peak:
                    rates = [rate * peak / old.peak for rate in old.plateau.rates]
                    new.plateau.restore(old.plateau.state() | {"rates": rates})

    def _set_rates(self) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=False):
            if isinstance(group["lr"], torch.Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
        self._last_lr = [float(group["lr"]) for group in self.optimizer.param_groups]
        setattr(self.optimizer, _LATEST_RATES, self._last_lr)

    def _follow_rates(self) -> None:
        """Where other code has set a group's rate, the rest of its schedule changes by the same factor."""
        groups, first_group, self._first_group = self.optimizer.param_groups, self._first_group, None
        if first_group is not None and first_group is not groups[0]:
            return  # only the optimizer's state was loaded, and the schedule starts from its beginning
        latest_rates = getattr(self.optimizer, _LATEST_RATES, self._last_lr)
        for index, (group, latest, own) in enumerate(zip(groups, latest_rates, self._last_lr, strict=False)):
            rate = float(group["lr"])
            if rate in (latest, own):
                continue
            self.base_lrs[index] = self.base_lrs[index] or rate  # a frozen group thaws
            self._follow_peaks()
            if scheduled := self._schedules[index](self.last_epoch):
                self._factors = self._factors | {index: rate / scheduled}
            elif rate:
                raise RuntimeError(
                    f"A group's lr was set to {rate:g} where {self._name} is at 0, so it cannot go on from "
                    "there. To change the peak, set the scheduler's base_lrs."
                )

    def _refuse_a_rival(self) -> None:
        """Raise if another scheduler's rates are found twice running. Once may be a load or a new turn."""
        is_overruled = getattr(self.optimizer, _LATEST_RATES, self._last_lr) != self._last_lr
        if is_overruled and self._was_overruled:
            raise RuntimeError(
                f"{self._name} and another optrun LRScheduler replace each other's rates. Keep one, which "
                "may have warmup_steps, or let them take turns in SequentialLR."
            )
        self._was_overruled = is_overruled

    def _is_in_charge(self) -> bool:
        """Return whether the groups have the rates that this scheduler gave them last."""
        pairs = zip(self.optimizer.param_groups, self._last_lr, strict=False)
        return all(math.isclose(group["lr"], rate, rel_tol=1e-6, abs_tol=1e-37) for group, rate in pairs)

    def observe(self, metric: Any) -> None:
        """Report a metric to a plateau schedule, without advancing. A cut applies from the next update."""
        if self.last_epoch >= 0 and self._schedules[0].plateau:
            self._follow_rates()
            self._report(metric)
            self._set_rates()

    def _report(self, metric: Any) -> None:
        self._has_observed = True
        self.get_lr()  # gives any added group its schedule
        for schedule in self._schedules:
            schedule.observe(self.last_epoch - 1, metric)

    def step(self, value: Any = None, /, *, metric: Any = None, epoch: int | None = None) -> None:
        """Advance by one update, or go to the update `epoch`. A plateau observes `value` or `metric`."""
        if value is not None and not self._schedules[0].plateau:
            raise InputError(
                f"step({value}): {self._name} takes no metric. To go to an update, call step(epoch=N)."
            )
        if epoch is not None and (epoch < 0 or epoch != int(epoch)):
            raise InputError(f"epoch={epoch}: a schedule counts updates, so expected a whole number from 0.")
        if self.last_epoch < 0:  # its turn in SequentialLR begins
            self._factors, self._first_group = {}, None
        else:
            self._refuse_a_rival()
            self._follow_rates()
        self.last_epoch = self.last_epoch + 1 if epoch is None else int(epoch)
        self._step_count += 1
        observed = metric if value is None else value
        if observed is not None:
            self._report(observed)
        self._set_rates()
        self._warn_if_never_observed()

    def _update_lr(self, epoch: int | None = None) -> None:
        """Begin this scheduler's turn, when SequentialLR says so."""
        self.step(epoch=epoch)

    def _warn_if_never_observed(self) -> None:
        schedule, plateau = self._schedules[0], self._schedules[0].plateau
        if not plateau or self._has_observed or math.isfinite(plateau.best):
            return
        earliest_cut = (plateau.patience + 2) * (self._options.get("steps_per_epoch") or 1)
        if self.last_epoch > schedule.warmup_steps + earliest_cut and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"plateau has had no metric in {self.last_epoch} steps, so it cannot cut the rate. Call "
                "observe(metric) or step(metric). If the metric comes once in an epoch, pass "
                "steps_per_epoch.",
                stacklevel=3,
            )

    def state_dict(self) -> dict[str, Any]:
        state = {
            "format": _saving.FORMAT,
            "name": self._name,
            "step": self.last_epoch,
            "peaks": [float(peak) for peak in self.base_lrs],
            "plateaus": [schedule.plateau and schedule.plateau.state() for schedule in self._schedules],
            "is_in_charge": self._is_in_charge(),
        }
        if self._factors and state["is_in_charge"]:
            # torch.distributed.checkpoint loads only the keys that a new scheduler has. Without this one,
            # the optimizer's own rates stand, and the next step follows them.
            factors = [self._factors.get(index, 1.0) for index in range(len(self.base_lrs))]
            state |= {"factors": factors, "is_in_charge": False}
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state_dict = _saving.migrated_scheduler_state(state_dict)
        if state_dict.get("name") != self._name:
            raise InputError(
                f"This state dict is from {state_dict.get('name', 'another library')}, not from {self._name}."
            )
        self.last_epoch, self.base_lrs = state_dict["step"], list(state_dict["peaks"])
        self._factors = dict(enumerate(state_dict.get("factors", ())))
        self._was_overruled, self._first_group = False, None
        self._schedules = [self._new_schedule(peak) for peak in self.base_lrs]
        for schedule, plateau in zip(self._schedules, state_dict["plateaus"], strict=True):
            if schedule.plateau:
                schedule.plateau.restore(plateau)
        self._last_lr = self.get_lr()
        # Within SequentialLR it may be another scheduler's turn.
        if self.last_epoch >= 0 and (self._factors or state_dict["is_in_charge"]):
            self._set_rates()


class _PlateauScheduler(LRScheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):  # type: ignore[misc]
    """A plateau under torch's plateau class, the only one to which Lightning and others give a metric."""
