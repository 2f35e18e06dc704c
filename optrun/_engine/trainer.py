"""Walks a stack through its segments: stretches of steps with nothing to evaluate or save between them.

The configuration alone fixes where segments end. Anything that could change rounding, such as dropping
a diverged trial, happens only there, so it does not matter where training is paused.
"""

import math
import pickle
import platform
from functools import cache, partial

import numpy as np
import torch

from optrun._base.randomness import Occasion, borrowed_generators
from optrun._base.version import VERSION
from optrun._data.dataset import Dataset
from optrun._engine import devices
from optrun._engine.eager import Eager
from optrun._engine.flat import Flat, Layout
from optrun._engine.graphed import Graphed
from optrun._engine.probing import Prober
from optrun._engine.protocol import Job, Outcome, Progress, Takeover
from optrun._engine.runner import Runner, RunnerState, Setup, has_survivors, longest_segment
from optrun._engine.snapshot import Snapshot, stacked, survives_a_pause, to_bytes
from optrun._models.protocol import Weights
from optrun._native import build
from optrun._problems.base import Placement
from optrun._schema.metrics import TRAIN_LOSS
from optrun._schema.presets import import_target
from optrun._spec.spec import TrialSpec
from optrun._store import migrate
from optrun._store.log import format_rows
from optrun._store.summary import Status, Summary

# A segment's forward passes have at most so many multiply-adds, so that it takes under a second.
_SEGMENT_PRODUCTS = 2**32
_GPU_SEGMENT_PRODUCTS = 2**39
CANNOT_BE_PICKLED = "Some trials cannot be pickled, so they have no checkpoints and keep no state: {}"
_VERSIONS = {
    "optrun": VERSION,
    "torch": str(torch.__version__),
    "numpy": np.__version__,
    "python": platform.python_version(),
}


def make_runner(name: str | None, setup: Setup, state: RunnerState | None = None) -> Runner:
    """Make the runner that a plan names. `_launch/runner_choice.py` chooses among them."""
    if name == "foreign":
        from optrun._engine.foreign import Foreign  # it loads the library, which no other runner needs

        return Foreign(setup, state)
    return {"eager": Eager, "flat": Flat, "graphed": Graphed}[str(name)](setup, state)


def lone_runner(
    name: str | None, spec: TrialSpec, data: Dataset, state: RunnerState | None = None, native: bool = False
) -> Runner:
    """Make a runner for one trial, which shares nothing with those that train."""
    placement = _placement(spec, 1, native, notes=set())
    return make_runner(name, Setup([spec], spec.problem.objective(data, placement), placement), state)


def _placement(spec: TrialSpec, trials: int, native: bool, notes: set[str]) -> Placement:
    placement = Placement(devices.resolve(spec.device), getattr(torch, spec.train.precision), trials)
    if not native or placement.device.type != "cpu":
        return placement
    try:
        build.load()
    except build.Unavailable as error:
        notes.add(f"The native kernels cannot be used, so torch computes the gradients: {error}")
        return placement
    return placement._replace(is_native=True)


class Trainer:
    def __init__(self, job: Job, data: Dataset) -> None:
        first = job.specs[0]
        self.plan, self.timing, self.progress = job.stack, first.timing, Progress()
        self.specs = dict(zip(self.plan.trials, job.specs, strict=True))
        self.schedules = {trial: spec.schedule() for trial, spec in self.specs.items()}
        self.placement = _placement(first, len(self.specs), self.plan.native, self.progress.notes)
        device, size = self.placement.device, first.problem.size
        self.clock = devices.clock_for(device)
        self.runner_name = self.plan.cuda_runner if device.type == "cuda" else self.plan.runner
        self.objective = first.problem.objective(data, self.placement)
        self.prober = Prober(first, data, self.placement, self.progress.notes) if first.is_probed else None
        step_products = max(1, size.step_products * len(self.specs))
        products = _SEGMENT_PRODUCTS if device.type == "cpu" else _GPU_SEGMENT_PRODUCTS
        self.segment = min(longest_segment(size), max(1, products // step_products))
        is_pickled = not first.optimizer.rule or self.objective.real is not None
        self.kept_steps = {trial: spec.kept_steps for trial, spec in self.specs.items()}
        self.survives_a_pause, saved = True, Snapshot(live=self.plan.trials)
        if is_pickled and not job.checkpoint:
            self.survives_a_pause = survives_a_pause(partial(lone_runner, self.runner_name, first, data))
        if job.checkpoint:
            saved = self._load(first, data, is_pickled, job.checkpoint)
        elif job.takeover:
            saved = self._beginning(first, data, job.takeover)
        self._go_on_from(saved.keep(self.plan.trials))  # it may be that of a stack which was divided

    def _load(self, spec: TrialSpec, data: Dataset, is_pickled: bool, content: bytes) -> Snapshot:
        for path in spec.user_code:  # or unpickling would import it, where nothing records what it reads
            import_target(path)
        return Snapshot.load(content, self.placement.device, is_pickled, partial(self._upgrade, spec, data))

    def _beginning(self, spec: TrialSpec, data: Dataset, takeover: Takeover) -> Snapshot:
        # A parent may have trained the user's module alone, where this stack does not.
        may_be_pickled = not spec.optimizer.rule or bool(spec.problem.user_code)
        load = cache(partial(self._load, spec, data, may_be_pickled))
        states = [state for content in takeover.states.values() if (state := load(content).state)]
        step, trials = takeover.step, list(takeover.states)
        return Snapshot(trials, step, plateaus=takeover.plateaus, state=stacked(states), first_step=step)

    def _upgrade(self, spec: TrialSpec, data: Dataset, stored: migrate.Fields) -> migrate.Fields:
        layout = Layout(spec.problem.size.tensors)
        return migrate.snapshot(stored, layout, lambda: vars(lone_runner("foreign", spec, data).state()))

    def _go_on_from(self, saved: Snapshot) -> None:
        self.step, self.first_step, self.live = saved.step, saved.first_step, saved.live
        self.seconds = {trial: saved.seconds.get(trial, 0.0) for trial in self.live}
        for trial in self.live:
            if (plateau := self.schedules[trial].plateau) and trial in saved.plateaus:
                plateau.restore(saved.plateaus[trial])
        specs = [self.specs[trial] for trial in self.live]
        setup = Setup(specs, self.objective, self.placement, self.plan.shared_batch)
        self.runner = make_runner(self.runner_name, setup, saved.state)

    def snapshot(self) -> Snapshot:
        if self.objective.real:
            self.objective.real.check_copyable()
        if not self.survives_a_pause:
            raise pickle.PicklingError(
                "a copy of your module or optimizer trains otherwise than the original"
            )
        plateaus = {trial: schedule.plateau for trial, schedule in self.schedules.items()}
        return Snapshot(
            live=self.live,
            step=self.step,
            seconds=self.seconds,
            plateaus={trial: plateau.state() for trial, plateau in plateaus.items() if plateau},
            state=self.runner.state(),
            first_step=self.first_step,
        )

    def _segment_end(self) -> int:
        if self.step == 0:
            return 1  # this step allocates the state, which a CUDA graph needs
        timing = self.timing
        periods = (self.segment, timing.eval_every, timing.checkpoint_every or timing.steps)
        ends = [(self.step // period + 1) * period for period in periods]
        ends += [step for steps in self.kept_steps.values() for step in steps if step > self.step]
        return min(timing.steps, *ends)

    def run_segment(self) -> None:
        began, start, stop = self.clock(), self.step, self._segment_end()
        setup = self.runner.setup
        rates = [self._rates(trial, start, stop) for trial in self.live]
        varied = [
            self.specs[trial].optimizer.varied(self.schedules[trial], start, trial_rates)
            for trial, trial_rates in zip(self.live, rates, strict=True)
        ]
        tables = {key: self._table_of(key, varied, stop - start) for key in setup.varied_keys}
        segment = (start, setup.draw(start, stop), np.array(rates).T, tables)
        if self.prober:
            measures = self.prober.train(self.runner, *segment)
            began += self.prober.seconds  # a trial's time is that of its training
        else:
            measures = self.runner.train(*segment)
        if own_rates := self.runner.own_rates:
            rates = [[own_rates.pop(step, lr) for step, lr in enumerate(rates[0], start)]]
        splits = self.timing.splits_evaluated_after(stop) if has_survivors(measures) else ()
        setup.reseed(Occasion.EVALUATION, stop)
        weights = self.runner.evaluated_weights(stop) if splits else {}
        scores = self.objective.evaluate(weights, [split for split in splits if split != "test"])
        share_of_seconds = (self.clock() - began) / len(self.live)
        if "test" in splits:  # it is not timed, since a comparison scores far more of it than a run does
            scores |= self.objective.evaluate(weights, ["test"])
        self.step = stop
        for position, trial in enumerate(self.live):
            self.seconds[trial] += share_of_seconds
            score = {name: values[position] for name, values in scores.items()}
            columns = np.column_stack([measures[:, :, position], *varied[position].values()])
            diverged_at = self._log(trial, start, rates[position], columns, score)
            if self.prober:
                self.progress.probe_rows[trial] += self.prober.rows(position, diverged_at or stop)
            if stop in self.kept_steps[trial] and not diverged_at:
                self._keep_state(trial)
            if diverged_at:
                self._end(trial, Status.DIVERGED, diverged_at, {}, {})
            elif stop == self.timing.steps:
                final_weights = {name: w[position].to("cpu", copy=True) for name, w in weights.items()}
                self._end(trial, Status.COMPLETED, stop, score, final_weights)
            elif splits and (plateau := self.schedules[trial].plateau):
                observed = score | {TRAIN_LOSS.name: measures[-1, 0, position]}
                self.schedules[trial].observe(stop - 1, observed[plateau.monitor])
        self._drop_ended()

    def _keep_state(self, trial: int) -> None:
        try:
            self.progress.kept[trial, self.step] = self.snapshot().to_keep(trial).save()
        except pickle.PicklingError as error:
            self.progress.notes.add(CANNOT_BE_PICKLED.format(error))

    def _rates(self, trial: int, start: int, stop: int) -> list[float]:
        spec, schedule = self.specs[trial], self.schedules[trial]
        if not spec.scheduler.user_code:
            return schedule.rates(start, stop)
        with borrowed_generators() as were_used:
            rates = schedule.rates(start, stop)
            if were_used():  # seeding each step is slow, so only a random schedule pays for it
                rates = spec.rates_at(schedule, range(start, stop))
        return rates

    def _table_of(self, key: str, varied: list[dict[str, np.ndarray]], steps: int) -> np.ndarray:
        """Return an option's values as [steps, trials]. It is constant in a trial that does not vary it."""
        columns = [
            own[key] if key in own else np.full(steps, self.specs[trial].optimizer.options[key])
            for trial, own in zip(self.live, varied, strict=True)
        ]
        return np.stack(columns, 1)

    def _log(
        self, trial: int, start: int, rates: list[float], measures: np.ndarray, score: dict[str, float]
    ) -> int | None:
        """Write the segment's rows. If the trial diverged in it, return the count of steps until then."""
        is_finite = np.isfinite(measures[:, 0])
        has_diverged = not (is_finite.all() and all(map(math.isfinite, score.values())))
        stop = self.step
        if not is_finite.all():
            stop, score = start + int(is_finite.argmin()) + 1, {}
        every = self.timing.log_every
        steps = list(range(math.ceil(start / every) * every, stop, every))
        needs_a_row = (
            has_diverged or stop in self.kept_steps[trial] or self.timing.splits_evaluated_after(stop)
        )
        if needs_a_row and stop - 1 not in steps[-1:]:
            steps.append(stop - 1)
        self.progress.rows[trial] += format_rows(steps, start, rates, measures, score)
        return stop if has_diverged else None

    def _end(self, trial: int, status: Status, steps: int, score: dict[str, float], weights: Weights) -> None:
        summary = Summary(
            status,
            steps,
            metrics=score,
            # The steps that another trial took for it count at its own pace.
            seconds=self.seconds[trial] * self.step / (self.step - self.first_step),
            device=str(self.placement.device),
            compiled=self.objective.is_native,
            versions=_VERSIONS,
        )
        model = to_bytes(self.objective.state_dict(weights)) if weights else None
        self.progress.outcomes[trial] = Outcome(summary, model)

    def _drop_ended(self) -> None:
        going_on = [trial for trial in self.live if trial not in self.progress.outcomes]
        if not going_on:
            self.live = []
        elif len(going_on) < len(self.live):
            self._go_on_from(self.snapshot().keep(going_on))
