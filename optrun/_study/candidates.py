"""Who is compared with whom. A candidate is named by the values of its swept keys."""

from collections.abc import Mapping, Sequence
from typing import Any

from optrun._analysis.keys import WORKLOAD, describe, distinguishing, grouped, keys_in, text_of
from optrun._base import limits
from optrun._base.errors import InputError, shorten, suggest
from optrun._spec.assignment import spell

Name = dict[str, Any]


def places_by(names: Sequence[Name], keys: Sequence[str]) -> list[list[int]]:
    """Return the places of the names that agree in these keys."""
    return grouped(range(len(names)), lambda place: text_of(names[place], keys))


def check(names: Sequence[Name], group_keys: Sequence[str], trials_for_one: int) -> None:
    keys = keys_in(names)
    if "seed" in keys:
        raise InputError("seed: a comparison picks fresh seeds itself. Set how many with compare.seeds.")
    for key in group_keys:
        if not all(key in name for name in names):
            raise InputError(f"compare.by={key}: that key has no list of values. {suggest(key, keys)}")
    if len(names) > limits.CANDIDATES:
        raise InputError(
            f"This comparison has {len(names):,} candidates, and the limit is {limits.CANDIDATES}."
        )
    if any(len(group) < 2 for group in places_by(names, group_keys)):
        aside = " Workloads are not candidates." if WORKLOAD in group_keys else ""
        raise InputError(
            f"A comparison needs two candidates or more, as in: optrun compare optimizer=adamw,lamb.{aside}"
        )
    if len(names) * trials_for_one > limits.TRIALS:
        raise InputError(f"This comparison has more trials than the limit of {limits.TRIALS:,}.")


def find_baseline(given: Any, names: Sequence[Name]) -> int:
    """Find a candidate by all its values in order, or else by any of them that no other candidate has."""
    names = distinguishing(names)
    readings = [[given], given] if isinstance(given, list) and given else [[given]]
    for fits in (_is_exactly, _includes):
        for values in readings:
            found = [index for index, name in enumerate(names) if fits(name, values)]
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


def _is_exactly(name: Mapping[str, Any], values: list[Any]) -> bool:
    return list(name.values()) == values


def _includes(name: Mapping[str, Any], values: list[Any]) -> bool:
    return all(values.count(value) <= list(name.values()).count(value) for value in values)


def _spelt(name: Name) -> str:
    values = list(name.values())
    return spell(values[0] if len(values) == 1 else values)
