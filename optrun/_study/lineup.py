"""Who is compared with whom: the candidates' names, their groups and their baselines."""

import operator
from collections.abc import Sequence
from typing import Any

from optrun._analysis.keys import SEED, WORKLOAD, describe, distinguishing, grouped, keys_in, text_of
from optrun._base import limits
from optrun._base.errors import InputError, shorten, suggest
from optrun._config.overrides import Point, ranges_in
from optrun._config.request import Request
from optrun._spec.assignment import spell

Name = dict[str, Any]


class Lineup:
    """A candidate is known by its place in `points`."""

    def __init__(self, request: Request) -> None:
        self.points = request.points()
        self.names = list(map(_name_of, self.points))
        workload_keys = [WORKLOAD] if WORKLOAD in keys_in(self.names) else []
        self.group_keys = list(dict.fromkeys([*workload_keys, *(request.settings.compare.by or ())]))
        self.by_workload, self.groups = self._places_by(workload_keys), self._places_by(self.group_keys)
        self._check()
        self.baselines = self._baselines(request)

    def _places_by(self, keys: Sequence[str]) -> list[list[int]]:
        """Return the places of the names that agree in these keys."""
        return grouped(range(len(self.names)), lambda place: text_of(self.names[place], keys))

    def _check(self) -> None:
        names, keys = self.names, keys_in(self.names)
        if SEED in keys or any(SEED in ranges_in(point) for point in self.points):
            raise InputError("seed: a comparison picks fresh seeds itself. Set how many with compare.seeds.")
        for key in self.group_keys:
            if not all(key in name for name in names):
                raise InputError(f"compare.by={key}: that key has no list of values. {suggest(key, keys)}")
        if len(names) > limits.CANDIDATES:
            raise InputError(
                f"This comparison has {len(names):,} candidates, and the limit is {limits.CANDIDATES}."
            )
        if any(len(group) < 2 for group in self.groups):
            aside = " Workloads are not candidates." if WORKLOAD in self.group_keys else ""
            raise InputError(
                "A comparison needs two candidates or more, as in: optrun compare optimizer=adamw,lamb."
                + aside
            )

    def _baselines(self, request: Request) -> list[int]:
        """Return the place of each group's baseline, or nothing if no baseline is given."""
        given = request.settings.compare.baseline
        is_typed = any(assignment.key == "compare.baseline" for assignment in request.assignments)
        # compare.baseline=null can name a candidate, as in optimizer.clip_norm=null,1.
        null_is_a_candidate = is_typed and any(None in name.values() for name in self.names)
        if given is None and not null_is_a_candidate:
            return []
        return [group[_find_baseline(given, [self.names[place] for place in group])] for group in self.groups]


def _name_of(point: Point) -> Name:
    return {swept.key: swept.values[0] for swept in point if swept.is_sweep and not swept.interval}


def _find_baseline(given: Any, names: Sequence[Name]) -> int:
    """Find a candidate by all its values in order, or else by any of them that no other candidate has."""
    names = distinguishing(names)
    readings = [[given], given] if isinstance(given, list) and given else [[given]]
    for fits in (operator.eq, _includes):
        for values in readings:
            found = [index for index, name in enumerate(names) if fits(list(name.values()), values)]
            if found and all(names[index] == names[found[0]] for index in found):
                return found[0]
            if found:
                first, last = names[found[0]], names[found[-1]]
                raise InputError(
                    f"compare.baseline={spell(given)}: that fits both ({describe(first)}) and "
                    f"({describe(last)}). Give all its values, as in compare.baseline={_spelt(first)}."
                )
    typed = shorten(spell(given))
    raise InputError(
        f"compare.baseline={typed}: there is no such candidate. {suggest(typed, map(_spelt, names))}"
    )


def _includes(whole: list[Any], part: list[Any]) -> bool:
    return all(part.count(value) <= whole.count(value) for value in part)


def _spelt(name: Name) -> str:
    values = list(name.values())
    return spell(values[0] if len(values) == 1 else values)
