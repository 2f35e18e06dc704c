"""The user's own .npz file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from optrun._base import limits
from optrun._base.errors import InputError, listed
from optrun._data.dataset import Examples, OwnFile, Split, Task, check_finite, encode_target, hold_out
from optrun._data.doubts import FEWEST_ROWS, first_doubtful_row
from optrun._schema.options import OpenFraction, Seed, Texts


def npz(
    path: str,
    task: Task = "auto",
    keep_labels: Texts = (),
    strict: bool = True,
    test_fraction: OpenFraction = 0.2,
    standardize: bool = True,
    standardize_target: bool = False,
    seed: Seed = 0,
) -> Examples:
    """Arrays `x` and `y`, or `x_train`, `y_train`, `x_test` and `y_test`, with a row for each example."""
    arrays = _read_arrays(Path(path))
    ends = _endings(path, arrays)
    xs = [np.atleast_1d(arrays[f"x{end}"]) for end in ends]
    ys = [np.atleast_1d(arrays[f"y{end}"]) for end in ends]
    for end, x, y in zip(ends, xs, ys, strict=True):
        is_like_training = x.shape[1:] == xs[0].shape[1:] and y.shape[1:] == ys[0].shape[1:]
        if not (x.size and y.size and len(x) == len(y) and is_like_training):
            raise InputError(
                f"data.path={path}: the shapes of x{end}, {x.shape}, and y{end}, {y.shape}, do not fit."
            )
        if x.dtype.kind not in "biuf" or y.dtype.kind not in "biufUS" or y.ndim > 2:
            raise InputError(
                f"data.path={path}: x{end} must hold numbers, and y{end} numbers or text in 1 or 2 axes."
            )
    x = check_finite(np.concatenate(xs).reshape(sum(map(len, xs)), -1).astype(float), f"{path}, x")
    target = np.concatenate(ys)
    target = target[:, 0] if target.shape[1:] == (1,) else target
    is_text = target.dtype.kind in "US"
    target = target.astype(str).astype(object) if is_text else check_finite(target, f"{path}, y")
    y, classes = encode_target(target, task, standardize_target)
    if strict:
        _check_features(f"{path}, x{ends[0]}", xs[0])
        if classes:
            _check_classes(f"{path}, y", y, classes, keep_labels)
        elif task == "auto":
            _check_one_hot(f"{path}, y", target)
    if len(ends) == 2:
        count = len(xs[0])
        train, test = Split(x[:count], y[:count]), Split(x[count:], y[count:])
    else:
        train, test = hold_out(Split(x, y), "data.test_fraction", test_fraction, [seed, 1])
    precision = np.finfo(np.float32 if xs[0].dtype == np.float32 else np.float64).eps
    unused = sorted(arrays.keys() - {f"{name}{end}" for name in "xy" for end in ends})
    notes = [f"arrays left out: {listed(unused)}"] if unused else []
    own_file = OwnFile(standardize, standardize_target, notes=notes, precision=float(precision))
    return Examples(train, test, classes, xs[0].shape[1:], own_file=own_file)


def _check_features(place: str, x: np.ndarray) -> None:
    if x.ndim != 2 or len(x) < FEWEST_ROWS:
        return
    counting = np.flatnonzero((np.diff(x.astype(float), axis=0) == 1).all(0))
    if 0 < len(counting) < x.shape[1]:
        raise InputError(
            f"{place}: the column [:, {counting[0]}] counts the rows, which in a sorted file gives the "
            "target away. Save the array without it. If it is a real feature, set data.strict=false."
        )


def _check_classes(place: str, y: np.ndarray, classes: list[str], kept: list[str]) -> None:
    if (row := first_doubtful_row(y, classes, kept)) is not None:
        raise InputError(
            f"{place}: example {row + 1} holds {classes[y[row]]!r}, which may mean that its label is "
            "missing. If so, save the arrays without it. If it is a class, name it in data.keep_labels."
        )


def _check_one_hot(place: str, target: np.ndarray) -> None:
    """Refuse one-hot rows of which one has no class, which would turn the whole task into regression."""
    if target.ndim == 2 and np.isin(target, (0, 1)).all() and target.sum(1).max() == 1:
        raise InputError(
            f"{place}: its rows are one-hot, but example {target.sum(1).argmin() + 1} has no class. "
            "Save the arrays without it, or set data.task=regression to fit the columns as numbers."
        )


def _endings(path: str, arrays: dict[str, np.ndarray]) -> tuple[str, ...]:
    """Return how the names of the training arrays end, and those of the test arrays if there are any."""
    for ends in (("_train", "_test"), ("", "_test"), ("",)):
        if all(f"x{end}" in arrays and f"y{end}" in arrays for end in ends):
            return ends
    raise InputError(
        f"data.path={path}: expected the arrays x and y, or x_train, y_train, x_test and y_test. "
        f"It has {', '.join(arrays) or 'none'}."
    )


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(f"data.path={path}: there is no such file.")
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked_bytes = sum(member.file_size for member in archive.infolist())
        limits.check_memory(f"data.path={path}", 16 * unpacked_bytes)
        with np.load(path, allow_pickle=False) as arrays:
            return {name.lower(): arrays[name] for name in arrays.files}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"data.path={path}: it cannot be read as an .npz file. {error}") from None
