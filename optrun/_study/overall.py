"""A comparison over several workloads. Only ranks and speed-ups are averaged: scores share no scale."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from optrun._store.grid import NONE, Grid
from optrun._store.table import describe, keys_in, short_key, show, to_csv
from optrun._study.candidates import WORKLOAD, distinguishing, without_workload
from optrun._study.speedup import Speedup, geometric_mean
from optrun._study.verdict import Candidate, Group
from optrun._study.verdict_table import SPEEDUP_COLUMNS, speedup_cells, speedup_values

_NOT_WORSE = "*"
LEGEND = f"{_NOT_WORSE} marks a win: a workload on which it is not worse."


@dataclass
class Standing:
    """One candidate on all the workloads."""

    keys: dict[str, Any]
    among: str  # its value of compare.by, as a label. Ranks count only among equal ones
    entries: dict[str, Candidate] = field(default_factory=dict)  # by workload
    ranks: list[float] = field(default_factory=list)
    mean_rank: float | None = None  # these two need a result on every workload
    speedup: Speedup | None = None

    @property
    def wins(self) -> int:
        return sum(map(_is_a_win, self.entries.values()))

    @property
    def is_baseline(self) -> bool:
        return all(each.is_baseline for each in self.entries.values())


def _is_a_win(entry: Candidate) -> bool:
    return bool(entry.scores) and entry.verdict != "worse"


def by_workload(groups: Sequence[Group]) -> dict[str, list[Group]]:
    found: dict[str, list[Group]] = {}
    for group in groups:
        found.setdefault(show(group.keys[WORKLOAD]), []).append(group)
    return found


def standings(groups: Sequence[Group]) -> list[Standing]:
    """By the value of compare.by, then best first."""
    workloads, found = by_workload(groups), dict[str, Standing]()
    for workload, own in workloads.items():
        members = [(group, each) for group in own for each in group.candidates]
        # A key that `only.WORKLOAD.` sets for all of them does not name a candidate.
        names = distinguishing([each.keys for _, each in members])
        for name, (group, entry) in zip(names, members, strict=True):
            keys = without_workload(name)
            among = describe(without_workload(group.keys))
            standing = found.setdefault(repr(keys), Standing(keys, among))
            if standing.entries.setdefault(workload, entry) is entry and entry.scores:
                standing.ranks.append(_rank_of(entry, group))
    for standing in found.values():
        if len(standing.ranks) == len(workloads):
            standing.mean_rank = statistics.fmean(standing.ranks)
        speedups = [each.speedup for each in standing.entries.values() if each.speedup]
        if len(speedups) == len(workloads):
            standing.speedup = geometric_mean(speedups)
    labels = [each.among for each in found.values()]
    return sorted(
        found.values(),
        key=lambda each: (labels.index(each.among), each.mean_rank or float("inf"), -each.wins),
    )


def _rank_of(entry: Candidate, group: Group) -> float:
    """Equal scores share the mean of their ranks."""
    means = [statistics.fmean(each.scores) for each in group.candidates if each.scores]
    own = statistics.fmean(entry.scores or [])
    return statistics.fmean(rank for rank, mean in enumerate(means, 1) if mean == own)


def grid_of(groups: Sequence[Group]) -> Grid:
    order, has_baseline = standings(groups), bool(groups[0].baseline)
    metrics = {workload: own[0].metric for workload, own in by_workload(groups).items()}
    keys = keys_in(each.keys for each in order)
    header = [short_key(key, keys) for key in keys]
    header += [f"{workload} {metric.heading}" for workload, metric in metrics.items()]
    header += ["mean rank", "wins", *(["speed-up", "95% interval"] if has_baseline else [])]
    rows = []
    for standing in order:
        row = [show(standing.keys.get(key, "")) for key in keys]
        for workload, metric in metrics.items():
            entry = standing.entries.get(workload)
            score = metric.format(entry.judgement.score.mean) if entry and entry.judgement else NONE
            row.append(score + _NOT_WORSE if entry and _is_a_win(entry) else score)
        row += [NONE if standing.mean_rank is None else f"{standing.mean_rank:.2f}", str(standing.wins)]
        rows.append([*row, *speedup_cells(standing.speedup)] if has_baseline else row)
    return Grid(header, rows, len(keys))


def to_csv_text(groups: Sequence[Group]) -> str:
    order, has_baseline = standings(groups), bool(groups[0].baseline)
    keys = keys_in(each.keys for each in order)
    rows: list[list[Any]] = [[*keys, "mean_rank", "wins", *(SPEEDUP_COLUMNS if has_baseline else ())]]
    for each in order:
        speedup = speedup_values(each.speedup) if has_baseline else []
        rows.append([*map(each.keys.get, keys), each.mean_rank, each.wins, *speedup])
    return to_csv(rows)
