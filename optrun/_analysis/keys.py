"""Keys, such as optimizer.lr, and their values: which vary, which go together, and how they are named."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeVar

from optrun._base.text import show
from optrun._schema.presets import GROUPS
from optrun._store.log import LARGEST

Keys = Mapping[str, Any]
SEED, PHASE, TUNING, FOLDER, WORKLOAD = "seed", "phase", "tuning", "folder", "workload"
RATE, STEPS = "optimizer.lr", "train.steps"
BASE_WIDTH = "model.base_width"
WIDTHS = ("model.width", "model.hidden")
TENSOR = "tensor"  # which tells the curves of a probe apart, as a swept key does those of trials
_Item = TypeVar("_Item")


def is_number(value: Any) -> bool:
    """Return whether a value can be placed on an axis."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < LARGEST


def _numbers_in(size: Any) -> list[Any]:
    return size if isinstance(size, list) else [size]


def is_size(value: Any) -> bool:
    """Return whether a value is a positive number, or a list of them, as `model.hidden` is."""
    numbers = _numbers_in(value)
    return bool(numbers) and all(is_number(number) and number > 0 for number in numbers)


def amount_of(size: Any) -> float:
    """Return the number by which a size is ordered."""
    return sum(_numbers_in(size))


def are_proportional(sizes: Sequence[Any]) -> bool:
    """Return whether these differ only by a factor. A list of another length or profile does not."""
    return len(set(map(_profile_of, sizes))) == 1


def _profile_of(size: Any) -> tuple[Fraction, ...]:
    numbers = [Fraction(number) for number in _numbers_in(size)]
    return tuple(number / numbers[0] for number in numbers)


def sizes_among(keys: Iterable[str], all_keys: Sequence[Keys]) -> list[str]:
    """Return those of `keys` that take several values, all of which are sizes."""
    values = varying(all_keys)
    return [key for key in keys if key in values and all(map(is_size, values[key]))]


def only(keys: Keys, names: Iterable[str]) -> dict[str, Any]:
    return {name: keys[name] for name in names if name in keys}


def without(keys: Keys, *names: str) -> dict[str, Any]:
    return {name: value for name, value in keys.items() if name not in names}


def keys_in(all_keys: Iterable[Keys]) -> list[str]:
    """Return every key, in order of first appearance."""
    return list(dict.fromkeys(key for keys in all_keys for key in keys))


def text_of(keys: Keys, names: Iterable[str]) -> tuple[str | None, ...]:
    """Return something hashable that is equal where the values of these keys are."""
    return tuple(show(keys[name]) if name in keys else None for name in names)


def grouped(items: Iterable[_Item], by: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    """Return the lists of items for which `by` is equal, in order of appearance."""
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(by(item), []).append(item)
    return list(groups.values())


def varying(all_keys: Iterable[Keys]) -> dict[str, list[Any]]:
    """Return each key that takes several values, with those values in order of appearance."""
    found: dict[str, dict[str, Any]] = {}
    for keys in all_keys:
        for key, value in keys.items():
            found.setdefault(key, {})[show(value)] = value
    return {key: list(values.values()) for key, values in found.items() if len(values) > 1}


def is_decided_by(key: str, others: Sequence[str], all_keys: Sequence[Keys]) -> bool:
    """Return whether `key` has only one value wherever the others are equal, as a zipped key has."""
    with_key = {text_of(keys, [*others, key]) for keys in all_keys}
    return len(with_key) == len({text_of(keys, others) for keys in all_keys})


def in_common(all_keys: Sequence[Keys]) -> dict[str, Any]:
    """Return the keys that all of these have, with one value."""
    first = all_keys[0] if all_keys else {}
    common = [key for key in first if all(key in keys and keys[key] == first[key] for keys in all_keys)]
    return only(first, common)


def distinguishing(all_keys: Sequence[Keys]) -> list[dict[str, Any]]:
    """Leave out the keys in which they all agree, unless no other is left."""
    common = in_common(all_keys)
    return [without(keys, *common) or dict(keys) for keys in all_keys]


def short_names(all_keys: Sequence[Keys]) -> list[dict[str, Any]]:
    """Keep only as many of the first keys as it takes to tell these apart."""
    names = distinguishing(all_keys)
    for count in range(1, max(map(len, names))):
        short = [only(name, list(name)[:count]) for name in names]
        if len(set(map(repr, short))) == len(names):
            return short
    return names


def short_key(key: str, among: Iterable[str]) -> str:
    """Return a key without its group, where that is still unique."""
    if key.startswith(("optimizer.vary.", "optimizer.role_lr.")):
        return key.removeprefix("optimizer.")
    last = key.rpartition(".")[2]
    if last.isdecimal():  # an item of a list
        return key.partition(".")[2]
    last_parts = [other.rpartition(".")[2] for other in (*among, SEED)]
    return last if last_parts.count(last) == 1 else key


def describe(keys: Keys) -> str:
    """Return a short label, such as `adamw, lr=0.01`."""
    return ", ".join(
        show(value) if key in (*GROUPS, WORKLOAD) else f"{short_key(key, keys)}={show(value)}"
        for key, value in keys.items()
    )
