"""The verdict of a comparison, read from its folder."""

import statistics
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optrun._config.interval import Interval
from optrun._metrics import METRICS, Metric
from optrun._results.folder import RunFolder
from optrun._results.table import Setting, describe, settings_of, show
from optrun._study.statistics import Judgement, judge, rank

_EDGE = 0.05  # the share of a range, at each end, that counts as its edge


@dataclass
class Candidate:
    keys: dict[str, Any]
    ranges: dict[str, Interval]
    tuning: list[Setting]
    final: Setting | None
    scores: list[float] | None  # None until every seed has a result
    judgement: Judgement | None = None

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
            each for each in (self.final.summaries if self.final else []) if each["status"] == "completed"
        ]
        return statistics.median(each["seconds"] / each["steps"] for each in completed) if completed else None

    def diverged(self) -> tuple[int, int]:
        """In tuning, and among the final seeds."""
        in_tuning = sum(each.count("diverged") for each in self.tuning)
        return in_tuning, self.final.count("diverged") if self.final else 0

    def warnings(self) -> list[str]:
        if self.scores is None:
            return [f"{describe(self.keys)} has no result: its trials failed or are not finished."]
        if self.settings and not any(each.count("completed") for each in self.tuning):
            ranges = (f"{key} from {each.low:g} to {each.high:g}" for key, each in self.ranges.items())
            return [f"{describe(self.keys)}: no tuning trial completed. Move its range: {', '.join(ranges)}."]
        found = []
        for key, value in self.settings.items():
            interval, tried = self.ranges[key], [each.swept[key] for each in self.tuning]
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


def phase_settings(folder: RunFolder, candidate: int, phase: str) -> list[Setting]:
    trials = folder.plan.trials
    return settings_of(
        folder, [n for n, each in enumerate(trials) if (each.candidate, each.phase) == (candidate, phase)]
    )


def _judge(scored: list[Candidate], metric: Metric) -> list[Judgement]:
    if not scored:
        return []
    scores = np.array([each.scores for each in scored])
    if _seeds_change_nothing([each.final for each in scored if each.final]):
        return rank(scores[:, 0], metric.sign)
    return judge(scores, metric.sign)


def _seeds_change_nothing(finals: list[Setting]) -> bool:
    """Judged by every metric, since accuracies alone may be equal by chance."""
    if all(len(each.trials) == 1 for each in finals):
        return True
    results = [{tuple(summary[name] for name in METRICS) for summary in each.summaries} for each in finals]
    return any(each.count("completed") for each in finals) and all(len(each) == 1 for each in results)


def read_candidates(folder: RunFolder) -> list[Candidate]:
    """Judged, and in order: by the value of `compare.by`, then best first."""
    about = folder.plan.comparison
    metric, groups = METRICS[about["metric"]], dict[str, list[Candidate]]()
    for index, planned in enumerate(about["candidates"]):
        final, scores = next(reversed(phase_settings(folder, index, "final")), None), None
        if final and final.count("completed") + final.count("diverged") == about["seeds"]:
            scores = [
                planned["diverged_score"] if each[metric.name] is None else each[metric.name]
                for each in final.summaries
            ]
        ranges = {key: Interval(**fields) for key, fields in planned["ranges"].items()}
        candidate = Candidate(planned["keys"], ranges, phase_settings(folder, index, "tune"), final, scores)
        groups.setdefault(show(planned["keys"].get(about["by"])), []).append(candidate)
    ordered = []
    for group in groups.values():
        scored = [each for each in group if each.scores]
        for candidate, judgement in zip(scored, _judge(scored, metric), strict=True):
            # Nothing is best while a rival has no result.
            if judgement.verdict == "best" and not (len(scored) == len(group) and candidate.has_trained):
                judgement = replace(judgement, verdict="inconclusive")
            candidate.judgement = judgement
        ordered += sorted(
            group, key=lambda each: -metric.sign * np.mean(each.scores) if each.scores else np.inf
        )
    return ordered
