"""The verdict of a comparison: each candidate's place, and its speed-up over the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optrun._analysis.candidates import Candidate, Verdict, candidates_of
from optrun._analysis.earlier_judge import EarlierJudge
from optrun._analysis.judge import Judge
from optrun._analysis.keys import grouped, only, text_of
from optrun._analysis.pooling import Setting, are_timed_alike
from optrun._analysis.speedup import Speedup, without_progress
from optrun._schema.metrics import METRICS, Metric
from optrun._store.plan import PlannedComparison
from optrun._store.summary import Status
from optrun._store.trial import Trial


@dataclass
class Group:
    """Candidates that get one verdict, best first."""

    keys: dict[str, Any]  # its workload, and its values of compare.by
    ranking: Metric
    metric: Metric  # the counterpart of `ranking` that scores the fresh seeds
    seeds: int  # of each candidate, in all
    candidates: list[Candidate]
    has_earlier_statistics: bool = False

    @property
    def baseline(self) -> Candidate | None:
        return next((candidate for candidate in self.candidates if candidate.is_baseline), None)

    @property
    def tunings(self) -> int:
        return max(candidate.planned.tunings for candidate in self.candidates)

    @property
    def is_tuned(self) -> bool:
        return any(candidate.planned.ranges for candidate in self.candidates)

    @property
    def kind_of_judge(self) -> type[Judge]:
        return EarlierJudge if self.has_earlier_statistics else Judge


def candidates_in(groups: Sequence[Group]) -> list[Candidate]:
    return [candidate for group in groups for candidate in group.candidates]


def in_planned_order(groups: Sequence[Group]) -> list[Candidate]:
    return sorted(candidates_in(groups), key=lambda candidate: candidate.index)


def groups_of(comparison: PlannedComparison, trials: Sequence[Trial], rank_by: str | None) -> list[Group]:
    """Judge a comparison. With `rank_by`, the settings stay as they were chosen, and are scored anew."""
    candidates, groups = candidates_of(comparison, trials, rank_by), []
    for rivals in grouped(candidates, lambda candidate: text_of(candidate.keys, comparison.group_keys)):
        first = rivals[0].planned
        ranking, keys = METRICS[rank_by or first.rank_by], only(first.keys, comparison.group_keys)
        metric = METRICS[first.scoring[ranking.name].metric]
        groups.append(
            Group(keys, ranking, metric, comparison.seeds, rivals, comparison.has_earlier_statistics)
        )
        judge_group(groups[-1])
    return groups


def judge_group(group: Group) -> None:
    """Sort its candidates, and give each its part of the verdict."""
    sign = group.metric.sign
    group.candidates.sort(key=lambda rival: -sign * np.mean(rival.scores) if rival.scores else np.inf)
    if not (scored := [candidate for candidate in group.candidates if candidate.scores]):
        return
    scores = np.array([candidate.scores for candidate in scored])
    if group.tunings == 1 and _seeds_change_nothing([rival.final for rival in scored if rival.final]):
        scores = scores[:, :1]
    judge = group.kind_of_judge(scores, group.tunings, sign, [not rival.has_trained for rival in scored])
    leader = scored[0]
    for row, candidate in enumerate(scored):
        candidate.score = judge.score(row)
        candidate.difference = judge.difference(row, 0) if row else None
        if candidate.index in leader.ahead_of:
            candidate.verdict = Verdict.WORSE
        else:
            behind = range(row + 1, len(scored))
            candidate.ahead_of = {scored[other].index for other in behind if judge.is_ahead(row, other)}
    # Nothing is best while a rival has no result.
    if leader.has_trained and len(leader.ahead_of) == len(group.candidates) - 1:
        leader.verdict = Verdict.BEST
    if group.baseline and group.baseline.scores:
        _measure_against(group.baseline, scored, judge)


def _seeds_change_nothing(finals: Sequence[Setting]) -> bool:
    """Look at every metric, since accuracies alone may be equal by chance."""
    return any(final.count(Status.COMPLETED) for final in finals) and all(
        trial.summary.metrics == final.trials[0].summary.metrics for final in finals for trial in final.trials
    )


def _measure_against(baseline: Candidate, scored: list[Candidate], judge: Judge) -> None:
    baseline.speedup, baseline.time_speedup, baselines_row = Speedup(), 1.0, scored.index(baseline)
    for row, rival in enumerate(scored):
        if rival is baseline:
            continue
        rival.baseline_difference = judge.from_baseline(row, baselines_row)
        if not (rival.budgets and baseline.budgets):
            continue
        if stalled := without_progress(rival.budgets, baseline.budgets, judge.sign):
            rival.without_progress = rival if stalled is rival.budgets else baseline
            continue
        rival.speedup = judge.speedup(row, baselines_row, rival.budgets, baseline.budgets)
        finals = filter(None, (rival.final, baseline.final))
        if rival.gradient_seconds and baseline.gradient_seconds and are_timed_alike(finals):
            pace = baseline.gradient_seconds / rival.gradient_seconds
            rival.time_speedup = rival.speedup.estimate.mean * pace
