"""The catalogue of data sets. Each is a function that takes its options and returns arrays."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from optrun._base.errors import InputError, suggest
from optrun._data import arrays, idx, tabular, texts, tokens
from optrun._data.dataset import Dataset, Examples, Split, SplitOptions, split
from optrun._data.generated import blobs, chebyshev, mnist1d, regression, spirals, teacher
from optrun._schema.options import Kind, Option, Options, options_of
from optrun._schema.presets import Choice, is_import_path

_HELD_BYTES = 2**30


def none() -> Examples:
    """No examples: model=surface needs none."""
    nothing = Split(np.empty((0, 0), np.float32), np.empty((0, 0), np.float32))
    return Examples(nothing, nothing, classes=None)


TEXTS = {source.__name__: source for source in (texts.text, texts.shakespeare, texts.language, tokens.tokens)}
_GENERATED = (mnist1d, spirals, blobs, regression, teacher, chebyshev)
_FROM_FILES = (idx.mnist, idx.fashion_mnist, tabular.csv, arrays.npz)
SOURCES: dict[str, Callable[..., Examples | Dataset]] = {
    source.__name__: source for source in (*_GENERATED, *_FROM_FILES, *TEXTS.values(), none)
}


def _to_import_path(value: Any) -> str:
    if not is_import_path(value):
        raise ValueError
    return value


TRANSFORM = "transform"  # an option of the data that the problem applies
_TRANSFORM_OPTION = Option(Kind("the import path of f(x, y)", _to_import_path), None, nullable=True)


def data_options(target: str) -> Options:
    if is_import_path(target):
        from optrun._data import own

        return {**own.options_for(target), TRANSFORM: _TRANSFORM_OPTION}
    if not isinstance(target, str) or target not in SOURCES:
        raise InputError(f"data={target}: there is no such data set. {suggest(target, SOURCES)}")
    if (source := SOURCES[target]) is none:
        return {}
    splitting = {} if target in TEXTS else options_of(SplitOptions)
    return {**options_of(source), **splitting, TRANSFORM: _TRANSFORM_OPTION}


def load(choice: Choice) -> Dataset:
    options = choice.options
    try:
        if choice.user_code:
            from optrun._data import own

            return own.load(choice)
        source = SOURCES[choice.target]
        examples = source(**{name: options[name] for name in options_of(source)})
        if isinstance(examples, Dataset):
            return examples  # a text, which is split in its order
        return split(examples, options.get("val_fraction", 0), options.get("seed", 0))
    except MemoryError:
        name = choice.target if choice.user_code else options.get("path") or choice.target
        raise InputError(
            f"The data ({name}) does not fit in the memory that is free. Use a part of it."
        ) from None


class Datasets:
    """A cache of one command's data sets. Each is read once, unless together they take too much memory."""

    def __init__(self) -> None:
        self._held: dict[str, Dataset] = {}  # the most recently used last

    def get(self, choice: Choice) -> Dataset:
        key = json.dumps(vars(choice), sort_keys=True)
        data = self._held.pop(key) if key in self._held else load(choice)
        self._held[key] = data
        while len(self._held) > 1 and sum(dataset.bytes for dataset in self._held.values()) > _HELD_BYTES:
            del self._held[next(iter(self._held))]
        return data
