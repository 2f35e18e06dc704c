"""The form that every data set takes, and how its values are encoded, split and standardised."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple
from unicodedata import normalize

import numpy as np

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._schema.options import Fraction, Seed

_ROUNDING_STEPS = 4  # a little arithmetic leaves an error of this many gaps between neighbouring floats
Task = Literal["auto", "classification", "regression"]


class Split(NamedTuple):
    x: np.ndarray  # [examples, features]
    y: np.ndarray  # class numbers [examples], or targets [examples, outputs]

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.x[rows], self.y[rows])


@dataclass
class SplitOptions:
    val_fraction: Fraction = 0.1
    seed: Seed = 0


@dataclass
class OwnFile:
    """How the examples of a user's file are to be prepared, and what the run says about them."""

    standardize: bool
    standardize_target: bool
    labels: list[str] = field(default_factory=list)  # the classes as they were typed, such as 01
    notes: list[str] = field(default_factory=list)
    precision: float = float(np.finfo(np.float64).eps)  # the machine epsilon of its stored features


@dataclass
class Examples:
    """The examples of a data set, before some are held out for validation."""

    train: Split
    test: Split
    classes: list[str] | None  # None for regression
    shape: tuple[int, ...] | None = None  # of one example, if it is not a vector
    features: list[str] | None = None
    own_file: OwnFile | None = None


@dataclass
class Dataset:
    train: Split
    val: Split | None
    test: Split | None
    classes: Sequence[Any] | None  # their names
    shape: tuple[int, ...]
    fingerprint: str
    encoding: dict[str, Any] = field(default_factory=dict)  # what is needed to use a model on new examples
    notes: Sequence[str] = ()

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes else self.train.y.shape[1]

    @property
    def is_empty(self) -> bool:
        return not len(self.train.y)

    @property
    def splits(self) -> dict[str, Split]:
        named = {"train": self.train, "val": self.val, "test": self.test}
        return {name: part for name, part in named.items() if part}

    @property
    def bytes(self) -> int:
        return sum(part.x.nbytes + part.y.nbytes for part in self.splits.values())

    def targets(self, split: str) -> np.ndarray:
        """Return the targets from which a constant prediction is fitted or scored."""
        return self.splits[split].y

    def describe(self) -> str:
        if self.is_empty:
            return ""
        train, val, test = (len(part.y) if part else 0 for part in (self.train, self.val, self.test))
        rows = f"{train + val + test:,} rows ({train:,} train, {val:,} validation, {test:,} test)"
        task = f"classification, {len(self.classes)} classes" if self.classes else "regression"
        if self.classes and self.encoding:  # the user's own labels
            names = self.classes if len(self.classes) <= 10 else [*self.classes[:10], "..."]
            task += f" ({', '.join(names)})"
        return "; ".join([f"{rows}, {self.train.x.shape[1]:,} features, {task}", *self.notes])


@dataclass
class Corpus(Dataset):
    """A text. In each split `x` holds tokens, and `y` the token after each. `classes` is the vocabulary.

    An example is a window of `shape[0]` tokens. A split's last token is only in `y`, so no window's targets
    reach into the next split.
    """

    unit: ClassVar[str] = "characters"

    @property
    def bytes(self) -> int:
        return sum(part.x.nbytes for part in self.splits.values())  # `y` is the same memory

    def describe(self) -> str:
        train, val, test = (len(part.x) + 1 if part else 0 for part in (self.train, self.val, self.test))
        sizes = f"{train + val + test:,} {self.unit} ({train:,} train, {val:,} validation, {test:,} test)"
        return f"{sizes}, {self._about_vocabulary()}"

    def _about_vocabulary(self) -> str:
        return f"{self.outputs:,} different ones"


def hold_out(examples: Split, key: str, fraction: float, seed: list[int]) -> tuple[Split, Split]:
    """Return the examples that stay, and a random `fraction` of them. `key` is the option that set it."""
    count = max(1, round(len(examples.y) * fraction))
    if count >= len(examples.y):
        raise InputError(f"{key}={fraction}: of {len(examples.y)} examples, none would be left to train on.")
    order = np.random.default_rng(seed).permutation(len(examples.y))
    return examples.take(np.sort(order[count:])), examples.take(np.sort(order[:count]))


def _mean_and_scale(values: np.ndarray, precision: float) -> tuple[np.ndarray, np.ndarray]:
    mean, spread = values.mean(0), np.ptp(values, axis=0)
    # Scaling up a column that is constant but for rounding would make a feature of the rounding.
    is_constant = spread <= _ROUNDING_STEPS * precision * np.abs(mean)
    return mean, np.where(is_constant, np.maximum(1, np.abs(mean) * (spread > 0)), values.std(0))


def _standardize(parts: dict[str, Split], own: OwnFile) -> dict[str, Any]:
    """Standardise the splits in place, by the training split. Return the means and scales that undo it."""
    x, y = parts["train"]
    mean, scale = np.zeros(x.shape[1]), np.ones(x.shape[1])
    if own.standardize:
        mean, scale = _mean_and_scale(x, own.precision)
    parts |= {name: Split((part.x - mean) / scale, part.y) for name, part in parts.items()}
    encoding = {"mean": mean.tolist(), "scale": scale.tolist()}
    if own.standardize_target:
        mean, scale = _mean_and_scale(y, float(np.finfo(y.dtype).eps))
        parts |= {name: Split(part.x, (part.y - mean) / scale) for name, part in parts.items()}
        encoding |= {"target_mean": mean.tolist(), "target_scale": scale.tolist()}
    return encoding


def _fingerprint(parts: dict[str, Split], shape: tuple[int, ...], classes: list[str] | None) -> str:
    """Return a checksum of the data. Stored runs resume by it, so it must not change."""
    digest = hashlib.sha256(repr((shape, classes)).encode())
    for part in parts.values():
        digest.update(part.x.data)
        digest.update(part.y.data)
    return digest.hexdigest()


def split(examples: Examples, val_fraction: float, seed: int) -> Dataset:
    parts = {"train": examples.train, "test": examples.test}
    if val_fraction:
        parts["train"], parts["val"] = hold_out(examples.train, "data.val_fraction", val_fraction, [seed, 0])
    classes, encoding, own = examples.classes, {}, examples.own_file
    if own:
        classes = own.labels or classes
        encoding = {"features": examples.features, **_standardize(parts, own), "classes": classes}
    y_type = np.int64 if classes else np.float32
    parts = {
        name: Split(np.ascontiguousarray(x, np.float32), np.ascontiguousarray(y, y_type))
        for name, (x, y) in parts.items()
    }
    shape = examples.shape or examples.train.x.shape[1:]
    fingerprint = _fingerprint(parts, shape, examples.classes)
    notes = own.notes if own else ()
    return Dataset(
        parts["train"], parts.get("val"), parts["test"], classes, shape, fingerprint, encoding, notes
    )


def encode_categories(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct texts, in an order that ignores how accents were stored, and each value's index."""
    categories = sorted(set(values), key=lambda text: (normalize("NFKC", text), text))
    index_of = {text: index for index, text in enumerate(categories)}
    return np.array(categories, dtype=object), np.array([index_of[text] for text in values])


def check_finite(values: np.ndarray, place: str) -> np.ndarray:
    unusable = np.argwhere(~(np.abs(values) <= np.finfo(np.float32).max))
    if len(unusable):
        example, value = unusable[0][0] + 1, values[tuple(unusable[0])]
        raise InputError(f"{place}: example {example} holds {value}, which is not a finite float32.")
    return values


def encode_target(target: np.ndarray, task: str, standardize: bool) -> tuple[np.ndarray, list[str] | None]:
    """Return class numbers and the names of the classes, or for regression floats and None."""
    is_text = target.dtype == object
    if target.ndim == 2 and task != "regression" and not is_text:
        is_one_hot = np.isin(target, (0, 1)).all() and (target.sum(1) == 1).all()
        target = target.argmax(1) if is_one_hot else target
    labels, numbers = encode_categories(target.ravel()) if is_text else np.unique(target, return_inverse=True)
    is_whole = not is_text and bool((labels == labels.astype(float).round()).all())
    if task == "auto":
        is_few = len(labels) <= max(20, math.sqrt(len(target)))
        task = "classification" if is_text or (is_whole and is_few and target.ndim == 1) else "regression"
    if task == "regression":
        if is_text:
            raise InputError(f"data.task=regression: the target holds text, such as {labels[0]!r}.")
        return target.astype(float).reshape(len(target), -1), None
    if target.ndim == 2 or not 2 <= len(labels) <= limits.CATEGORIES:
        found = f"{target.shape[1]} columns" if target.ndim == 2 else f"{len(labels):,}"
        raise InputError(
            f"The target must be one column of 2 to {limits.CATEGORIES:,} classes, and has {found}. "
            "Check data.target and data.task."
        )
    if standardize:
        raise InputError("data.standardize_target=true: the target holds classes. It is for regression.")
    return numbers, [str(int(label) if is_whole else label) for label in labels]
