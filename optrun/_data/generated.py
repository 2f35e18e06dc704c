"""Synthetic data sets. Most have 4000 training and 1000 test examples."""

from typing import Annotated

import numpy as np

from optrun._data.dataset import Examples, Split
from optrun._schema.options import NonNegative, Positive, Seed, integer

_TRAIN, _TOTAL = 4000, 5000
_TEACHER_TRAIN, _TEACHER_TOTAL = 100_000, 110_000
_TEACHER_HIDDEN, _TEACHER_OUTPUTS = 64, 4
Width = Annotated[int, integer(1, 10_000)]


def _examples(x: np.ndarray, y: np.ndarray, classes: int = 0) -> Examples:
    names = [str(label) for label in range(classes)] or None
    return Examples(Split(x[:_TRAIN], y[:_TRAIN]), Split(x[_TRAIN:], y[_TRAIN:]), names)


def spirals(noise: NonNegative = 0.2, seed: Seed = 0) -> Examples:
    """Three arms of one and a half turns. `noise` is the spread of the angle, in radians."""
    rng = np.random.default_rng(seed)
    y, radius = rng.integers(3, size=_TOTAL), rng.uniform(0.05, 1, _TOTAL)
    angle = 2 * np.pi * (y / 3 + 1.5 * radius) + noise * rng.standard_normal(_TOTAL)
    return _examples(2 * radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], 1), y, 3)


def blobs(
    features: Width = 16,
    classes: Annotated[int, integer(2, 1000)] = 4,
    noise: NonNegative = 1.5,
    seed: Seed = 0,
) -> Examples:
    """A centre from N(0, 1) for each class, plus Gaussian noise."""
    rng = np.random.default_rng(seed)
    centres, y = rng.standard_normal((classes, features)), rng.integers(classes, size=_TOTAL)
    return _examples(centres[y] + noise * rng.standard_normal((_TOTAL, features)), y, classes)


def regression(features: Width = 8, noise: NonNegative = 0.1, seed: Seed = 0) -> Examples:
    """y = a·x + sin(2·b·x) + noise, for random unit vectors a and b."""
    rng = np.random.default_rng(seed)
    x, directions = rng.standard_normal((_TOTAL, features)), rng.standard_normal((2, features))
    along_a, along_b = ((x * direction).sum(1) / np.linalg.norm(direction) for direction in directions)
    return _examples(x, (along_a + np.sin(2 * along_b) + noise * rng.standard_normal(_TOTAL))[:, None])


def chebyshev(
    degree: Annotated[int, integer(0, 100)] = 5, points: Annotated[int, integer(2, 10**6)] = 20
) -> Examples:
    """A Chebyshev polynomial at even points of −1..1, standardised. The points midway are for testing."""
    x = np.linspace(-1, 1, 2 * points - 1)[:, None]
    y = np.polynomial.Chebyshev.basis(degree)(x)
    x /= x[::2].std()
    return Examples(Split(x[::2], y[::2]), Split(x[1::2], y[1::2]), classes=None)


def teacher(
    features: Annotated[int, integer(1, 1000)] = 32,
    scale_ratio: Positive = 100.0,
    noise: NonNegative = 0.1,
    seed: Seed = 0,
) -> Examples:
    """Four outputs of a random MLP with 64 tanh units, standardised, plus noise. 100,000 + 10,000 examples.

    Each feature matters alike to that MLP, but reaches the model at a scale from 1 to 1/`scale_ratio`.
    """
    rng = np.random.default_rng(seed)
    first = rng.standard_normal((features, _TEACHER_HIDDEN)) / np.sqrt(features)
    second = rng.standard_normal((_TEACHER_HIDDEN, _TEACHER_OUTPUTS))
    x = rng.standard_normal((_TEACHER_TOTAL, features))
    y = np.tanh(x @ first) @ second
    y = (y - y.mean(0)) / y.std(0) + noise * rng.standard_normal(y.shape)
    x *= np.geomspace(1, 1 / scale_ratio, features)
    train, test = slice(_TEACHER_TRAIN), slice(_TEACHER_TRAIN, None)
    return Examples(Split(x[train], y[train]), Split(x[test], y[test]), classes=None)
