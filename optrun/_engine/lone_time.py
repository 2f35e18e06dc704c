"""Estimates how long a trial of a stack would take alone, so that `seconds` shows what its optimizer costs.

A share of the stack's time would not: it falls as the stack gets wider. So one trial takes a few steps alone,
on state that is thrown away.
"""

import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from optrun._base.randomness import borrowed_generators
from optrun._data.dataset import Dataset
from optrun._engine import devices
from optrun._engine.protocol import Job, Outcome
from optrun._engine.runner import Runner, has_survivors
from optrun._engine.trainer import lone_runner
from optrun._spec.spec import Timing, TrialSpec

_RATE_FACTOR = 1e-3  # steps cost the same at any rate, unless they diverge
_FEWEST_TIMINGS, _MOST_TIMINGS, _ENOUGH_SECONDS = 3, 10, 0.01
_DRAWN_STEPS = 32  # batches are drawn for many steps at once
_USUAL_PERIOD = 10  # assumed for a rule of the user's that declares none


class _Pace(NamedTuple):
    """The seconds that a lone trial takes."""

    step: float
    validation: float
    training_split: float  # which only the last step evaluates

    def seconds(self, steps: int, timing: Timing) -> float:
        validations = min(steps, timing.steps - 1) // timing.eval_every
        final_evaluation = self.validation + self.training_split if steps == timing.steps else 0
        return steps * self.step + validations * self.validation + final_evaluation


_paces: dict[str, _Pace] = {}  # by the command, and by all that a step's cost depends on


def time_as_if_alone(outcomes: Collection[Outcome], job: Job, data: Dataset) -> None:
    """Give these trials of the job the seconds that they would have taken alone."""
    trained_alone = len(job.specs) == 1 and not job.stack.part_of
    if trained_alone or not outcomes:
        return
    try:
        pace = _pace_of(job, data)
    except (Exception, SystemExit):  # each trial keeps its share of the stack's time
        pace = None
    for outcome in outcomes:
        summary = outcome.summary
        if pace:
            outcome.summary = replace(summary, seconds=pace.seconds(summary.steps, job.specs[0].timing))
        else:  # a part of a divided stack does not know how wide that was
            outcome.summary = replace(summary, timed_among=None if job.stack.part_of else len(job.specs))


def _pace_of(job: Job, data: Dataset) -> _Pace:
    spec = min(job.specs, key=lambda spec: spec.optimizer.lr)
    optimizer, train = spec.optimizer, spec.train
    assert optimizer.rule  # only rules are stacked
    runner = job.stack.cuda_runner if devices.resolve(spec.device).type == "cuda" else job.lone_runner
    update = (optimizer.target, optimizer.rule.split(optimizer.options).switches, train.log_norms)
    hardware = (spec.device, job.stack.threads, train.precision, runner, job.stack.native)
    key = repr((job.command, spec.problem, spec.data.choice, update, sorted(spec.role_factors), hardware))
    if key not in _paces:
        with borrowed_generators(), warnings.catch_warnings(action="ignore"):
            _paces[key] = _measure(lone_runner(runner, spec, data, native=job.stack.native))
    return _paces[key]


def _measure(runner: Runner) -> _Pace:
    [spec], objective = runner.setup.specs, runner.setup.objective
    clock = devices.clock_for(runner.setup.placement.device)

    def time_of(work: Callable[..., object], *arguments: object) -> float:
        began = clock()
        work(*arguments)
        return clock() - began

    def evaluate(*splits: str) -> None:
        objective.evaluate(runner.evaluated_weights(2), splits)

    def take_steps(start: int, count: int) -> None:
        drawn, rates = batches[:count], np.full((count, 1), spec.optimizer.lr * _RATE_FACTOR)
        if not has_survivors(runner.train(start, drawn, rates, {})):
            raise FloatingPointError("a trial that has diverged may skip work")

    def quickest(start: int, count: int) -> float:
        """Take the same steps again and again. A disturbance only ever adds time, so the least counts."""
        times = [time_of(take_steps, start, count) for _ in range(_FEWEST_TIMINGS)]
        while len(times) < _MOST_TIMINGS and sum(times) < _ENOUGH_SECONDS:
            times.append(time_of(take_steps, start, count))
        return min(times)

    drawing = time_of(objective.draw, spec.seed, 0, _DRAWN_STEPS) / _DRAWN_STEPS
    batches = runner.setup.draw(0, 2)
    take_steps(0, 1)  # this one allocates the state and records the tape
    runner.prepare(1)
    period = _period_of(spec)
    count = 1 if period == 3 else 2  # so that they are ordinary steps, or else whole periods
    step = quickest(1, count) / count
    if period > 2:  # the periodic work falls in step `period`, or in the next
        step += max(0.0, quickest(period - 1, 2) - 2 * step) / period
    return _Pace(drawing + step, time_of(evaluate, "val"), time_of(evaluate, "train"))


def _period_of(spec: TrialSpec) -> int:
    """Return the steps from one refresh of a preconditioner to the next, or 0 if the rule has none."""
    rule = spec.optimizer.rule
    assert rule
    # SOAP declares no period, and counts the steps by this option itself.
    period = spec.optimizer.options.get(rule.period or "precondition_frequency")
    if isinstance(period, int) and period >= 0:
        return period
    return 0 if rule.is_built_in else _USUAL_PERIOD
