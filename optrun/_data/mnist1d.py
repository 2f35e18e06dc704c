"""MNIST-1D, generated from its authors' templates and transformations, and cached."""

import io
import zipfile
from contextlib import suppress
from typing import Annotated

import numpy as np

from optrun._base import limits, progress
from optrun._base.files import cache_folder, replace_file, writable_cache
from optrun._data.dataset import Examples, Split
from optrun._schema.options import integer

_CLASSES = 10
# The preset asks for more. A stored plan or config.yaml that names no number was trained on these.
PUBLISHED_EXAMPLES = 5000


def mnist1d(
    examples: Annotated[int, integer(100, limits.MNIST1D_EXAMPLES)] = PUBLISHED_EXAMPLES,
) -> Examples:
    """A fifth of the `examples` are for testing. 5000 is the published set. `seed` changes only the split."""
    x, y = _load_or_generate(examples)
    train = examples - examples // 5
    classes = [str(label) for label in range(_CLASSES)]
    return Examples(Split(x[:train], y[:train]), Split(x[train:], y[train:]), classes)


def _load_or_generate(examples: int) -> Split:
    file = f"mnist1d-{examples}.npz"
    try:
        with np.load(cache_folder("data") / file) as arrays:
            return Split(arrays["x"], arrays["y"])
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        pass  # absent or damaged
    made, content = _generate(examples), io.BytesIO()
    np.savez(content, x=made.x, y=made.y)
    with suppress(OSError), writable_cache("data") as folder:
        replace_file(folder / file, content.getvalue())
    return made


def _generate(examples: int) -> Split:
    """Make the same examples as the package's `make_dataset`, but show the progress."""
    from mnist1d import get_dataset_args, get_templates, transform

    recipe, templates = get_dataset_args(), get_templates()
    labels = np.arange(examples) * _CLASSES // examples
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
