"""Crosses the lists of a sweep into its points."""

import itertools
import math
from collections.abc import Sequence

from optrun._base import limits
from optrun._base.errors import InputError, shorten, suggest
from optrun._spec.assignment import Assignment, spell
from optrun._spec.interval import Interval

Point = list[Assignment]  # one value for each key, or an interval still to be sampled


def ranges_in(point: Point) -> dict[str, Interval]:
    return {each.key: each.interval for each in point if each.interval}


def check_count(count: int) -> None:
    if count > limits.TRIALS:
        raise InputError(f"This sweep has at least {count:,} trials, and the limit is {limits.TRIALS:,}.")


def cross(assignments: Sequence[Assignment], zipped: Sequence[str] = ()) -> list[Point]:
    """The zipped keys share one axis, at the place of the first of them."""
    _check_zip(assignments, zipped)
    axis_of = [zipped[0] if each.key in zipped else index for index, each in enumerate(assignments)]
    lengths = {axis: len(each.values) or 1 for axis, each in zip(axis_of, assignments, strict=True)}
    check_count(math.prod(lengths.values()))
    points = []
    for places in itertools.product(*map(range, lengths.values())):
        place = dict(zip(lengths, places, strict=True))
        pairs = zip(axis_of, assignments, strict=True)
        points.append(
            [each if each.interval else each.fixed(each.values[place[axis]]) for axis, each in pairs]
        )
    return points


def _check_zip(assignments: Sequence[Assignment], zipped: Sequence[str]) -> None:
    lengths = {each.key: len(each.values) for each in assignments if each.is_sweep and each.values}
    if len(set(zipped)) == 1:
        raise InputError(f"search.zip={spell(zipped)}: expected two keys or more.")
    for key in zipped:
        if key not in lengths:
            raise InputError(f"search.zip: {shorten(key)} has no list of values. {suggest(key, lengths)}")
    if len({lengths[key] for key in zipped}) > 1:
        counts = ", ".join(f"{key} has {lengths[key]}" for key in zipped)
        raise InputError(f"search.zip: the lists must be equally long, and {counts}.")
