"""Plans the rounds that follow the first. One part of a study is planned while the others train.

The parts take turns in a fixed order, so that no trial's number or stack depends on timing.
"""

from collections import deque
from importlib import import_module

from optrun._analysis.keys import grouped
from optrun._launch.driver import Run
from optrun._spec.maker import SpecMaker
from optrun._spec.spec import TrialSpec
from optrun._store.plan import PlannedTrial
from optrun._store.trial import Trial
from optrun._study import fresh_seeds, rounds

_PARTS_OF_A_SWEEP = 2  # enough to keep the workers busy. More would make its stacks narrow


def _part_of(trial: PlannedTrial) -> int | None:
    """In a comparison, each candidate is a part."""
    if trial.candidate is None and trial.search is not None:
        return trial.search % _PARTS_OF_A_SWEEP
    return trial.candidate


class LaterRounds:
    def __init__(self, run: Run, maker: SpecMaker) -> None:
        self.run, self.maker, planned = run, maker, run.folder.plan.trials
        numbers = [number for number, trial in enumerate(planned) if _part_of(trial) is not None]
        parts = grouped(numbers, lambda number: _part_of(planned[number]))
        # The trials of each part. The one that has waited longest is next, also after a resume.
        self.turns = deque(sorted(parts, key=max))

    def plan_next(self) -> list[int]:
        """Add a round to the plan, if the part whose turn it is has finished. Return its trials."""
        folder = self.run.folder
        while self.turns and all(folder.summary(number).status.is_finished for number in self.turns[0]):
            numbers = self.turns.popleft()
            trials = [Trial(folder, number, folder.plan.trials[number].swept) for number in numbers]
            if specs := self._next_round(trials):
                added = list(range(len(folder.plan.trials), len(folder.plan.trials) + len(specs)))
                folder.plan.trials += [spec.planned for spec in specs]
                self.run.specs += specs
                folder.save_plan()
                # The round may also begin larger candidates, to which this one's choices are carried.
                own, *others = grouped(added, lambda number: _part_of(folder.plan.trials[number]))
                self.turns += [numbers + own, *others]
                return added
        if folder.plan.is_adaptive:
            import_module("sklearn.gaussian_process")  # it loads while the workers train
        return []

    def _next_round(self, trials: list[Trial]) -> list[TrialSpec]:
        plan, candidate, specs = self.run.folder.plan, trials[0].candidate, []
        is_shortened = bool(candidate and plan.comparison and plan.comparison.shortens(candidate))
        for searched in grouped(trials, lambda trial: trial.planned.search):
            place = searched[0].planned.search
            if place is not None and (search := plan.searches[place]).tried < search.budget:
                firsts = [self.run.specs[number] for number in search.templates]
                templates = [rounds.Template(spec, self.maker, is_shortened) for spec in firsts]
                specs += rounds.next_round(search, templates, searched)
        return fresh_seeds.after_tuning(self.run, trials, self.maker) if candidate and not specs else specs
