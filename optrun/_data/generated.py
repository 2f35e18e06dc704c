"""Generated data sets: MNIST-1D, and simpler ones that mostly have 4000 training and 1000 test examples."""

import io
import zipfile
from contextlib import suppress
from typing import Annotated

import numpy as np

from optrun._base import limits, progress
from optrun._base.files import cache_folder, replace_file, writable_cache
from optrun._data.dataset import Examples, Split
from optrun._schema.options import NonNegative, Positive, Seed, integer

_TRAIN, _TOTAL = 4000, 5000
_TEACHER_TRAIN, _TEACHER_TOTAL = 100_000, 110_000
_TEACHER_HIDDEN, _TEACHER_OUTPUTS = 64, 4
Width = Annotated[int, integer(1, 10_000)]
_DIGITS = 10
# The preset of MNIST-1D asks for more. A plan or config.yaml that names no number was trained on these.
PUBLISHED_EXAMPLES = 5000


def _examples(x: np.ndarray, y: np.ndarray, classes: int = 0, train: int = _TRAIN) -> Examples:
    """Return the first `train` rows for training, and the rest for testing."""
    names = [str(label) for label in range(classes)] or None
    return Examples(Split(x[:train], y[:train]), Split(x[train:], y[train:]), names)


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
    return _examples(x, y, train=_TEACHER_TRAIN)


def mnist1d(
    examples: Annotated[int, integer(100, limits.MNIST1D_EXAMPLES)] = PUBLISHED_EXAMPLES,
) -> Examples:
    """A fifth of the `examples` are for testing. 5000 is the published set. `seed` changes only the split."""
    x, y = _cached_mnist1d(examples)
    return _examples(x, y, _DIGITS, train=examples - examples // 5)


def _cached_mnist1d(examples: int) -> Split:
    file = f"mnist1d-{examples}.npz"
    try:
        with np.load(cache_folder("data") / file) as arrays:
            return Split(arrays["x"], arrays["y"])
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        pass  # absent or damaged
    made, content = _generate_mnist1d(examples), io.BytesIO()
    np.savez(content, x=made.x, y=made.y)
    with suppress(OSError), writable_cache("data") as folder:
        replace_file(folder / file, content.getvalue())
    return made


def _generate_mnist1d(examples: int) -> Split:
    """Make the examples of its authors' `make_dataset`, from the same templates, but show the progress."""
    from mnist1d import get_dataset_args, get_templates, transform

    recipe, templates = get_dataset_args(), get_templates()
    labels = np.arange(examples) * _DIGITS // examples
    signals = np.empty((examples, recipe.final_seq_length))
    users_state = np.random.get_state()  # `transform` draws from NumPy's global generator
    try:
        np.random.seed(recipe.seed)
        for row in progress.track(range(examples), f"Generating {examples:,} examples of MNIST-1D, once"):
            signals[row], _ = transform(templates["x"][labels[row]], templates["t"], recipe)
        x, y = Split(signals, labels).take(np.random.permutation(examples))
    finally:
        np.random.set_state(users_state)
    return Split(((x - x.mean()) / x.std()).astype(np.float32), y)
