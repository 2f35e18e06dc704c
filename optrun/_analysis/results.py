"""The results of one folder, as the terminal, the files in it and a report all show them."""

from dataclasses import dataclass, replace
from functools import cached_property

from optrun._analysis.candidates import Candidate
from optrun._analysis.keys import WORKLOAD, without
from optrun._analysis.pooling import Setting, settings_of
from optrun._analysis.ranking import Ranking, rankings_of
from optrun._analysis.standings import by_workload
from optrun._analysis.transfer import Family, families_in
from optrun._analysis.verdict import Group, candidates_in, groups_of, in_planned_order
from optrun._schema.metrics import METRICS, Metric
from optrun._store.folder import RunFolder
from optrun._store.plan import title_of
from optrun._store.trial import Trial, trials_in


@dataclass
class Results:
    """A whole folder, or one workload of a comparison."""

    folder: RunFolder
    trials: list[Trial]
    ranking: Metric
    groups: list[Group]  # the verdicts. A run or a sweep has none

    @property
    def title(self) -> str:
        return title_of(trial.planned for trial in self.trials)

    @cached_property
    def settings(self) -> list[Setting]:
        return settings_of(self.trials)

    @cached_property
    def rankings(self) -> list[Ranking]:
        return rankings_of(self.settings, self.ranking)

    @cached_property
    def families(self) -> list[Family]:
        """The groups of settings that differ only in width and rate. A comparison has none."""
        return [] if self.groups else families_in(self.settings, self.ranking)

    @property
    def candidates(self) -> list[Candidate]:
        """In the order of the plan, so that a candidate has one colour in every figure."""
        return in_planned_order(self.groups)

    @property
    def shown_settings(self) -> list[Setting]:
        """What curves show: each candidate's fresh seeds once there are any, and else every setting."""
        return [rival.final for rival in self.candidates if rival.final] or self.settings

    @cached_property
    def workloads(self) -> dict[str, "Results"]:
        """The results on each workload, if a comparison has a list of them."""
        return {name: self._of_workload(groups) for name, groups in by_workload(self.groups).items()}

    def _of_workload(self, groups: list[Group]) -> "Results":
        indices = {candidate.index for candidate in candidates_in(groups)}
        trials = [trial for trial in self.trials if trial.planned.candidate in indices]
        return Results(self.folder, trials, groups[0].ranking, list(map(_without_workload, groups)))


def _without_workload(group: Group) -> Group:
    candidates = [replace(rival, keys=without(rival.keys, WORKLOAD)) for rival in group.candidates]
    return replace(group, keys=without(group.keys, WORKLOAD), candidates=candidates)


def results_of(folder: RunFolder, rank_by: str | None = None) -> Results:
    """Analyse a folder, ranked as it was planned or by another metric."""
    trials, comparison = trials_in(folder), folder.plan.comparison
    groups = groups_of(comparison, trials, rank_by) if comparison else []
    return Results(folder, trials, METRICS[rank_by or folder.plan.rank_by], groups)
