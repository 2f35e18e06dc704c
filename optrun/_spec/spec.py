"""The spec of a trial: typed, frozen, and with each fact derived once."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._problems.base import Problem
from optrun._rules import find_rule
from optrun._rules.base import Rule
from optrun._rules.patterns import Treatment, role_factors, treatment
from optrun._schema.metrics import NORMS
from optrun._schema.options import to_steps
from optrun._schema.presets import Choice, names_an_optimizer
from optrun._schema.settings import Train
from optrun._spec.varying import Variation
from optrun._store import log
from optrun._store.plan import PlannedTrial
from optrun.schedules._schedule import Schedule, build, find_curve

_SHARPNESS_COST = 25  # in gradients of the same examples, as timed on the transformer
_MANY_PRODUCTS = 5e10  # fewer take no time worth a note


@dataclass(frozen=True)
class Timing:
    """The durations of a trial, counted in updates."""

    steps: int
    eval_every: int
    log_every: int
    probe_every: int
    checkpoint_every: int | None
    steps_per_epoch: float | None
    keep_at: tuple[int, ...]

    def splits_evaluated_after(self, steps: int) -> tuple[str, ...]:
        if steps == self.steps:
            return ("val", "train", "test")
        return ("val",) if steps % self.eval_every == 0 else ()

    def probed_within(self, start: int, stop: int) -> list[int]:
        """Return the numbers of finished steps, above `start` and up to `stop`, at which probes measure."""
        every = self.probe_every
        counts = range((start // every + 1) * every, stop + 1, every)
        return sorted({*counts, stop}) if stop == self.steps else list(counts)


def timing_of(train: Train, steps_per_epoch: float | None) -> Timing:
    steps = train.steps
    if train.epochs is not None:
        epochs = min(train.epochs, 1e30)  # any more would overflow before the limit is checked
        steps = to_steps("train.epochs", f"{epochs}ep", None, steps_per_epoch)
        if steps > limits.STEPS:
            raise InputError(
                f"train.epochs={train.epochs:g}: that is over the limit of {limits.STEPS:,} steps."
            )

    def count(name: str, duration: int | str) -> int:
        return to_steps(f"train.{name}", duration, steps, steps_per_epoch)

    return Timing(
        steps=steps,
        eval_every=count("eval_every", train.eval_every),
        log_every=count("log_every", train.log_every),
        probe_every=count("probe_every", train.probe_every or train.eval_every),
        checkpoint_every=train.checkpoint_every and count("checkpoint_every", train.checkpoint_every),
        steps_per_epoch=steps_per_epoch,
        keep_at=tuple(count("keep_at", duration) for duration in train.keep_at),
    )


@dataclass(frozen=True)
class OptimizerSpec(Choice):
    clipping: Mapping[str, Any] = field(default_factory=dict)  # that optrun applies for a torch optimizer
    variations: tuple[Variation, ...] = ()

    @property
    def lr(self) -> float:
        return self.options["lr"]

    @property
    def user_code(self) -> tuple[str, ...]:
        wrapped = [value for name, value in self.options.items() if names_an_optimizer(name, value)]
        return (*super().user_code, *wrapped)

    @property
    def rule(self) -> Rule | None:
        """The rule, or None for a torch optimizer. It is not stored, so unpickling runs no user code."""
        return find_rule(self.target)

    def uses(self, shared_option: str) -> bool:
        """Return whether a stage around its rule is on. A torch optimizer has none."""
        rule = self.rule
        return bool(rule and rule.shared_values(self.options)[shared_option])

    def varied(self, schedule: Schedule, start: int, rates: Sequence[float]) -> dict[str, np.ndarray]:
        """Return the values of each option that varies, at the steps from `start` on that have `rates`."""
        if not self.variations or not (rule := self.rule):
            return {}
        return {
            variation.key: variation.values(rule, schedule, start, rates) for variation in self.variations
        }


@dataclass(frozen=True)
class DataSpec:
    """A data set without its arrays."""

    choice: Choice
    fingerprint: str
    description: str
    encoding: dict[str, Any]


@dataclass(frozen=True)
class TrialSpec:
    planned: PlannedTrial  # the same trial, as the plan stores it
    problem: Problem
    data: DataSpec
    optimizer: OptimizerSpec
    scheduler: Choice
    timing: Timing
    train: Train
    seed: int
    device: str

    def schedule(self) -> Schedule:
        """Return a new schedule each time, because a plateau schedule has state."""
        return schedule_of(self.scheduler, self.optimizer.lr, self.timing)

    def rates_at(self, schedule: Schedule, steps: Iterable[int]) -> list[float]:
        """Return the rates of these steps. The user's schedule may be random, so it is seeded for each."""
        if not self.scheduler.user_code:
            return list(map(schedule, steps))
        from optrun._base.randomness import Occasion, borrowed_generators, reseed  # it loads torch

        rates = []
        with borrowed_generators():
            for step in steps:
                reseed(self.seed, Occasion.RATE, step)
                rates.append(schedule(step))
        return rates

    @property
    def weights_fingerprint(self) -> str | None:
        first = self.problem.first_weights
        return first.fingerprint if first else None

    @property
    def steps_to_take(self) -> int:
        return self.timing.steps - self.planned.first_step

    @property
    def gradients_per_step(self) -> int:
        return 2 if self.optimizer.uses("sam_rho") else 1

    @property
    def kept_steps(self) -> set[int]:
        """The steps after which its state is kept."""
        planned, last = self.planned, self.timing.steps
        steps = {*self.timing.keep_at, *planned.branch_steps}
        if planned.keeps_last_state:
            steps.add(last)
        return {step for step in steps if planned.first_step < step <= last}

    @property
    def role_factors(self) -> dict[str, float]:
        """The factors of `optimizer.role_lr` that are not 1."""
        rule = self.optimizer.rule
        return role_factors(rule.shared_values(self.optimizer.options)) if rule else {}

    def treatments(self, names: Iterable[str]) -> dict[str, Treatment]:
        """Return what the rule's patterns, and muP, decide for these tensors. A stack adds `role_lr`."""
        rule, options, size = self.optimizer.rule, self.optimizer.options, self.problem.size
        assert rule
        shared, found = rule.shared_values(rule.split(options).switches), {}
        for name in names:
            axes = len(size.tensors[name])
            found[name] = treatment(name, size.roles.get(name), shared, name in size.banks, axes)
            if base_shape := size.base_shapes.get(name):
                found[name] = rule.under_mup(found[name], size.tensors[name], base_shape, options)
        return found

    def tensors_treated_alike(self, scaled: Collection[str] = ()) -> list[list[str]]:
        """Return the names of the model's tensors, in groups that the rule's options do not tell apart.

        `scaled` are the roles that have a factor on their rate in other trials of the stack.
        """
        apart, groups = {*scaled, *self.role_factors}, dict[Treatment, list[str]]()
        for name, found in self.treatments(self.problem.size.tensors).items():
            alike = found._replace(role=found.role if found.role in apart else None, is_bank=False)
            groups.setdefault(alike, []).append(name)
        return list(groups.values())

    @property
    def data_source(self) -> str:
        """The name of its data, for messages."""
        return self.planned.files.get("data.path") or self.planned.names["data"]

    @property
    def further_columns(self) -> tuple[str, ...]:
        """The columns of metrics.csv that a step measures beside the loss."""
        return (*NORMS, *self.problem.readings) if self.train.log_norms else self.problem.readings

    @property
    def is_probed(self) -> bool:
        """Whether probes measure it. `train.probe_every` alone asks for what a user's rule logs."""
        return bool(self.train.probes or (self.train.probe_every and self.optimizer.user_code))

    @property
    def log_headers(self) -> dict[str, str]:
        varied = [variation.key for variation in self.optimizer.variations]
        return log.headers([*self.further_columns, *varied], self.is_probed)

    @property
    def notes(self) -> list[str]:
        evaluations = (self.timing.steps - 1) // self.timing.eval_every
        notes = self.problem.notes(self.timing.steps, evaluations)
        return [*notes, *self._optimizer_notes(), *self._sharpness_notes()]

    def _optimizer_notes(self) -> list[str]:
        """Say so if the model has no tensor on which the optimizer's own idea would act."""
        tensors, rule, name = self.problem.size.tensors, self.optimizer.rule, self.planned.names["optimizer"]
        if not (tensors and rule):
            return []
        treated = self.treatments(tensors)
        fewest_axes = 2 if rule.falls_back else 0
        if all(treated[key].gets_adamw or len(shape) < fewest_axes for key, shape in tensors.items()):
            return [f"{name} gives every tensor of this model to AdamW, so it trains as AdamW does."]
        if self.optimizer.uses("hyperball") and not any(tensor.keeps_norm for tensor in treated.values()):
            return [f"This model has no hidden matrix, so {name} is without Hyperball."]
        return []

    def _sharpness_notes(self) -> list[str]:
        if "sharpness" not in self.train.probes:
            return []
        size, timing = self.problem.size, self.timing
        examples = min(self.train.probe_examples, size.batch * (timing.steps_per_epoch or 1))
        cost = _SHARPNESS_COST * examples * math.ceil(timing.steps / timing.probe_every)
        times = cost / (size.batch * timing.steps)
        if times < 2 or cost * size.products < _MANY_PRODUCTS:
            return []
        return [
            f"Sharpness takes roughly {times:,.0f} times as long as this training. To save time, lower "
            "train.probe_examples or raise train.probe_every."
        ]

    @property
    def follows_seed(self) -> bool:
        """Whether the seed may change the result."""
        rule = self.optimizer.rule
        may_draw = self.optimizer.user_code or self.scheduler.user_code or (rule and rule.noisy)
        return bool(may_draw) or self.problem.follows_seed

    @property
    def user_code(self) -> tuple[str, ...]:
        return (*self.optimizer.user_code, *self.scheduler.user_code, *self.problem.user_code)


def scaled_roles(specs: Iterable[TrialSpec]) -> set[str]:
    """Return the roles that have a factor on their rate in any of these trials."""
    return {role for spec in specs for role in spec.role_factors}


def schedule_of(scheduler: Choice, lr: float, timing: Timing) -> Schedule:
    """Return the schedule that training applies, and that `plot` draws."""
    curve = find_curve(scheduler.target)
    return build(curve, lr, scheduler.options, timing.steps, timing.steps_per_epoch, "scheduler.")
