"""The user's own data: a CSV table or an .npz file."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Literal

import numpy as np

from optrun import _limits
from optrun._data.dataset import Examples, Split, hold_out
from optrun._errors import InputError
from optrun._options import OpenFraction, Seed, Texts
from optrun._tables import Table, read_table

Task = Literal["auto", "classification", "regression"]


def csv(
    path: str,
    target: str | None = None,
    task: Task = "auto",
    categorical: Texts = (),
    drop: Texts = (),
    header: bool | None = None,
    decimal: Literal["point", "comma"] | None = None,
    test_fraction: OpenFraction = 0.2,
    standardize_target: bool = False,
    seed: Seed = 0,
) -> Examples:
    """`target` names the column to predict, by default the last. Text features are one-hot encoded."""
    table = read_table("data.path", Path(path), header, {"point": ".", "comma": ",", None: None}[decimal])
    dropped = {table.find("data.drop", name) for name in drop}
    as_text = {table.find("data.categorical", name) for name in categorical}
    kept = [column for column in range(len(table.names)) if column not in dropped]
    if len(kept) < 2:
        raise InputError(
            f"data.path={path}: expected a target and at least one feature, in separate columns."
        )
    predicted = kept[-1] if target is None else table.find("data.target", target)

    def values(column: int) -> np.ndarray:
        if column not in as_text and table.is_numeric(column):
            return _finite(table.numbers(column), f"{path}, column {table.names[column]}")
        if column not in as_text:
            table.check_spellings(column)
        return np.array(table.columns[column], dtype=object)

    if "" in table.columns[predicted]:
        raise InputError(
            f"{table.place(predicted, table.columns[predicted].index(''))}: the target is empty."
        )
    y, classes = _encode_target(values(predicted), task, standardize_target)
    # A first column without a name is the index that pandas and R write.
    features = {
        column: values(column) for column in kept if column != predicted and (column or table.names[0])
    }
    if not features:
        raise InputError(f"data.path={path}: it has no feature beside the target.")
    x, names = _encode_features(table, features)
    train, test = hold_out(Split(x, y), "data.test_fraction", test_fraction, [seed, 1])
    return Examples(train, test, classes, None, names, True, standardize_target)


def _encode_features(table: Table, features: dict[int, np.ndarray]) -> tuple[np.ndarray, list[str]]:
    levels = {column: sorted(set(values)) for column, values in features.items() if values.dtype == object}
    for column, found in levels.items():
        if len(found) > _limits.CATEGORIES:
            raise InputError(
                f"{table.path}, column {table.names[column]}: it holds {len(found):,} different texts, and "
                f"the limit is {_limits.CATEGORIES:,}. If it names the rows, leave it out with data.drop."
            )
    _limits.check_memory(
        str(table.path), len(table.rows) * (len(features) + sum(map(len, levels.values()))) * 32
    )
    blocks, names = [], []
    for column, values in features.items():
        if column in levels:
            blocks.append(np.eye(len(levels[column]))[np.unique(values, return_inverse=True)[1]])
            names += [f"{table.names[column]}={level}" for level in levels[column]]
        else:
            blocks.append(values[:, None])
            names.append(table.names[column])
    return np.hstack(blocks), names


def npz(
    path: str,
    task: Task = "auto",
    test_fraction: OpenFraction = 0.2,
    standardize_target: bool = False,
    seed: Seed = 0,
) -> Examples:
    """Arrays `x` and `y`, or `x_train`, `y_train`, `x_test` and `y_test`, with a row for each example."""
    arrays = _read_arrays(Path(path))
    is_split = {"x_train", "y_train", "x_test", "y_test"} <= arrays.keys()
    if not is_split and not {"x", "y"} <= arrays.keys():
        raise InputError(
            f"data.path={path}: expected the arrays x and y, or x_train, y_train, x_test and y_test. "
            f"It has {', '.join(arrays) or 'none'}."
        )
    ends = (
        ("_train", "_test") if is_split else ("", "_test") if {"x_test", "y_test"} <= arrays.keys() else ("",)
    )
    xs, ys = ([np.atleast_1d(arrays[name + end]) for end in ends] for name in "xy")
    for end, x, y in zip(ends, xs, ys, strict=True):
        if (
            not x.size
            or not y.size
            or len(x) != len(y)
            or (x.shape[1:], y.shape[1:]) != (xs[0].shape[1:], ys[0].shape[1:])
        ):
            raise InputError(
                f"data.path={path}: the shapes of x{end}, {x.shape}, and y{end}, {y.shape}, do not fit."
            )
        if x.dtype.kind not in "biuf" or y.dtype.kind not in "biufUS" or y.ndim > 2:
            raise InputError(
                f"data.path={path}: x{end} must hold numbers, and y{end} numbers or text in 1 or 2 axes."
            )
    x = _finite(np.concatenate(xs).reshape(sum(map(len, xs)), -1).astype(float), f"{path}, x")
    target = np.concatenate(ys)
    target = target[:, 0] if target.shape[1:] == (1,) else target
    target = target.astype(str).astype(object) if target.dtype.kind in "US" else _finite(target, f"{path}, y")
    y, classes = _encode_target(target, task, standardize_target)
    if len(ends) == 2:
        train, test = Split(x[: len(xs[0])], y[: len(xs[0])]), Split(x[len(xs[0]) :], y[len(xs[0]) :])
    else:
        train, test = hold_out(Split(x, y), "data.test_fraction", test_fraction, [seed, 1])
    return Examples(train, test, classes, xs[0].shape[1:], None, True, standardize_target)


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(f"data.path={path}: there is no such file.")
    try:
        with zipfile.ZipFile(path) as archive:
            _limits.check_memory(
                f"data.path={path}", 16 * sum(member.file_size for member in archive.infolist())
            )
        with np.load(path, allow_pickle=False) as arrays:
            return {name.lower(): arrays[name] for name in arrays.files}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"data.path={path}: it cannot be read as an .npz file. {error}") from None


def _finite(values: np.ndarray, place: str) -> np.ndarray:
    unusable = np.argwhere(~(np.abs(values) <= np.finfo(np.float32).max))
    if len(unusable):
        value = values[tuple(unusable[0])]
        raise InputError(
            f"{place}: example {unusable[0][0] + 1} holds {value}, which is not a finite float32."
        )
    return values


def _encode_target(target: np.ndarray, task: str, standardize: bool) -> tuple[np.ndarray, list[str] | None]:
    is_text = target.dtype == object
    if target.ndim == 2 and task != "regression" and not is_text:
        is_one_hot = np.isin(target, (0, 1)).all() and (target.sum(1) == 1).all()
        target = target.argmax(1) if is_one_hot else target
    labels, numbers = np.unique(target, return_inverse=True)
    is_whole = not is_text and bool((labels == labels.astype(float).round()).all())
    if task == "auto":
        is_few = len(labels) <= max(20, math.sqrt(len(target)))
        task = "classification" if is_text or (is_whole and is_few and target.ndim == 1) else "regression"
    if task == "regression":
        if is_text:
            raise InputError(f"data.task=regression: the target holds text, such as {labels[0]!r}.")
        return target.astype(float).reshape(len(target), -1), None
    if target.ndim == 2 or not 2 <= len(labels) <= _limits.CATEGORIES:
        found = f"{target.shape[1]} columns" if target.ndim == 2 else f"{len(labels):,}"
        raise InputError(
            f"The target must be one column of 2 to {_limits.CATEGORIES:,} classes, and has {found}. "
            "Check data.target and data.task."
        )
    if standardize:
        raise InputError("data.standardize_target=true: the target holds classes. It is for regression.")
    return numbers, [str(int(label) if is_whole else label) for label in labels]
