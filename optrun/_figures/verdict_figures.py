"""Gathers what a comparison's figures show."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from optrun._analysis import overall
from optrun._analysis.keys import describe, short_names
from optrun._analysis.statistics import estimate
from optrun._analysis.verdict import Candidate, Group
from optrun._figures.verdicts import Column, Line, Panel, Spread, against_steps, intervals


def _score_of(candidate: Candidate | None) -> Spread | None:
    if not (candidate and candidate.scores and candidate.judgement):
        return None
    score = candidate.judgement.score
    return Spread(score.mean, score.low, score.high, candidate.scores)


def scores(groups: Sequence[Group]) -> Figure | None:
    """Of one workload."""
    shown = [
        each
        for group in groups
        for each in group.candidates
        if each.judgement and not each.judgement.is_exact
    ]
    if not shown:
        return None
    metric = groups[0].metric
    column = Column(f"{metric.label}: seeds, mean and 95% interval", metric, list(map(_score_of, shown)))
    return intervals([describe(each.keys) for each in shown], [column])


def budgets(groups: Sequence[Group]) -> Figure | None:
    panels = [Panel(describe(group.keys), group.metric, _lines_of(group)) for group in groups]
    panels = [each for each in panels if each.lines]
    return against_steps(panels) if panels else None


def _lines_of(group: Group) -> list[Line]:
    members, lines = sorted(group.candidates, key=lambda each: each.index), []
    for each, name in zip(members, short_names([each.keys for each in members]), strict=True):
        if each.budgets:
            label = f"{describe(name)} (baseline)" if each.is_baseline else describe(name)
            spreads = list(map(_spread_of, each.budgets.scores))
            lines.append(Line(label, each.budgets.steps, spreads, _reached(each, group)))
    return lines


def _spread_of(sample: np.ndarray) -> Spread:
    found = estimate(sample)
    return Spread(found.mean, found.low, found.high)


def _reached(candidate: Candidate, group: Group) -> tuple[float, float, float] | None:
    """Where the better one has the other's final score, and where the other has."""
    own, theirs = candidate.budgets, group.baseline.budgets if group.baseline else None
    if candidate.is_baseline or not (candidate.speedup and own and theirs):
        return None
    speedup = candidate.speedup.estimate.mean
    if group.metric.sign * (own.scores[-1].mean() - theirs.scores[-1].mean()) > 0:
        return theirs.steps[-1] / speedup, theirs.steps[-1], theirs.scores[-1].mean()
    return own.steps[-1] * speedup, own.steps[-1], own.scores[-1].mean()


def of_workloads(groups: Sequence[Group]) -> Figure:
    order, columns = [standing for rivals in overall.standings_of(groups) for standing in rivals], []
    for workload, (group, *_) in overall.by_workload(groups).items():
        rows = [_score_of(each.entries.get(workload)) for each in order]
        columns.append(Column(f"{workload}: {group.metric.label.lower()}", group.metric, rows))
    if groups[0].baseline:
        columns.append(Column("Speed-up: workloads and mean", None, list(map(_speedup_of, order))))
    return intervals([describe(each.keys) for each in order], columns)


def _speedup_of(standing: overall.Standing) -> Spread | None:
    if not standing.speedup:
        return None
    found = standing.speedup.estimate
    values = [each.speedup.estimate.mean for each in standing.entries.values() if each.speedup]
    return Spread(found.mean, found.low, found.high, values, standing.speedup.bound)
