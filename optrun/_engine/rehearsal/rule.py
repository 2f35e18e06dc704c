"""Decides how the user's rule may run: in a stack, on joined tensors, and with tensors for numbers.

It is rehearsed on made-up gradients, so that the result is the same whatever the model does.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optrun._base.errors import first_line
from optrun._base.randomness import borrowed_generators
from optrun._engine.eager import Eager, Stack
from optrun._engine.flat import Flat
from optrun._engine.protocol import Findings
from optrun._engine.runner import Setup
from optrun._models.protocol import Weights
from optrun._problems.base import Gradients, Objective, Placement
from optrun._spec.spec import TrialSpec

# Some rules act only now and then. These steps bring round every short period, and the usual long ones.
_STEPS = (*range(1, 18), 25, 40, 50, 51, 60, 64, 65, 100, 101, 128, 200, 201, 250, 256, 500, 1000, 1001)
_MOST_SETTINGS = 5
_SCALES = (1.0, 1e-3, 1e3)  # of gradients, so that each side of a threshold is met
_LONGEST_AXIS = 512  # a large model is rehearsed on smaller tensors
_TOLERANCE = 1e-6  # of a tensor's movement, in float64
_ROUNDING = 1e-13
_ALONE = "so its trials train one at a time"


def rehearse_rule(specs: Sequence[TrialSpec], would_stack: bool, would_flatten: bool) -> Findings:
    """Rehearse the rule at several settings, since an option of 0 may switch off the part that is unsafe."""
    settings = [setting for spec in specs for setting in _settings_over_time(_without_role_factors(spec))]
    sees_shapes = needs_floats = False
    for spec in _extremes(settings):
        found = _rehearse_setting(spec, _differing(spec, settings), would_stack, would_flatten)
        sees_shapes |= found.sees_shapes
        needs_floats |= found.needs_floats
        if not found.is_stackable:
            return replace(found, needs_floats=needs_floats)
    return Findings(sees_shapes=sees_shapes, needs_floats=needs_floats)


def _with_options(spec: TrialSpec, changed: dict[str, Any], **fields: Any) -> TrialSpec:
    options = {**spec.optimizer.options, **changed}
    return replace(spec, optimizer=replace(spec.optimizer, options=options, **fields))


def _without_role_factors(spec: TrialSpec) -> TrialSpec:
    """Return the trial as the flat runner would join most of its tensors. The factors change only `p.lr`."""
    assert spec.optimizer.rule
    return _with_options(spec, spec.optimizer.rule.split(spec.optimizer.options).switches)


def _settings_over_time(spec: TrialSpec) -> list[TrialSpec]:
    """Return the trial with its options as they are at the start, in the middle and at the end."""
    if not spec.optimizer.variations:
        return [spec]
    settings = []
    # Training will show a schedule's errors and warnings.
    with borrowed_generators(), suppress(Exception, SystemExit), warnings.catch_warnings(action="ignore"):
        schedule = spec.schedule()
        for step in (0, spec.timing.steps // 2, spec.timing.steps - 1):
            varied = spec.optimizer.varied(schedule, step, [schedule(step)])
            settings.append(_with_options(spec, {key: value.item() for key, value in varied.items()}))
    return settings or [spec]


def _extremes(specs: Sequence[TrialSpec]) -> list[TrialSpec]:
    """Return the trials with the highest and the lowest value of each option that differs."""
    columns = [[spec.optimizer.options[name] for spec in specs] for name in specs[0].optimizer.options]
    differing = [column for column in columns if any(value != column[0] for value in column)]
    places = [column.index(pick(column)) for pick in (max, min) for column in differing]
    distinct = list(dict.fromkeys(places or [0]))
    return [replace(specs[place], seed=0) for place in distinct[:_MOST_SETTINGS]]


def _differing(spec: TrialSpec, others: Sequence[TrialSpec]) -> TrialSpec:
    """Return a trial that differs from `spec` in every option in which any of the others does."""
    own, changed, variations = spec.optimizer.options, dict[str, Any](), dict[str, Any]()
    for other in others:
        changed |= {name: value for name, value in other.optimizer.options.items() if value != own[name]}
        variations |= {variation.key: variation for variation in other.optimizer.variations}
    return _with_options(spec, changed, variations=tuple(variations.values()))


def _rehearse_setting(spec: TrialSpec, other: TrialSpec, would_stack: bool, would_flatten: bool) -> Findings:
    name = spec.optimizer.target
    with borrowed_generators() as were_used, warnings.catch_warnings(action="ignore"):
        try:
            alone = _Rehearsal([spec])
        except (Exception, SystemExit):  # training will show it, with the traceback
            return Findings(is_stackable=False, sees_shapes=True)
        if were_used():
            return Findings(False, f"{name} draws random numbers, {_ALONE}.", draws=True, sees_shapes=True)
        note = _why_not_stackable(spec, other, alone) if would_stack else None
        sees_shapes = bool(note) or not (would_flatten and _can_flatten(spec, alone))
        needs_floats = not _takes_tensors(spec, trials=2 if would_stack and not note else 1)
    return Findings(note is None, note, sees_shapes=sees_shapes, needs_floats=needs_floats)


def _takes_tensors(spec: TrialSpec, trials: int) -> bool:
    """Return whether the rule works when `p.t` and all its numbers are tensors, as in a CUDA graph."""
    setup = _made_up_setup([spec] * trials)
    stack = Stack(setup, None)
    options = stack.options({name: stack.tensor(values) for name, values in stack.numbers.items()})
    lr = stack.tensor([spec.optimizer.lr] * trials)
    try:
        for t in _steps_to_try(spec):
            is_eager = t == 1 or stack.rule.is_due(t, stack.switches)
            stack.step(stack.operands(t), _drawn(setup, t), options, lr, t if is_eager else stack.tensor(t))
            stack.after_step(options, lr, t)
    except Exception:
        return False
    return True


def _steps_to_try(spec: TrialSpec) -> list[int]:
    rule, last = spec.optimizer.rule, spec.timing.steps
    period = spec.optimizer.options[rule.period] if rule and rule.period else None
    return sorted({step for step in (*_STEPS, period or last, last) if 0 < step <= last})


def _why_not_stackable(spec: TrialSpec, other: TrialSpec, alone: "_Rehearsal") -> str | None:
    name = spec.optimizer.target
    try:
        stacked = _Rehearsal([replace(other, seed=1), spec, replace(other, seed=2)])
        among_others = _Rehearsal([replace(spec, seed=3), spec, replace(other, seed=4)])
    except Exception as error:
        return (
            f"{name} fails on trials that are trained together, {_ALONE}. {first_line(error)}. There, p.lr "
            "and the options that differ are tensors along a leading axis of trials: use them only in "
            "arithmetic and p.where."
        )
    # Alone, a trial rounds differently. Eigenbases can amplify that, and the difference then says nothing.
    counts_trials = not stacked.agrees(alone) and _Rehearsal([spec], nudge=_ROUNDING).agrees(alone)
    if counts_trials or not stacked.agrees(among_others):
        return (
            f"{name} mixes the trials that are trained together, {_ALONE}. Its tensors have a leading axis "
            "of trials. To keep them apart, use p.norm(x), p.sum(x) and p.mean(x), reduce only over the "
            "other axes, and take sizes from p.shape."
        )
    return None


def _can_flatten(spec: TrialSpec, alone: "_Rehearsal") -> bool:
    """Return whether the rule does the same on joined tensors, with state that a checkpoint can split."""
    try:
        flat = _Rehearsal([spec], Flat)
        return flat.agrees(alone) and flat.state_shapes == alone.state_shapes
    except Exception:
        return False


class _Rehearsal:
    """How far the rule moves each tensor of the middle trial, what it logs last, and what state it keeps."""

    def __init__(self, specs: Sequence[TrialSpec], kind: type[Eager] = Eager, nudge: float = 0.0) -> None:
        setup = _made_up_setup(specs, nudge)
        runner = kind(setup, None)
        rates = [(spec.optimizer.lr or 1.0) / (1 + spec.seed) for spec in specs]
        lr = rates[0] if len(specs) == 1 else runner.stack.tensor(rates)
        with runner.inspecting() as details:
            for t in _steps_to_try(specs[0]):
                runner.stack.full_step(_drawn(setup, t), runner.options, lr, t)
        start, middle = setup.objective.initial_weights(0), len(specs) // 2
        end = runner.evaluated_weights(specs[0].timing.steps)
        logged, _ = details.logged_by_trial(len(specs))
        self.results: dict[Any, Tensor] = {name: end[name][middle] - start[name] for name in end}
        self.results |= {key: values[middle] for key, values in logged.items()}
        buffers = runner.state().buffers
        self.state_shapes = {(name, key): x.shape for name in buffers for key, x in buffers[name].items()}

    def agrees(self, other: "_Rehearsal") -> bool:
        def is_close(key: Any) -> bool:
            ours, theirs = self.results[key].nan_to_num(0, 0, 0), other.results[key].nan_to_num(0, 0, 0)
            return bool((ours - theirs).norm() <= _TOLERANCE * theirs.norm())

        return self.results.keys() == other.results.keys() and all(map(is_close, self.results))


def _made_up_setup(specs: Sequence[TrialSpec], nudge: float = 0.0) -> Setup:
    return Setup(specs, _MadeUp(specs[0], nudge), Placement(torch.device("cpu"), torch.float64, len(specs)))


def _drawn(setup: Setup, t: int) -> Tensor:
    return torch.from_numpy(setup.draw(t - 1, t)[0])


class _MadeUp(Objective):
    """Random weights and gradients in the shapes of a trial's model. They depend only on seed and step."""

    def __init__(self, spec: TrialSpec, nudge: float) -> None:
        size = spec.problem.size
        is_large = size.parameters > _LONGEST_AXIS**2
        self.shapes = {
            name: tuple(min(length, _LONGEST_AXIS) for length in shape) if is_large else shape
            for name, shape in size.tensors.items()
        }
        self.trainable, self.nudge = list(self.shapes), nudge

    def _random(self, seed: int, t: int) -> Weights:
        rng, scale = np.random.default_rng([seed, t]), _SCALES[(seed + t) % len(_SCALES)]
        return {name: torch.tensor(rng.normal(0, scale, shape)) for name, shape in self.shapes.items()}

    def initial_weights(self, seed: int) -> Weights:
        return self._random(seed, 0)

    def draw(self, seed: int, start: int, stop: int) -> np.ndarray:
        return np.array([[seed, t] for t in range(start + 1, stop + 1)])

    def gradients(self, weights: Weights, constants: Sequence[Tensor], drawn: Tensor) -> Gradients:
        trials = [self._random(seed, t) for seed, t in drawn.tolist()]
        grads = {name: torch.stack([trial[name] for trial in trials]) for name in self.shapes}
        # The sine moves each element in a way of its own, as rounding does.
        nudged = {name: grad * (1 + self.nudge * (grad / _ROUNDING).sin()) for name, grad in grads.items()}
        return Gradients(torch.zeros(len(drawn)), nudged)

    def evaluate(self, weights: Weights, splits: Sequence[str]) -> dict[str, list[float]]:
        return {}
