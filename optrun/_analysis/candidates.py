"""A comparison's candidates, each with its trials and the scores of its fresh seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from optrun._analysis.keys import STEPS, grouped, only
from optrun._analysis.pooling import Setting, joined, settings_of
from optrun._analysis.speedup import Budgets, Speedup
from optrun._analysis.statistics import Estimate, estimate
from optrun._analysis.table import by_candidate, fresh_seeds_in, in_phase
from optrun._schema.metrics import METRICS
from optrun._store.plan import Phase, PlannedCandidate, PlannedComparison, PlannedSearch, Scoring
from optrun._store.summary import Status
from optrun._store.trial import Trial


class Verdict(StrEnum):
    BEST = "best"
    WORSE = "worse"
    INCONCLUSIVE = "inconclusive"


class Neighbour(NamedTuple):
    """A candidate's setting with one number changed."""

    key: str
    value: Any
    difference: Estimate  # of its score from the setting's


@dataclass(eq=False)
class Candidate:
    index: int  # its place in the plan
    keys: dict[str, Any]
    planned: PlannedCandidate
    names: dict[str, str]  # of its presets, by group
    tried: list[Setting]  # in all its tunings
    choices: list[Setting]  # the fresh seeds of each tuning
    diverged_score: float
    scores: list[float] | None = None  # tuning after tuning. None until every seed has a result
    budgets: Budgets | None = None  # likewise, and None without shorter runs
    neighbours: list[Neighbour] = field(default_factory=list)
    # The rest come from its group's verdict.
    score: Estimate | None = None
    verdict: Verdict = Verdict.INCONCLUSIVE
    difference: Estimate | None = None  # from the leader
    ahead_of: set[int] = field(default_factory=set)  # indices. Known for those that are not worse
    baseline_difference: Estimate | None = None
    speedup: Speedup | None = None
    time_speedup: float | None = None
    without_progress: "Candidate | None" = None  # itself or the baseline, if that is why it has no speed-up

    @property
    def is_baseline(self) -> bool:
        return self.planned.is_baseline

    @property
    def searches(self) -> list[PlannedSearch]:
        """The search of each of its tunings, in order."""
        trials = [trial for setting in self.tried for trial in setting.trials]
        places = {trial.planned.search for trial in trials if trial.planned.search is not None}
        return [trials[0].folder.plan.searches[place] for place in sorted(places)]

    @property
    def setting(self) -> Setting | None:
        """The one to use: the choice with the best expected validation score."""
        return self.choices[self.planned.best_tuning] if self.choices else None

    @property
    def final(self) -> Setting | None:
        """The fresh seeds of all its tunings, under its own keys."""
        return joined(self.choices, self.keys) if self.choices else None

    @property
    def tuned_values(self) -> dict[str, Any]:
        return only(self.setting.planned.swept, self.planned.ranges) if self.setting else {}

    @property
    def has_trained(self) -> bool:
        """Whether a seed beat the score of a diverged one. Otherwise there is nothing to recommend."""
        return any(score != self.diverged_score for score in self.scores or ())

    @property
    def is_a_win(self) -> bool:
        return self.has_trained and self.verdict is not Verdict.WORSE

    @property
    def step_seconds(self) -> float | None:
        return self.final.step_seconds if self.final and self.final.count(Status.COMPLETED) else None

    @property
    def gradient_seconds(self) -> float | None:
        """The time of a step, for each of its gradients."""
        return self.step_seconds and self.step_seconds / self.planned.gradients_per_step

    @property
    def diverged_in_finals(self) -> int:
        return self.final.count(Status.DIVERGED) if self.final else 0


def candidates_of(
    comparison: PlannedComparison, trials: Sequence[Trial], rank_by: str | None = None
) -> list[Candidate]:
    """Return them in the order of the plan. With `rank_by`, their choices stay, and are scored anew."""
    by_index = {same[0].planned.candidate: same for same in by_candidate(trials)}
    candidates = []
    for index, planned in enumerate(comparison.candidates):
        its_trials = by_index.get(index, [])  # none, while it waits for the choices of a smaller one
        scoring, fresh = planned.scoring[rank_by or planned.rank_by], fresh_seeds_in(its_trials)
        finals, tried = in_phase(fresh, Phase.FINAL), settings_of(in_phase(its_trials, Phase.TUNE))
        choices = [settings_of(same)[0] for same in grouped(finals, lambda trial: trial.planned.tuning)]
        names = its_trials[0].planned.names if its_trials else {}
        candidate = Candidate(index, planned.keys, planned, names, tried, choices, scoring.diverged_score)
        candidate.scores = _scores_of(finals, scoring)
        if candidate.scores and planned.can_be_shortened:
            shorter = in_phase(fresh, Phase.BUDGET)
            candidate.budgets = _budgets_of(shorter, candidate.scores, scoring, planned.gradients_per_step)
        candidate.neighbours = _neighbours_of(candidate, in_phase(fresh, Phase.SENSITIVITY), finals, scoring)
        candidates.append(candidate)
    return candidates


def _scores_of(trials: Sequence[Trial], scoring: Scoring) -> list[float] | None:
    """Return their scores in the order of the plan, which has the seeds of all candidates in one order."""
    if not trials or not all(trial.status.has_result for trial in trials):
        return None
    scores = np.array([trial.summary.metrics.get(scoring.metric, scoring.diverged_score) for trial in trials])
    if np.isnan(scores).any():
        return None
    # No seed scores worse than a diverged one. A loss of 1e16 would give an interval that holds every rival.
    sign = METRICS[scoring.metric].sign
    return (sign * np.fmax(sign * scores, sign * scoring.diverged_score)).tolist()


def _budgets_of(
    shorter: Sequence[Trial], full_scores: list[float], scoring: Scoring, gradients_per_step: int
) -> Budgets | None:
    by_steps = grouped(shorter, lambda trial: trial.planned.swept[STEPS])
    all_scores = [_scores_of(same, scoring) for same in by_steps]
    if not (shorter and all(all_scores) and (full := shorter[0].planned.shortened_from)):
        return None
    if any(len(same) != len(full_scores) for same in by_steps):  # its tunings chose different lengths
        return None
    steps = [same[0].planned.swept[STEPS] for same in by_steps]
    return Budgets([*steps, full], np.array([*all_scores, full_scores]), gradients_per_step)


def _neighbours_of(
    candidate: Candidate, trials: Sequence[Trial], finals: Sequence[Trial], scoring: Scoring
) -> list[Neighbour]:
    neighbours = []
    for seeds in grouped(trials, lambda trial: repr(trial.planned.swept)):
        changed, tuning = seeds[0].planned.swept, seeds[0].planned.tuning
        own = _scores_of([trial for trial in finals if trial.planned.tuning == tuning], scoring)
        if own and (scores := _scores_of(seeds, scoring)):
            [key] = (key for key, value in candidate.tuned_values.items() if changed[key] != value)
            differences = np.array(scores) - own
            # Differences that are all equal give no interval.
            difference = estimate(differences if np.ptp(differences) else differences[:1])
            neighbours.append(Neighbour(key, changed[key], difference))
    return neighbours
