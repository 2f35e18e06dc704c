"""How each candidate stands over several workloads."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from optrun._analysis.candidates import Candidate
from optrun._analysis.keys import WORKLOAD, distinguishing, grouped, without
from optrun._analysis.speedup import Speedup
from optrun._analysis.verdict import Group
from optrun._base.text import show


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
            if workload not in standing.entries:
                standing.entries[workload] = entry
                if entry.scores:
                    standing.ranks.append(_rank_of(entry.scores, group))
    for standing in standings.values():
        if len(standing.ranks) == len(workloads):
            standing.mean_rank = statistics.fmean(standing.ranks)
        speedups = [entry.speedup for entry in standing.entries.values() if entry.speedup]
        if len(speedups) == len(workloads):
            standing.speedup = groups[0].kind_of_judge.mean_speedup(speedups)
    return [
        sorted(rivals, key=lambda standing: (standing.mean_rank or math.inf, -standing.wins))
        for rivals in grouped(standings.values(), lambda standing: repr(standing.among))
    ]


def _rank_of(scores: list[float], group: Group) -> float:
    """Return the rank in a group. Equal scores share the mean of their ranks."""
    means = [statistics.fmean(candidate.scores) for candidate in group.candidates if candidate.scores]
    return statistics.fmean(rank for rank, mean in enumerate(means, 1) if mean == statistics.fmean(scores))
