"""How much a study will train in all its rounds, and how long that will take."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping

from optrun._launch.driver import Run
from optrun._study.fresh_seeds import counts_for

Part = int | None  # a candidate, or all of a sweep


class Forecast:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.trials, self.steps = Counter[Part](), Counter[Part]()
        self._timings: dict[Part, list[float]] = defaultdict(list)
        self.update()

    def update(self) -> None:
        """Count the trials and steps anew. Only `compare.sensitivity` may need fewer than was foreseen."""
        self.trials.clear()
        self.steps.clear()
        plan, specs = self.run.folder.plan, self.run.specs
        for spec in specs:
            self._add(spec.planned.candidate, 1, spec.steps_to_take)
        for search in plan.searches:
            for template in (specs[number] for number in search.templates):
                self._add(template.planned.candidate, search.budget - search.tried, template.steps_to_take)
        if not (comparison := plan.comparison):
            return
        first_specs = {spec.planned.candidate: spec for spec in reversed(specs)}
        for part, candidate in enumerate(comparison.candidates):
            if candidate.first_fresh is not None:
                continue
            steps = candidate.carry.steps if candidate.carry else first_specs[part].steps_to_take
            if candidate.carry and part not in first_specs:
                self._add(part, candidate.carry.rate_trials * candidate.tunings, steps)
            for trials, divisor in counts_for(candidate, comparison):
                self._add(part, trials, steps // divisor)

    def _add(self, part: Part, trials: int, steps_each: int) -> None:
        self.trials[part] += trials
        self.steps[part] += trials * steps_each

    def record(self, trial: int, seconds_a_step: float) -> None:
        self._timings[self.run.specs[trial].planned.candidate].append(seconds_a_step)

    def seconds_left(self, done: Mapping[int, int], may_guess: bool) -> float | None:
        """Return the time for the steps that are not `done` by trial, or None until each part was timed."""
        left = self.steps.copy()
        for trial, steps in done.items():
            left[self.run.specs[trial].planned.candidate] -= steps
        paces = {part: statistics.median(timings) for part, timings in self._timings.items()}
        paces |= self._carried_paces(paces)
        if not paces or not (may_guess or all(part in paces for part in +left)):
            return None
        usual = statistics.fmean(paces.values())
        return sum(steps * paces.get(part, usual) for part, steps in (+left).items())

    def _carried_paces(self, timed: Mapping[Part, float]) -> dict[Part, float]:
        """Guess the paces of larger candidates that have not begun, from their work over a smaller one's."""
        if not (comparison := self.run.folder.plan.comparison):
            return {}
        candidates, guessed = comparison.candidates, dict[Part, float]()
        sizes = {spec.planned.candidate: spec.problem.size for spec in self.run.specs}
        for part, candidate in enumerate(candidates):
            smaller = part
            while smaller not in timed and (carry := candidates[smaller].carry):
                smaller = carry.source
            if candidate.carry and smaller in timed and smaller != part:
                work = sizes[smaller].step_products
                guessed[part] = timed[smaller] * (candidate.carry.work / work if work else 1)
        return guessed
