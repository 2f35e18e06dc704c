"""Walks a stack through its segments: stretches of steps with nothing to evaluate or save between them.

The configuration alone fixes where segments end. Anything that could change rounding, such as dropping
a diverged trial, happens only there, so it does not matter where training is paused.
"""

import math
import pickle
import platform
import time
from functools import partial
from typing import Any

import numpy as np
import torch

from optrun._base.randomness import Occasion, borrowed_generators, reseed
from optrun._base.version import VERSION
from optrun._data.dataset import Dataset
from optrun._engine import devices
from optrun._engine.probing import Prober
from optrun._engine.protocol import Job, Outcome, Progress
from optrun._engine.rehearsal.pausing import survives_a_pause
from optrun._engine.runner import Runner, Setup, State, longest_segment
from optrun._engine.runners import make_runner
from optrun._engine.snapshot import Snapshot, to_bytes
from optrun._models.protocol import Weights
from optrun._problems.base import Placement
from optrun._schema.metrics import TRAIN_LOSS
from optrun._schema.presets import import_target
from optrun._spec.spec import TrialSpec
from optrun._store.log import format_rows
from optrun._store.summary import Status, Summary

# Multiply-adds of forward passes, so that a segment takes under a second.
_SEGMENT_PRODUCTS = 2**32
_GPU_SEGMENT_PRODUCTS = 2**39
_VERSIONS = {
    "optrun": VERSION,
    "torch": str(torch.__version__),
    "numpy": np.__version__,
    "python": platform.python_version(),
}


class Trainer:
    def __init__(self, job: Job, data: Dataset) -> None:
        spec = job.specs[0]
        self.plan, self.timing, self.progress = job.stack, spec.timing, Progress()
        self.series = job.series
        self.specs = dict(zip(job.stack.trials, job.specs, strict=True))
        self.schedules = {trial: each.schedule() for trial, each in self.specs.items()}
        device = devices.resolve(spec.device)
        self.placement = Placement(device, getattr(torch, spec.train.precision), len(self.specs))
        self.objective = spec.problem.objective(data, self.placement)
        self.prober = Prober(spec, data, self.placement, self.progress.notes) if spec.is_probed else None
        size = spec.problem.size
        step_products = max(1, size.products * size.batch * len(self.specs))
        products = _SEGMENT_PRODUCTS if device.type == "cpu" else _GPU_SEGMENT_PRODUCTS
        self.segment = min(longest_segment(size), max(1, products // step_products))
        is_pickled = not spec.optimizer.rule or self.objective.real is not None
        self.survives_a_pause = True
        if job.checkpoint:
            for path in spec.user_code:  # or unpickling would import it, where nothing records what it reads
                import_target(path)
            saved = Snapshot.load(job.checkpoint, device, is_pickled)
            self._go_on_from(saved.keep(job.stack.trials))  # it may be that of a stack which was divided
        else:
            if is_pickled:
                self.survives_a_pause = survives_a_pause(partial(self._runner_to_rehearse, spec, data))
            self._go_on_from(Snapshot(live=job.stack.trials))

    def _runner_to_rehearse(self, spec: TrialSpec, data: Dataset, state: State | None) -> Runner:
        setup = Setup([spec], spec.problem.objective(data, self.placement), self.placement)
        return make_runner(self.plan, setup, state, may_compile=False)

    def _go_on_from(self, saved: Snapshot) -> None:
        self.step, self.live = saved.step, saved.live
        self.seconds = {trial: saved.seconds.get(trial, 0.0) for trial in self.live}
        for trial in self.live:
            if (plateau := self.schedules[trial].plateau) and trial in saved.plateaus:
                plateau.restore(saved.plateaus[trial])
        specs = [self.specs[trial] for trial in self.live]
        setup = Setup(
            specs, self.objective, self.placement, self.plan.shared_batch, self.plan.single, self.series
        )
        self.runner = make_runner(self.plan, setup, saved.stack, may_compile=saved.compile != "no")

    def snapshot(self) -> Snapshot:
        if self.objective.real:
            self.objective.real.check_copyable()
        if not self.survives_a_pause:
            raise pickle.PicklingError(
                "a copy of your module or optimizer trains otherwise than the original"
            )
        return Snapshot(
            live=self.live,
            step=self.step,
            compile="try" if self.runner.is_compiled else "no",
            seconds=self.seconds,
            plateaus={trial: each.plateau.state() for trial, each in self.schedules.items() if each.plateau},
            stack=self.runner.state(),
        )

    def _segment_end(self) -> int:
        if self.step == 0:
            return 1  # this step allocates the state, which a compiled step needs
        timing = self.timing
        periods = (self.segment, timing.eval_every, timing.checkpoint_every or timing.steps)
        return min(timing.steps, *((self.step // period + 1) * period for period in periods))

    def run_segment(self) -> None:
        began, start, stop = time.perf_counter(), self.step, self._segment_end()
        rates = [self._rates(trial, start, stop) for trial in self.live]
        varied = [
            self.specs[trial].optimizer.varied(self.schedules[trial], start, own)
            for trial, own in zip(self.live, rates, strict=True)
        ]
        tables = {key: self._table_of(key, varied, stop - start) for key in self.runner.setup.varied_keys}
        segment = (start, self._draw(start, stop), np.array(rates).T, tables)
        if self.prober:
            measures = self.prober.train(self.runner, *segment)
            began += self.prober.seconds  # a trial's time is that of its training
        else:
            measures = self.runner.train(*segment)
        if own_rates := self.runner.own_rates:
            rates = [[own_rates.pop(step, lr) for step, lr in enumerate(rates[0], start)]]
        has_survivors = np.isfinite(measures[:, 0]).all(0).any()
        splits = self.timing.splits_evaluated_after(stop) if has_survivors else ()
        self.runner.setup.reseed(Occasion.EVALUATION, stop)
        weights = self.runner.evaluated_weights(stop) if splits else {}
        scores = self.objective.evaluate(weights, splits)
        self.step = stop
        seconds_each = (time.perf_counter() - began) / len(self.live)
        for position, trial in enumerate(self.live):
            self.seconds[trial] += seconds_each
            score = {name: values[position] for name, values in scores.items()}
            columns = np.column_stack([measures[:, :, position], *varied[position].values()])
            diverged_at = self._log(trial, start, rates[position], columns, score)
            if self.prober:
                rows = self.progress.probe_rows
                rows[trial] = rows.get(trial, "") + self.prober.rows(position, diverged_at or stop)
            if diverged_at:
                self._end(trial, Status.DIVERGED, diverged_at, {}, None)
            elif stop == self.timing.steps:
                self._end(
                    trial, Status.COMPLETED, stop, score, {name: w[position] for name, w in weights.items()}
                )
            elif splits and (plateau := self.schedules[trial].plateau):
                observed = score | {TRAIN_LOSS.name: measures[-1, 0, position]}
                self.schedules[trial].observe(stop - 1, observed[plateau.monitor])
        self._drop_ended()

    def _rates(self, trial: int, start: int, stop: int) -> list[float]:
        spec, schedule = self.specs[trial], self.schedules[trial]
        if not spec.scheduler.user_code:
            return schedule.rates(start, stop)
        with borrowed_generators() as were_used:
            rates = schedule.rates(start, stop)
            if were_used():  # seeding each step is slow, so only a random schedule pays for it
                for step in range(start, stop):
                    reseed(spec.seed, Occasion.RATE, step)
                    rates[step - start] = schedule(step)
        return rates

    def _table_of(self, key: str, varied: list[dict[str, np.ndarray]], steps: int) -> np.ndarray:
        """[steps, trials]. In a trial that does not vary the option, it stays as it is set."""
        columns = [
            own[key] if key in own else np.full(steps, self.specs[trial].optimizer.options[key])
            for trial, own in zip(self.live, varied, strict=True)
        ]
        return np.stack(columns, 1)

    def _draw(self, start: int, stop: int) -> np.ndarray:
        seeds = [self.specs[trial].seed for trial in self.live]
        if self.plan.shared_batch:
            seeds = seeds[:1]
        drawn = {seed: self.objective.draw(seed, start, stop) for seed in set(seeds)}
        return np.stack([drawn[seed] for seed in seeds], 1)

    def _log(
        self, trial: int, start: int, rates: list[float], measures: np.ndarray, score: dict[str, float]
    ) -> int | None:
        """Write the segment's rows. If the trial diverged in it, returns the count of steps until then."""
        is_finite = np.isfinite(measures[:, 0])
        has_diverged = not (is_finite.all() and all(map(math.isfinite, score.values())))
        stop = self.step
        if not is_finite.all():
            stop, score = start + int(is_finite.argmin()) + 1, {}
        every = self.timing.log_every
        steps = list(range(math.ceil(start / every) * every, stop, every))
        if (has_diverged or self.timing.splits_evaluated_after(stop)) and stop - 1 not in steps[-1:]:
            steps.append(stop - 1)
        rows = self.progress.rows
        rows[trial] = rows.get(trial, "") + format_rows(steps, start, rates, measures, score)
        return stop if has_diverged else None

    def _end(
        self, trial: int, status: Status, steps: int, score: dict[str, Any], weights: Weights | None
    ) -> None:
        summary = Summary(
            status,
            steps,
            metrics=score,
            seconds=self.seconds[trial],
            device=str(self.placement.device),
            compiled=self.runner.is_compiled,
            versions=_VERSIONS,
        )
        outcome = self.progress.outcomes[trial] = Outcome(summary)
        if weights:
            copies = {name: each.to("cpu", copy=True) for name, each in weights.items()}
            outcome.weights = to_bytes(self.objective.state_dict(copies))

    def _drop_ended(self) -> None:
        going_on = [trial for trial in self.live if trial not in self.progress.outcomes]
        if not going_on:
            self.live = []
        elif len(going_on) < len(self.live):
            self._go_on_from(self.snapshot().keep(going_on))
