"""Crosses the lists of a sweep into its points."""

import itertools
import math
from collections.abc import Sequence

from optrun._base import limits
from optrun._base.errors import InputError, shorten, suggest
from optrun._schema.interval import Interval
from optrun._spec.assignment import Assignment, spell

Point = list[Assignment]  # one value for each key, or an interval still to be sampled


def ranges_in(point: Point) -> dict[str, Interval]:
    return {assignment.key: assignment.interval for assignment in point if assignment.interval}


def check_count(count: int) -> None:
    if count > limits.TRIALS:
        raise InputError(f"This sweep has at least {count:,} trials, and the limit is {limits.TRIALS:,}.")


def cross(assignments: Sequence[Assignment], zipped: Sequence[str] = ()) -> list[Point]:
    """Return every combination of the values. The zipped keys share one axis, at the first one's place."""
    _check_zip(assignments, zipped)
    axes = [zipped[0] if assignment.key in zipped else index for index, assignment in enumerate(assignments)]
    on_axes = list(zip(assignments, axes, strict=True))
    lengths = {axis: len(assignment.values) or 1 for assignment, axis in on_axes}
    check_count(math.prod(lengths.values()))
    points = []
    for indices in itertools.product(*map(range, lengths.values())):
        index_on = dict(zip(lengths, indices, strict=True))
        points.append([_at(assignment, index_on[axis]) for assignment, axis in on_axes])
    return points


def _at(assignment: Assignment, index: int) -> Assignment:
    return assignment if assignment.interval else assignment.fixed(assignment.values[index])


def check_sweeps_hold(point: Point) -> None:
    """Refuse an assignment that changes or adds to a swept value, since trials are named by those."""
    if not any(isinstance(value, dict) for assignment in point for value in assignment.values):
        return  # only dicts merge
    for swept, later in itertools.combinations(point, 2):
        if swept.is_sweep and later.is_sweep and later.key == swept.key:
            raise InputError(
                f"{swept.key} is swept twice. Sweep each of its keys, as in {swept.key}.KEY=A,B."
            )
        if swept.is_sweep and (both := later.leaf_keys & swept.leaf_keys):
            raise InputError(f"{min(both)} is swept, and {later.key} sets it again. Give it only once.")


def _check_zip(assignments: Sequence[Assignment], zipped: Sequence[str]) -> None:
    lengths = {sweep.key: len(sweep.values) for sweep in assignments if sweep.is_sweep and sweep.values}
    if len(set(zipped)) == 1:
        raise InputError(f"search.zip={spell(zipped)}: expected two keys or more.")
    for key in zipped:
        if key not in lengths:
            raise InputError(f"search.zip: {shorten(key)} has no list of values. {suggest(key, lengths)}")
    if len({lengths[key] for key in zipped}) > 1:
        counts = ", ".join(f"{key} has {lengths[key]}" for key in zipped)
        raise InputError(f"search.zip: the lists must be equally long, and {counts}.")
