"""The verdict of a comparison, read from its folder."""

import statistics
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optrun._schema.metrics import METRICS, Metric
from optrun._spec.interval import Interval
from optrun._store.folder import RunFolder
from optrun._store.plan import Plan, PlannedCandidate, PlannedComparison
from optrun._store.table import Setting, describe, settings_of
from optrun._study import flags
from optrun._study.candidates import grouped
from optrun._study.shortening import DIVISORS, STEPS
from optrun._study.speedup import Budgets, Speedup, speedup_of, without_progress
from optrun._study.statistics import Estimate, Judgement, against, judge, rank

_EDGE = 0.05  # the share of a range, at each end, that counts as its edge
_SLIGHT_SHRINKING = 0.05  # of the weights, by weight decay over a whole run


@dataclass(eq=False)
class Candidate:
    index: int
    keys: dict[str, Any]
    ranges: dict[str, Interval]
    is_baseline: bool
    tuning: list[Setting]
    final: Setting | None
    scores: list[float] | None  # None until every seed has a result
    budgets: Budgets | None  # likewise, and None without a baseline
    judgement: Judgement | None = None
    baseline_difference: Estimate | None = None
    baseline_p: float | None = None
    speedup: Speedup | None = None
    time_speedup: float | None = None
    without_progress: "Candidate | None" = None  # itself or the baseline, if that is why it has no speed-up

    @property
    def settings(self) -> dict[str, Any]:
        return {key: self.final.swept[key] for key in self.ranges} if self.final else {}

    @property
    def has_trained(self) -> bool:
        """A candidate whose every seed diverged has a score too, but nothing to recommend."""
        return bool(self.scores and self.final and self.final.count("completed"))

    @property
    def verdict(self) -> str:
        return self.judgement.verdict if self.judgement else "inconclusive"

    @property
    def step_seconds(self) -> float | None:
        completed = [
            each for each in (self.final.summaries if self.final else []) if each.status == "completed"
        ]
        return (
            statistics.median((each.seconds or 0) / each.steps for each in completed) if completed else None
        )

    def diverged(self) -> tuple[int, int]:
        """In tuning, and among the final seeds."""
        in_tuning = sum(each.count("diverged") for each in self.tuning)
        return in_tuning, self.final.count("diverged") if self.final else 0

    def warnings(self) -> list[str]:
        if self.scores is None:
            return [f"{describe(self.keys)} has no result: its trials failed or are not finished."]
        if self.settings and not any(each.count("completed") for each in self.tuning):
            ranges = (f"{key} from {each.low:g} to {each.high:g}" for key, each in self.ranges.items())
            searched = ", ".join(ranges)
            return [f"{describe(self.keys)}: no tuning trial completed, with {searched}. Try lower rates."]
        found = []
        if self.final and self.final.collapsed:
            count = f"{self.final.collapsed} of {len(self.final.trials)} seeds"
            found.append(f"{describe(self.keys)}: {count} completed but collapsed: {flags.COLLAPSED}.")
        for key, value in self.settings.items():
            interval, tried = self.ranges[key], [each.swept[key] for each in self.tuning]
            if key == "optimizer.weight_decay" and interval.share_of(value) < 0.5 and self._hardly_decays():
                continue  # a lower one would train alike
            best = f"{describe(self.keys)}: the best {key}, {value:g},"
            if not _EDGE <= interval.share_of(value) <= 1 - _EDGE:
                found.append(
                    f"{best} is at the edge of its range, {interval.low:g} to {interval.high:g}. Widen it."
                )
            elif value in (min(tried), max(tried)):
                found.append(
                    f"{best} is at the edge of the values tried. Widen its range, or raise search.trials."
                )
        return found

    def _hardly_decays(self) -> bool:
        assert self.final
        options = self.final.first.config["optimizer"]
        steps = max(summary.steps or 0 for summary in self.final.summaries)
        is_decoupled = options.get("weight_decay_mode") == "decoupled"
        return is_decoupled and options["lr"] * options["weight_decay"] * steps < _SLIGHT_SHRINKING


@dataclass
class Group:
    """Candidates that get one verdict, best first."""

    keys: dict[str, Any]  # its workload, and its value of compare.by
    chosen_by: str
    ranking: Metric
    metric: Metric
    candidates: list[Candidate]

    @property
    def baseline(self) -> Candidate | None:
        return next((each for each in self.candidates if each.is_baseline), None)


def comparison_in(plan: Plan) -> PlannedComparison:
    assert plan.comparison
    return plan.comparison


def planned_candidates(plan: Plan) -> list[PlannedCandidate]:
    return comparison_in(plan).candidates


def phase_settings(folder: RunFolder, candidate: int, phase: str) -> list[Setting]:
    trials = folder.plan.trials
    return settings_of(
        folder, [n for n, each in enumerate(trials) if (each.candidate, each.phase) == (candidate, phase)]
    )


def read_groups(folder: RunFolder) -> list[Group]:
    planned, keys, groups = planned_candidates(folder.plan), comparison_in(folder.plan).group_keys, []
    for members in grouped([each.keys for each in planned], keys):
        first = planned[members[0]]
        group = Group(
            keys={key: first.keys[key] for key in keys},
            chosen_by=first.rank_by,
            ranking=METRICS[folder.rank_by or first.rank_by],
            metric=METRICS[first.scoring[folder.rank_by or first.rank_by].metric],
            candidates=[_read_candidate(folder, index, planned[index]) for index in members],
        )
        _judge(group)
        groups.append(group)
    return groups


def _read_candidate(folder: RunFolder, index: int, planned: PlannedCandidate) -> Candidate:
    scoring = planned.scoring[folder.rank_by or planned.rank_by]

    def scores_of(setting: Setting | None) -> list[float] | None:
        if not setting or setting.count("completed") + setting.count("diverged") < seeds:
            return None
        scores = [each.metrics.get(scoring.metric, scoring.diverged_score) for each in setting.summaries]
        return None if np.isnan(scores).any() else scores

    seeds, budgets = comparison_in(folder.plan).seeds, None
    # If a retried tuning trial became the best, there are several. The last are its own.
    final = next(reversed(phase_settings(folder, index, "final")), None)
    shorter = phase_settings(folder, index, "budget")[-len(DIVISORS) :]
    if shorter and all(scores := [scores_of(each) for each in (*shorter, final)]):
        full = folder.plan.trials[shorter[0].trials[0]].shortened_from
        assert full
        budgets = Budgets([*(each.swept[STEPS] for each in shorter), full], np.array(scores))
    return Candidate(
        index=index,
        keys=planned.keys,
        ranges={key: Interval(**fields) for key, fields in planned.ranges.items()},
        is_baseline=planned.is_baseline,
        tuning=phase_settings(folder, index, "tune"),
        final=final,
        scores=scores_of(final),
        budgets=budgets,
    )


def _judge(group: Group) -> None:
    sign = group.metric.sign
    if scored := [each for each in group.candidates if each.scores]:
        scores = np.array([each.scores for each in scored])
        is_exact = _seeds_change_nothing([each.final for each in scored if each.final])
        judgements = rank(scores[:, 0], sign) if is_exact else judge(scores, sign)
        for candidate, judgement in zip(scored, judgements, strict=True):
            # Nothing is best while a rival has no result.
            is_proven = len(scored) == len(group.candidates) and candidate.has_trained
            if judgement.verdict == "best" and not is_proven:
                judgement = replace(judgement, verdict="inconclusive")
            candidate.judgement = judgement
        if group.baseline and group.baseline.scores:
            _measure_against(
                group.baseline, [each for each in scored if not each.is_baseline], sign, is_exact
            )
    group.candidates.sort(key=lambda each: -sign * np.mean(each.scores) if each.scores else np.inf)


def _seeds_change_nothing(finals: list[Setting]) -> bool:
    """Judged by every metric, since accuracies alone may be equal by chance."""
    if all(len(each.trials) == 1 for each in finals):
        return True
    results = [
        {tuple(summary.metrics.get(name) for name in METRICS) for summary in each.summaries}
        for each in finals
    ]
    return any(each.count("completed") for each in finals) and all(len(each) == 1 for each in results)


def _measure_against(baseline: Candidate, others: list[Candidate], sign: int, is_exact: bool) -> None:
    baseline.speedup, baseline.time_speedup = Speedup(log=0.0, without_each_seed=np.empty(0)), 1.0
    if not others:
        return
    tests = against(np.array(baseline.scores), np.array([each.scores for each in others]), is_exact)
    for each, test in zip(others, tests, strict=True):
        each.baseline_difference, each.baseline_p = test
        if not (each.budgets and baseline.budgets):
            continue
        if stalled := without_progress(each.budgets, baseline.budgets, sign):
            each.without_progress = each if stalled is each.budgets else baseline
            continue
        each.speedup = speedup_of(each.budgets, baseline.budgets, sign, is_exact)
        if each.step_seconds and baseline.step_seconds:
            each.time_speedup = each.speedup.estimate.mean * baseline.step_seconds / each.step_seconds
