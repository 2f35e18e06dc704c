"""The verdict of a comparison: each candidate's scores, its place, and its speed-up over the baseline."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from optrun._analysis.keys import STEPS, WORKLOAD, distinguishing, grouped, only, text_of, without
from optrun._analysis.pooling import Setting, are_timed_alike, settings_of
from optrun._analysis.speedup import Budgets, Speedup, geometric_mean, speedup_of, without_progress
from optrun._analysis.statistics import Estimate, Judgement, Verdict, against_the_first, judge
from optrun._analysis.table import by_candidate, fresh_seeds, in_phase
from optrun._base.text import show
from optrun._schema.metrics import METRICS, Metric
from optrun._store.plan import Phase, PlannedCandidate, PlannedComparison, Scoring
from optrun._store.summary import Status
from optrun._store.trial import Trial


@dataclass(eq=False)
class Candidate:
    index: int  # its place in the plan
    keys: dict[str, Any]
    planned: PlannedCandidate
    tuning: list[Setting]
    final: Setting | None  # the fresh seeds of the setting that was chosen
    diverged_score: float
    scores: list[float] | None  # None until every seed has a result
    budgets: Budgets | None  # likewise, and None without shorter runs
    judgement: Judgement | None = None
    baseline_difference: Estimate | None = None
    baseline_p: float | None = None
    speedup: Speedup | None = None
    time_speedup: float | None = None
    without_progress: "Candidate | None" = None  # itself or the baseline, if that is why it has no speed-up

    @property
    def is_baseline(self) -> bool:
        return self.planned.is_baseline

    @property
    def tuned_values(self) -> dict[str, Any]:
        return only(self.final.planned.swept, self.planned.ranges) if self.final else {}

    @property
    def has_trained(self) -> bool:
        """Whether a seed beat the score of a diverged one. Otherwise there is nothing to recommend."""
        return any(score != self.diverged_score for score in self.scores or ())

    @property
    def score(self) -> Estimate | None:
        return self.judgement.score if self.judgement else None

    @property
    def is_a_win(self) -> bool:
        return self.has_trained and self.verdict is not Verdict.WORSE

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict if self.judgement else Verdict.INCONCLUSIVE

    @property
    def step_seconds(self) -> float | None:
        return self.final.step_seconds if self.final and self.final.count(Status.COMPLETED) else None

    @property
    def diverged_in_finals(self) -> int:
        return self.final.count(Status.DIVERGED) if self.final else 0


@dataclass
class Group:
    """Candidates that get one verdict, best first."""

    keys: dict[str, Any]  # its workload, and its value of compare.by
    ranking: Metric
    metric: Metric  # the counterpart of `ranking` that scores the fresh seeds
    seeds: int
    candidates: list[Candidate]

    @property
    def baseline(self) -> Candidate | None:
        return next((candidate for candidate in self.candidates if candidate.is_baseline), None)


def candidates_in(groups: Sequence[Group]) -> list[Candidate]:
    return [candidate for group in groups for candidate in group.candidates]


def groups_of(comparison: PlannedComparison, trials: Sequence[Trial], rank_by: str | None) -> list[Group]:
    """Judge a comparison. With `rank_by`, the settings stay as they were chosen, and are scored anew."""
    numbered = enumerate(by_candidate(trials))
    candidates = [_candidate(comparison, index, its_trials, rank_by) for index, its_trials in numbered]
    groups = []
    for rivals in grouped(candidates, lambda candidate: text_of(candidate.keys, comparison.group_keys)):
        first = rivals[0].planned
        ranking = rank_by or first.rank_by
        metric = METRICS[first.scoring[ranking].metric]
        keys = only(first.keys, comparison.group_keys)
        groups.append(Group(keys, METRICS[ranking], metric, comparison.seeds, rivals))
        _judge(groups[-1])
    return groups


def _candidate(plan: PlannedComparison, index: int, trials: list[Trial], rank_by: str | None) -> Candidate:
    planned, seeds, fresh = plan.candidates[index], plan.seeds, fresh_seeds(trials)
    scoring = planned.scoring[rank_by or planned.rank_by]
    final = next(iter(settings_of(in_phase(fresh, Phase.FINAL))), None)
    scores = _scores(final, scoring, seeds) if final else None
    shorter, budgets = settings_of(in_phase(fresh, Phase.BUDGET)) if planned.can_be_shortened else [], None
    all_scores = [*(_scores(setting, scoring, seeds) for setting in shorter), scores]
    if shorter and all(all_scores) and (full := shorter[0].planned.shortened_from):
        steps = [setting.planned.swept[STEPS] for setting in shorter]
        budgets = Budgets([*steps, full], np.array(all_scores))
    tuning = settings_of(in_phase(trials, Phase.TUNE))
    return Candidate(index, planned.keys, planned, tuning, final, scoring.diverged_score, scores, budgets)


def _scores(setting: Setting, scoring: Scoring, seeds: int) -> list[float] | None:
    if sum(trial.status.has_result for trial in setting.trials) < seeds:
        return None
    scores = [trial.summary.metrics.get(scoring.metric, scoring.diverged_score) for trial in setting.trials]
    if np.isnan(scores).any():
        return None
    # No seed scores worse than a diverged one. A loss of 1e16 would give an interval that holds every rival.
    sign = METRICS[scoring.metric].sign
    return (sign * np.fmax(sign * np.array(scores), sign * scoring.diverged_score)).tolist()


def _judge(group: Group) -> None:
    sign, baseline = group.metric.sign, group.baseline
    if scored := [candidate for candidate in group.candidates if candidate.scores]:
        scores = np.array([candidate.scores for candidate in scored])
        if is_exact := _seeds_change_nothing([candidate.final for candidate in scored if candidate.final]):
            scores = scores[:, :1]
        judgements = judge(scores, sign, is_lost=np.array([not rival.has_trained for rival in scored]))
        for candidate, judgement in zip(scored, judgements, strict=True):
            # Nothing is best while a rival has no result.
            is_proven = len(scored) == len(group.candidates) and candidate.has_trained
            if judgement.verdict is Verdict.BEST and not is_proven:
                judgement = replace(judgement, verdict=Verdict.INCONCLUSIVE)
            candidate.judgement = judgement
        if baseline and baseline.scores:
            _measure_against(baseline, [rival for rival in scored if rival is not baseline], sign, is_exact)
    group.candidates.sort(key=lambda rival: -sign * np.mean(rival.scores) if rival.scores else np.inf)


def _seeds_change_nothing(finals: Sequence[Setting]) -> bool:
    """Look at every metric, since accuracies alone may be equal by chance."""
    if all(len(final.trials) == 1 for final in finals):
        return True
    return any(final.count(Status.COMPLETED) for final in finals) and all(
        trial.summary.metrics == final.trials[0].summary.metrics for final in finals for trial in final.trials
    )


def _measure_against(baseline: Candidate, rivals: list[Candidate], sign: int, is_exact: bool) -> None:
    baseline.speedup, baseline.time_speedup = Speedup(log=0.0, without_each_seed=np.empty(0)), 1.0
    scores = np.array([candidate.scores for candidate in (baseline, *rivals)])
    tests = against_the_first(scores[:, :1] if is_exact else scores)
    for rival, test in zip(rivals, tests, strict=True):
        rival.baseline_difference, rival.baseline_p = test
        if not (rival.budgets and baseline.budgets):
            continue
        if stalled := without_progress(rival.budgets, baseline.budgets, sign):
            rival.without_progress = rival if stalled is rival.budgets else baseline
            continue
        rival.speedup = speedup_of(rival.budgets, baseline.budgets, sign, is_exact)
        finals = filter(None, (rival.final, baseline.final))
        if rival.step_seconds and baseline.step_seconds and are_timed_alike(finals):
            rival.time_speedup = rival.speedup.estimate.mean * baseline.step_seconds / rival.step_seconds


@dataclass
class Standing:
    """One candidate on all the workloads. Only ranks and speed-ups are averaged: scores share no scale."""

    keys: dict[str, Any]
    among: dict[str, Any]  # its value of compare.by. Ranks count only among equal ones
    entries: dict[str, Candidate] = field(default_factory=dict)  # by workload
    ranks: list[float] = field(default_factory=list)
    mean_rank: float | None = None  # these two need a result on every workload
    speedup: Speedup | None = None

    @property
    def wins(self) -> int:
        return sum(entry.is_a_win for entry in self.entries.values())

    @property
    def is_baseline(self) -> bool:
        return all(entry.is_baseline for entry in self.entries.values())


def by_workload(groups: Sequence[Group]) -> dict[str, list[Group]]:
    """Return the groups of each workload. It is empty unless the comparison has a list of workloads."""
    workloads = grouped(groups, lambda group: group.keys.get(WORKLOAD))
    return {show(same[0].keys[WORKLOAD]): same for same in workloads if WORKLOAD in same[0].keys}


def standings_of(groups: Sequence[Group]) -> list[list[Standing]]:
    """Return the standings for each value of compare.by, best first."""
    workloads, standings = by_workload(groups), dict[str, Standing]()
    for workload, its_groups in workloads.items():
        entries = [(group, candidate) for group in its_groups for candidate in group.candidates]
        # A key that `only.WORKLOAD.` sets for all of them does not name a candidate.
        names = distinguishing([candidate.keys for _, candidate in entries])
        for name, (group, entry) in zip(names, entries, strict=True):
            keys = without(name, WORKLOAD)
            standing = standings.setdefault(repr(keys), Standing(keys, without(group.keys, WORKLOAD)))
            if standing.entries.setdefault(workload, entry) is entry and entry.scores:
                standing.ranks.append(_rank_of(entry.scores, group))
    for standing in standings.values():
        if len(standing.ranks) == len(workloads):
            standing.mean_rank = statistics.fmean(standing.ranks)
        speedups = [entry.speedup for entry in standing.entries.values() if entry.speedup]
        if len(speedups) == len(workloads):
            standing.speedup = geometric_mean(speedups)
    return [
        sorted(rivals, key=lambda standing: (standing.mean_rank or math.inf, -standing.wins))
        for rivals in grouped(standings.values(), lambda standing: repr(standing.among))
    ]


def _rank_of(scores: list[float], group: Group) -> float:
    """Return the rank in a group. Equal scores share the mean of their ranks."""
    means = [statistics.fmean(candidate.scores) for candidate in group.candidates if candidate.scores]
    return statistics.fmean(rank for rank, mean in enumerate(means, 1) if mean == statistics.fmean(scores))
