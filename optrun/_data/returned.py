"""Reads what the user's data function returns: pairs of arrays, frames, or torch Datasets."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._data.dataset import Examples, Split, check_finite, encode_target, hold_out

_BYTES_PER_VALUE = 12  # a float32, which splitting holds three times
_BYTES_PER_EXAMPLE = 250  # for the two arrays that hold it while a Dataset is read
_FORMS = "Return train or (train, test), each a pair of arrays (x, y) or a torch Dataset."


def examples_in(returned: Any, task: str, test_fraction: float, seed: int) -> Examples:
    parts = _parts_of(returned)
    _check_columns(list(parts.values()))
    splits = [_read(part, name) for name, part in parts.items()]
    (x, y), others = splits[0], splits[1:]
    for test_x, test_y in others:
        if (test_x.shape[1:], test_y.shape[1:]) != (x.shape[1:], y.shape[1:]):
            raise InputError(
                f"an example has the shapes {list(x.shape[1:])} and {list(y.shape[1:])} in train, and "
                f"{list(test_x.shape[1:])} and {list(test_y.shape[1:])} in test."
            )
    shape = x.shape[1:] or (1,)
    targets, classes = _encoded_targets(np.concatenate([split.y for split in splits]), task)
    train = Split(x.reshape(-1, math.prod(shape)), targets[: len(x)])
    if others:
        test = Split(others[0].x.reshape(-1, math.prod(shape)), targets[len(x) :])
    else:
        train, test = hold_out(train, "data.test_fraction", test_fraction, [seed, 1])
    return Examples(train, test, classes, shape)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__")


def _is_dataset(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) > 2 and _is_pair(value[0])
    is_container = isinstance(value, tuple | Mapping | str) or _is_array(value)
    return not is_container and hasattr(value, "__getitem__")


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _parts_of(returned: Any) -> dict[str, Any]:
    if _is_pair(returned) and not _is_array(returned[0]):
        train, test = returned
        return {"train": train} if test is None else {"train": train, "test": test}
    return {"train": returned}


def _check_columns(parts: list[Any]) -> None:
    """Refuse frames whose names say that they would be misread, since columns are read by their place."""
    names = [[list(getattr(array, "columns", ())) for array in part] for part in parts if _is_pair(part)]
    for x_names, y_names in names:
        if x_names == y_names and any(isinstance(name, str) for name in x_names):
            raise InputError(f"x and y are frames with the same columns. {_FORMS}")
    if len(names) < 2:
        return
    for in_train, in_test in zip(*names, strict=True):
        if in_train and in_test and in_train != in_test:
            raise InputError("its frames for train and test have other columns, or another order of them.")


def _read(part: Any, name: str) -> Split:
    """Return x as float32 in the examples' own shape, and y as it is."""
    if _is_pair(part) and _is_array(part[0]):
        x, y = map(_as_array, part)
        limits.check_memory(f"its {name} split", _BYTES_PER_VALUE * (x.size + y.size), "Return a part of it.")
    elif _is_dataset(part):
        x, y = _read_dataset(part, name)
    elif hasattr(part, "batch_sampler"):
        raise InputError("it returns a DataLoader. Return its dataset, since optrun makes the batches.")
    else:
        count = f" of {len(part):,}" if isinstance(part, tuple | list) else ""
        raise InputError(f"it returns a {type(part).__name__}{count} for {name}. {_FORMS}")
    if not (x.ndim and y.ndim and x.size and y.size and len(x) == len(y)) or y.ndim > 2:
        raise InputError(f"in {name}, the shapes of x, {list(x.shape)}, and y, {list(y.shape)}, do not fit.")
    if x.dtype.kind not in "biuf" or y.dtype.kind not in "biufUS":
        raise InputError(f"in {name}, x must hold numbers, and y numbers or text.")
    return Split(check_finite(x, f"x of {name}").astype(np.float32, copy=False), y)


def _as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a tensor. NumPy has no bfloat16
        return (value.float() if value.is_floating_point() else value).numpy(force=True)
    array = np.asarray(value)
    if array.dtype != object:  # which pandas gives for text, and for columns of several types
        return array
    import pandas as pd

    if (is_missing := np.atleast_1d(pd.isna(array))).any():
        raise InputError(
            f"row {np.argwhere(is_missing)[0][0] + 1} has a missing value. Drop it, or fill it in."
        )
    return np.array(array.tolist())


def _items_of(dataset: Any, count: int, name: str) -> Iterator[Split]:
    items = dataset if isinstance(dataset, Iterable) else map(dataset.__getitem__, range(count))
    for index, item in enumerate(islice(items, count)):
        if not _is_pair(item):
            raise InputError(f"example {index + 1} of {name} is a {type(item).__name__}, not a pair (x, y).")
        yield Split(*map(_as_array, item))


def _read_dataset(dataset: Any, name: str) -> Split:
    if not isinstance(dataset, Sized):
        raise InputError(f"the Dataset for {name} has no length, and it is read whole. Give it __len__.")
    xs, ys = list[np.ndarray](), list[np.ndarray]()
    for x, y in _items_of(dataset, len(dataset), name):
        if not xs:
            needed = len(dataset) * (_BYTES_PER_VALUE * (x.size + y.size) + _BYTES_PER_EXAMPLE)
            limits.check_memory(f"its {name} split", needed, "Return a part of it, as a Subset.")
        elif (x.shape, y.shape) != (xs[0].shape, ys[0].shape):
            raise InputError(
                f"in {name}, example {len(xs) + 1} has the shapes {list(x.shape)} and {list(y.shape)}, and "
                f"the first has {list(xs[0].shape)} and {list(ys[0].shape)}. Resize or pad them."
            )
        xs.append(x.copy())  # a Dataset may fill the same buffer again
        ys.append(y.copy())
    return Split(np.array(xs), np.array(ys))


def _encoded_targets(y: np.ndarray, task: str) -> tuple[np.ndarray, list[str] | None]:
    """Encode the targets. Integers keep their values as classes, since the user's code may rely on those."""
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.dtype.kind in "US":
        return encode_target(y.astype(str).astype(object), task, standardize=False)
    if y.dtype.kind == "f" or y.ndim == 2 or task == "regression":
        return encode_target(check_finite(y, "y"), task, standardize=False)
    lowest, highest = int(y.min()), int(y.max())
    if lowest < 0 or lowest == highest or highest >= limits.CATEGORIES:
        raise InputError(
            f"y holds whole numbers from {lowest} to {highest:,}. Classes are two or more, numbered "
            f"from 0 to at most {limits.CATEGORIES - 1}. For numbers to predict, set data.task=regression."
        )
    return y, [str(number) for number in range(highest + 1)]
