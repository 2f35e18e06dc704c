"""The keys of settings: which vary, and which go together."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from optrun._store.table import show

Keys = Mapping[str, Any]
TENSOR = "tensor"  # which tells the curves of a probe apart, as a swept key does those of trials
RATE = "optimizer.lr"
LARGEST = 1e30  # a log axis cannot be drawn up to the end of the floats


def is_number(value: Any) -> bool:
    """Whether it can be placed on an axis."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < LARGEST


def only(keys: Keys, names: Iterable[str]) -> dict[str, Any]:
    return {name: keys[name] for name in names if name in keys}


def text_of(keys: Keys, names: Iterable[str]) -> tuple[str | None, ...]:
    """Equal where these keys' values are."""
    return tuple(show(keys[name]) if name in keys else None for name in names)


def varying(all_keys: Iterable[Keys]) -> dict[str, list[Any]]:
    """Each key that takes several values, with those values in order of appearance."""
    found: dict[str, dict[str, Any]] = {}
    for keys in all_keys:
        for key, value in keys.items():
            found.setdefault(key, {})[show(value)] = value
    return {key: list(values.values()) for key, values in found.items() if len(values) > 1}


def is_decided_by(key: str, others: Sequence[str], all_keys: Sequence[Keys]) -> bool:
    """Whether `key` has only one value wherever the others are equal, as a zipped key has."""
    with_key = {text_of(each, [*others, key]) for each in all_keys}
    return len(with_key) == len({text_of(each, others) for each in all_keys})
