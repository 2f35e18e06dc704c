"""Trains a segment in pieces, and probes between them.

The segment keeps its ends and its steps their arithmetic, so probing never changes training.
"""

import math
from functools import cache, cached_property, partial
from itertools import pairwise

import numpy as np

from optrun._base.errors import first_line
from optrun._base.randomness import Occasion
from optrun._base.text import to_csv
from optrun._data.dataset import Dataset
from optrun._engine import devices, probes
from optrun._engine.probes import Moment, Readings
from optrun._engine.rehearsal.problem import rehearse_problem
from optrun._engine.runner import Runner, StepDetails, Varied, has_survivors
from optrun._models.protocol import Weights, working_dtype
from optrun._problems.base import Placement, Sample
from optrun._schema.metrics import PROBES
from optrun._spec.spec import TrialSpec

_MOST_STACKED_PARAMETERS = 2**19  # beyond this, one example's gradient is mostly arithmetic


class Prober:
    def __init__(self, spec: TrialSpec, data: Dataset, placement: Placement, notes: set[str]) -> None:
        self.spec, self.notes, self.clock = spec, notes, devices.clock_for(placement.device)
        self.data, self.placement = data, placement._replace(dtype=working_dtype(placement.dtype))
        self.probes = [name for name in PROBES if name in spec.train.probes]
        # Each trial's readings after each probed step of the last segment, and the time that they took.
        self.found: dict[int, dict[tuple[str, str], list[float]]] = {}
        self.seconds = 0.0

    def train(
        self, runner: Runner, start: int, drawn: np.ndarray, rates: np.ndarray, varied: Varied
    ) -> np.ndarray:
        """Do what `Runner.train` does, and probe after the steps that are due."""
        self.found, self.seconds = {}, 0.0
        stop = start + len(rates)
        probed = set(self.spec.timing.probed_within(start, stop))
        # A probed step is a piece of its own.
        cuts = sorted({start, stop, *probed, *(count - 1 for count in probed)})
        pieces = []
        for first, last in pairwise(cuts):
            rows = slice(first - start, last - start)
            arguments = (first, drawn[rows], rates[rows], {key: table[rows] for key, table in varied.items()})
            if last in probed:
                before = _working_copies(runner.weights())
                with runner.inspecting() as details:
                    pieces.append(runner.train(*arguments))
                self._probe(runner, last, before, details)
            else:
                pieces.append(runner.train(*arguments))
            if not has_survivors(pieces[-1]):
                pieces.append(np.full((stop - last, *pieces[-1].shape[1:]), np.nan))
                break
        return np.concatenate(pieces)

    def _probe(self, runner: Runner, count: int, before: Weights, details: StepDetails) -> None:
        began = self.clock()
        moment = Moment(
            before=before,
            weights=_working_copies(runner.weights()),
            grads=_working_copies(details.grads),
            trainable=runner.setup.objective.trainable,
            activations=self.spec.problem.size.activations,
            sample=cache(lambda: self._sample_for(runner)),
            reseed=partial(runner.setup.reseed, Occasion.PROBE, count),
        )
        readings: Readings = {}
        for name in self.probes:
            try:
                readings |= getattr(probes, f"measure_{name}")(moment)
            except Exception as error:
                cause = first_line(error)
                self.notes.add(f"The probe {name} fails, and training goes on without it. {cause}")
        readings |= self._logged(details, len(runner.setup.specs))
        self.found[count] = {key: values.tolist() for key, values in readings.items()}
        self.seconds += self.clock() - began

    @cached_property
    def _sample(self) -> Sample:
        """The sample. It is stackable where that is safe, since the noise probe is then much quicker."""
        spec, examples = self.spec, self.spec.train.probe_examples
        sample = spec.problem.sample(self.data, self.placement, examples)
        would_gain = "noise" in self.probes and spec.problem.size.parameters <= _MOST_STACKED_PARAMETERS
        if would_gain and not sample.is_stackable and rehearse_problem([spec], self.data).is_stackable:
            return spec.problem.sample(self.data, self.placement._replace(trials=2), examples)
        return sample

    def _sample_for(self, runner: Runner) -> Sample:
        self._sample.follow(runner.setup.objective)
        return self._sample

    def _logged(self, details: StepDetails, trials: int) -> Readings:
        logged, misshapen = details.logged_by_trial(trials)
        for name in misshapen:
            self.notes.add(
                f"p.log({name!r}, x) is not recorded: x must be one number for each trial, such as p.mean(x)."
            )
        taken = {name for probe in self.probes for name in PROBES[probe]}
        return {
            (f"rule.{name}" if name in taken else name, tensor): x for (name, tensor), x in logged.items()
        }

    def rows(self, position: int, steps: int) -> str:
        """Return the last segment's lines of probes.csv, for a trial that has taken so many steps in all."""
        return to_csv(
            [count - 1, name, tensor, None if math.isnan(values[position]) else values[position]]
            for count, readings in self.found.items()
            if count <= steps
            for (name, tensor), values in readings.items()
        )


def _working_copies(tensors: Weights) -> Weights:
    return {
        name: x.to(working_dtype(x.dtype) if x.is_floating_point() else x.dtype, copy=True)
        for name, x in tensors.items()
    }
