"""What `compare.sensitivity` found: each setting's score with one tuned number halved or doubled."""

import statistics
from collections.abc import Sequence

from optrun._analysis.candidates import Candidate, Neighbour
from optrun._analysis.keys import describe, grouped, short_key
from optrun._analysis.statistics import LEVEL
from optrun._analysis.verdict import Group, candidates_in
from optrun._base.text import show
from optrun._report.text_table import NONE, Column, TextTable, key_columns
from optrun._schema.interval import number_in
from optrun._schema.metrics import Metric

_NOTE = (
    "A lower or higher neighbour has half or twice one number, as far as it may, or for a momentum that "
    "distance from 1. Its change is in {metric}, on the setting's own fresh seeds, with a 95% interval."
)


def tables(groups: Sequence[Group]) -> list[TextTable]:
    """Return the table of one workload, if it has any. A row has a number's lower and higher neighbour."""
    metric = groups[0].metric
    rows = [
        (candidate, same_key[0].key, same_key)
        for candidate in candidates_in(groups)
        for same_key in grouped(candidate.neighbours, lambda neighbour: neighbour.key)
    ]
    if not rows:
        return []
    columns = key_columns([candidate.keys for candidate, _, _ in rows])
    names = [short_key(key, candidate.tuned_values) for candidate, key, _ in rows]
    columns.append(Column("number", names, is_text=True, is_key=True))
    columns.append(Column("tuned", [show(candidate.tuned_values[key]) for candidate, key, _ in rows]))
    for side, is_lower in (("lower", True), ("higher", False)):
        found = [_on_side(candidate, neighbours, is_lower) for candidate, _, neighbours in rows]
        columns.append(Column(side, [show(neighbour.value) if neighbour else NONE for neighbour in found]))
        columns.append(Column(f"change if {side}", [_change_of(neighbour, metric) for neighbour in found]))
    return [TextTable(columns, "Sensitivity", _NOTE.format(metric=metric.heading))]


def _on_side(candidate: Candidate, neighbours: Sequence[Neighbour], is_lower: bool) -> Neighbour | None:
    tuned = number_in(candidate.tuned_values[neighbours[0].key])
    return next((found for found in neighbours if (number_in(found.value) < tuned) == is_lower), None)


def _change_of(neighbour: Neighbour | None, metric: Metric) -> str:
    if not neighbour:
        return NONE
    return metric.format_difference(neighbour.difference.mean, neighbour.difference.margin)


def to_csv(groups: Sequence[Group]) -> str:
    rows = [
        (candidate, neighbour) for candidate in candidates_in(groups) for neighbour in candidate.neighbours
    ]
    differences = [neighbour.difference for _, neighbour in rows]
    values = {
        "key": [neighbour.key for _, neighbour in rows],
        "value": [neighbour.value for _, neighbour in rows],
        "difference": [difference.mean for difference in differences],
        "difference_low": [difference.low for difference in differences],
        "difference_high": [difference.high for difference in differences],
    }
    keys = key_columns([candidate.keys for candidate, _ in rows])
    return TextTable([*keys, Column("", [], values)]).to_csv()


def warnings(groups: Sequence[Group]) -> list[str]:
    return [
        f"{describe(candidate.keys)} is not fully tuned: {better.key}={show(better.value)} changes "
        f"its {group.metric.heading} by {_change_of(better, group.metric)}. Raise search.trials."
        for group in groups
        for candidate in group.candidates
        if (better := _clearly_better(candidate, group.metric))
    ]


def _clearly_better(candidate: Candidate, metric: Metric) -> Neighbour | None:
    """Return the best neighbour whose gain is beyond chance, and beyond what seeds differ by."""
    if not (candidate.neighbours and candidate.setting):
        return None
    level, scores = LEVEL / len(candidate.neighbours), candidate.setting.values(metric)
    deviation = statistics.stdev(scores) if len(scores) > 1 else 0
    clear = [neighbour for neighbour in candidate.neighbours if (neighbour.difference.p_value or 0) < level]
    best = max(clear, key=lambda neighbour: metric.sign * neighbour.difference.mean, default=None)
    return best if best and metric.sign * best.difference.mean > deviation else None
