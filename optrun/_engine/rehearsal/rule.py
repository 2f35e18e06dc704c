"""Decides how the user's rule may run: in a stack, on joined tensors, and with tensors for numbers.

It is rehearsed on made-up gradients, so that the result is the same whatever the model does.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from optrun._base.errors import first_line
from optrun._base.randomness import borrowed_generators
from optrun._engine.eager import Eager
from optrun._engine.flat import Flat
from optrun._engine.probes.logged import logged_in
from optrun._engine.protocol import Findings
from optrun._engine.runner import Setup
from optrun._engine.stack import Stack
from optrun._models.protocol import Weights
from optrun._models.size import Shape
from optrun._problems.base import Gradients, Objective, Placement
from optrun._spec.spec import TrialSpec

_CPU = torch.device("cpu")
# For rules that act only now and then: every short period comes round, and the usual long ones.
_STEPS = (*range(1, 18), 25, 40, 50, 51, 60, 64, 65, 100, 101, 128, 200, 201, 250, 256, 500, 1000, 1001)
_MOST_SETTINGS = 5
_SCALES = (1.0, 1e-3, 1e3)  # of gradients, so that each side of a threshold is met
_LONGEST_AXIS = 512  # a large model is rehearsed on smaller tensors
_TOLERANCE = 1e-6  # of a tensor's movement, in float64
_ROUNDING = 1e-13
_ALONE = "so its trials train one at a time"


def rehearse_rule(specs: Sequence[TrialSpec], would_stack: bool, would_flatten: bool) -> Findings:
    """At several settings, since an option of 0 may switch off the very part that is unsafe."""
    specs = [each for spec in specs for each in _moments(spec)]
    sees_shapes = needs_floats = False
    for own in _extremes(specs):
        found = _rehearse_setting(own, _differing(own, specs), would_stack, would_flatten)
        sees_shapes |= found.sees_shapes
        needs_floats |= found.needs_floats
        if not found.is_stackable:
            return replace(found, needs_floats=needs_floats)
    return Findings(sees_shapes=sees_shapes, needs_floats=needs_floats)


def _moments(spec: TrialSpec) -> list[TrialSpec]:
    """The trial with its options as they are at the start, in the middle and at the end."""
    if not spec.optimizer.variations:
        return [spec]
    moments = []
    with borrowed_generators(), suppress(Exception, SystemExit):  # training will show a schedule's error
        schedule = spec.schedule()
        for step in (0, spec.timing.steps // 2, spec.timing.steps - 1):
            varied = spec.optimizer.varied(schedule, step, [schedule(step)])
            options = {**spec.optimizer.options, **{key: each.item() for key, each in varied.items()}}
            moments.append(replace(spec, optimizer=replace(spec.optimizer, options=options)))
    return moments or [spec]


def _extremes(specs: Sequence[TrialSpec]) -> list[TrialSpec]:
    """The trials with the highest and the lowest value of each option that differs."""
    options = [spec.optimizer.options for spec in specs]
    differing = [name for name in options[0] if any(each[name] != options[0][name] for each in options)]
    columns = [[each[name] for each in options] for name in differing]
    places = [column.index(pick(column)) for pick in (max, min) for column in columns]
    return [replace(specs[place], seed=0) for place in list(dict.fromkeys(places or [0]))[:_MOST_SETTINGS]]


def _rehearse_setting(own: TrialSpec, other: TrialSpec, would_stack: bool, would_flatten: bool) -> Findings:
    name = own.optimizer.target
    with borrowed_generators() as were_used:
        try:
            alone = _movement([own])
        except (Exception, SystemExit):  # training will show it, with the traceback
            return Findings(is_stackable=False, sees_shapes=True)
        if were_used():
            return Findings(False, f"{name} draws random numbers, {_ALONE}.", draws=True, sees_shapes=True)
        note = _why_not_stackable(own, other, alone) if would_stack else None
        sees_shapes = bool(note) or not (would_flatten and _can_flatten(own, alone))
        needs_floats = not _takes_tensors(own, trials=2 if would_stack and not note else 1)
    return Findings(note is None, note, sees_shapes=sees_shapes, needs_floats=needs_floats)


def _takes_tensors(spec: TrialSpec, trials: int) -> bool:
    """A compiled step or a CUDA graph makes tensors of `p.t` and of every number, even of shared ones."""
    objective = _MadeUp(spec.problem.size.tensors, nudge=0.0)
    stack = Stack(Setup([spec] * trials, objective, Placement(_CPU, torch.float64, trials)), None)
    options = stack.options({name: stack.tensor(values) for name, values in stack.numbers.items()})
    lr = stack.tensor([spec.optimizer.lr] * trials)
    try:
        for t in _steps_to_try(spec):
            drawn = torch.from_numpy(objective.draw(0, t - 1, t)).expand(trials, -1)
            is_eager = t == 1 or stack.rule.is_due(t, stack.switches)
            stack.step(stack.operands(t), drawn, options, lr, t if is_eager else stack.tensor(t))
            stack.after_step(options, lr, t)
    except Exception:
        return False
    return True


def _steps_to_try(spec: TrialSpec) -> list[int]:
    rule, last = spec.optimizer.rule, spec.timing.steps
    period = spec.optimizer.options[rule.period] if rule and rule.period else None
    return sorted({step for step in (*_STEPS, period or last, last) if 0 < step <= last})


def _why_not_stackable(own: TrialSpec, other: TrialSpec, alone: Weights) -> str | None:
    name = own.optimizer.target
    try:
        stacked = _movement([replace(other, seed=1), own, replace(other, seed=2)])
        among_others = _movement([replace(own, seed=3), own, replace(other, seed=4)])
    except Exception as error:
        return (
            f"{name} fails on a stack, {_ALONE}. {first_line(error)}. In a stack, p.lr and the options that "
            "differ are tensors along a leading axis of trials: use them only in arithmetic and p.where."
        )
    # Alone, a trial rounds differently. Eigenbases can amplify that, and the difference then says nothing.
    counts_trials = not _agree(stacked, alone) and _agree(_movement([own], nudge=_ROUNDING), alone)
    if counts_trials or not _agree(stacked, among_others):
        return (
            f"{name} mixes the trials of a stack, {_ALONE}. Its tensors have a leading axis of trials. To "
            "stack them, use p.norm(x), p.sum(x) and p.mean(x), reduce only over the other axes, and take "
            "sizes from p.shape."
        )
    return None


def _can_flatten(spec: TrialSpec, alone: Weights) -> bool:
    try:
        return _agree(_movement([spec], Flat), alone)
    except Exception:
        return False


def _differing(own: TrialSpec, specs: Sequence[TrialSpec]) -> TrialSpec:
    """A trial that differs from `own` in each option in which any of them does."""
    first = own.optimizer
    changed = {
        name: value
        for spec in specs
        for name, value in spec.optimizer.options.items()
        if value != first.options[name]
    }
    varied = {each.key: each for spec in specs for each in spec.optimizer.variations}
    options = {**first.options, **changed}
    return replace(own, optimizer=replace(first, options=options, variations=tuple(varied.values())))


def _movement(specs: Sequence[TrialSpec], kind: type[Eager] = Eager, nudge: float = 0.0) -> Weights:
    """How far the rule moves each tensor of the middle trial, and what it logs last."""
    objective = _MadeUp(specs[0].problem.size.tensors, nudge)
    setup = Setup(specs, objective, Placement(_CPU, torch.float64, len(specs)))
    runner, last = kind(setup, None), specs[0].timing.steps
    rates = [(spec.optimizer.lr or 1.0) / (1 + spec.seed) for spec in specs]
    lr = rates[0] if len(specs) == 1 else runner.stack.tensor(rates)
    with runner.watching() as watched:
        for t in _steps_to_try(specs[0]):
            drawn = torch.from_numpy(np.concatenate([objective.draw(spec.seed, t - 1, t) for spec in specs]))
            runner.stack.step(runner.stack.operands(t), drawn, runner.options, lr, t)
            runner.stack.after_step(runner.options, lr, t)
    start, middle = objective.initial_weights(0), len(specs) // 2
    moved = {name: each[middle] - start[name] for name, each in runner.evaluated_weights(last).items()}
    logged, _ = logged_in(watched, len(specs))
    return moved | {repr(key): each[middle] for key, each in logged.items()}


def _agree(first: Weights, second: Weights) -> bool:
    def is_close(a: Tensor, b: Tensor) -> bool:
        a, b = a.nan_to_num(0, 0, 0), b.nan_to_num(0, 0, 0)
        return bool((a - b).norm() <= _TOLERANCE * b.norm())

    return first.keys() == second.keys() and all(is_close(first[name], second[name]) for name in first)


class _MadeUp(Objective):
    """Random weights and gradients of the given shapes, which depend only on the seed and the step."""

    def __init__(self, shapes: dict[str, Shape], nudge: float) -> None:
        is_large = sum(map(math.prod, shapes.values())) > _LONGEST_AXIS**2
        self.shapes = {
            name: tuple(min(size, _LONGEST_AXIS) for size in shape) if is_large else shape
            for name, shape in shapes.items()
        }
        self.trainable, self.nudge = list(shapes), nudge

    def _random(self, seed: int, t: int) -> Weights:
        rng, scale = np.random.default_rng([seed, t]), _SCALES[(seed + t) % len(_SCALES)]
        return {name: torch.tensor(rng.normal(0, scale, shape)) for name, shape in self.shapes.items()}

    def initial_weights(self, seed: int) -> Weights:
        return self._random(seed, 0)

    def draw(self, seed: int, start: int, stop: int) -> np.ndarray:
        return np.array([[seed, t] for t in range(start + 1, stop + 1)])

    def gradients(self, weights: Weights, constants: Sequence[Tensor], drawn: Tensor) -> Gradients:
        trials = [self._random(seed, t) for seed, t in drawn.tolist()]
        grads = {name: torch.stack([each[name] for each in trials]) for name in self.shapes}
        # The sine moves each element in a way of its own, as rounding does.
        return Gradients(
            torch.zeros(len(drawn)),
            {name: g * (1 + self.nudge * (g / _ROUNDING).sin()) for name, g in grads.items()},
        )

    def evaluate(self, weights: Weights, splits: Sequence[str]) -> dict[str, list[float]]:
        return {}
