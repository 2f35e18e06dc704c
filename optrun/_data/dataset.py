"""The form that every data set takes, and its split."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from optrun._errors import InputError


class Split(NamedTuple):
    x: np.ndarray  # [examples, features]
    y: np.ndarray  # class numbers [examples], or targets [examples, outputs]

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.x[rows], self.y[rows])


@dataclass
class Examples:
    """What a source gives, before validation examples are held out."""

    train: Split
    test: Split
    classes: list[str] | None  # None for regression
    shape: tuple[int, ...] | None = None  # of one example, if it is not a vector
    features: list[str] | None = None
    standardize: bool = False
    standardize_target: bool = False


@dataclass
class Dataset:
    train: Split
    val: Split | None
    test: Split
    classes: list[str] | None
    shape: tuple[int, ...]
    fingerprint: str
    encoding: dict[str, Any] = field(default_factory=dict)  # what is needed to use a model on new examples

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes else self.train.y.shape[1]

    @property
    def is_empty(self) -> bool:
        return not len(self.train.y)

    @property
    def splits(self) -> dict[str, Split]:
        named = {"train": self.train, "val": self.val, "test": self.test}
        return {name: each for name, each in named.items() if each}

    @property
    def bytes(self) -> int:
        return sum(each.x.nbytes + each.y.nbytes for each in self.splits.values())

    def describe(self) -> str:
        if self.is_empty:
            return ""
        sizes = [len(each.y) if each else 0 for each in (self.train, self.val, self.test)]
        rows = f"{sum(sizes):,} rows ({sizes[0]:,} train, {sizes[1]:,} validation, {sizes[2]:,} test)"
        task = "regression"
        if self.classes:
            task = f"classification, {len(self.classes)} classes"
        if self.classes and self.encoding:  # the user's own labels
            names = self.classes if len(self.classes) <= 10 else [*self.classes[:10], "..."]
            task += f" ({', '.join(names)})"
        return f"{rows}, {self.train.x.shape[1]:,} features, {task}"


def hold_out(examples: Split, key: str, fraction: float, seed: list[int]) -> tuple[Split, Split]:
    """The examples that stay, and a random `fraction` of them."""
    count = max(1, round(len(examples.y) * fraction))
    if count >= len(examples.y):
        raise InputError(f"{key}={fraction}: of {len(examples.y)} examples, none would be left to train on.")
    order = np.random.default_rng(seed).permutation(len(examples.y))
    return examples.take(np.sort(order[count:])), examples.take(np.sort(order[:count]))


def _scaling(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values.mean(0), np.where(np.ptp(values, axis=0) > 0, values.std(0), 1.0)


def split(examples: Examples, val_fraction: float, seed: int) -> Dataset:
    parts = {"train": examples.train, "test": examples.test}
    if val_fraction:
        parts["train"], parts["val"] = hold_out(examples.train, "data.val_fraction", val_fraction, [seed, 0])
    encoding: dict[str, Any] = {}
    if examples.standardize:
        mean, scale = _scaling(parts["train"].x)
        parts = {name: Split((x - mean) / scale, y) for name, (x, y) in parts.items()}
        encoding = {"features": examples.features, "mean": mean.tolist(), "scale": scale.tolist()}
        encoding["classes"] = examples.classes
    if examples.standardize_target:
        mean, scale = _scaling(parts["train"].y)
        parts = {name: Split(x, (y - mean) / scale) for name, (x, y) in parts.items()}
        encoding |= {"target_mean": mean.tolist(), "target_scale": scale.tolist()}
    y_type = np.int64 if examples.classes else np.float32
    parts = {
        name: Split(np.ascontiguousarray(x, np.float32), np.ascontiguousarray(y, y_type))
        for name, (x, y) in parts.items()
    }
    shape = examples.shape or examples.train.x.shape[1:]
    digest = hashlib.sha256(repr((shape, examples.classes)).encode())
    for part in parts.values():
        digest.update(part.x.data)
        digest.update(part.y.data)
    return Dataset(
        parts["train"], parts.get("val"), parts["test"], examples.classes, shape, digest.hexdigest(), encoding
    )
