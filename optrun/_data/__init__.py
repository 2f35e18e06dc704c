"""Data sets: options in, arrays out."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from optrun._data import generated, idx, own
from optrun._data.dataset import Dataset, Examples, split
from optrun._errors import InputError, suggest
from optrun._options import Fraction, Options, Seed, options_of

SOURCES: dict[str, Callable[..., Examples]] = {
    source.__name__: source
    for source in (
        *(generated.mnist1d, generated.spirals, generated.blobs, generated.regression),
        *(idx.mnist, idx.fashion_mnist, own.csv, own.npz),
    )
}


@dataclass
class _Split:
    val_fraction: Fraction = 0.1
    seed: Seed = 0


def data_options(target: str) -> Options:
    if not isinstance(target, str) or target not in SOURCES:
        raise InputError(f"data={target}: there is no such data set. {suggest(target, SOURCES)}")
    return {**options_of(SOURCES[target]), **options_of(_Split)}


def load(config: dict[str, Any]) -> Dataset:
    """The data set of a checked `data` node."""
    return _load(json.dumps(config, sort_keys=True))


@lru_cache(maxsize=4)
def _load(text: str) -> Dataset:
    config = json.loads(text)
    source = SOURCES[config["_target_"]]
    examples = source(**{name: config[name] for name in options_of(source)})
    return split(examples, config["val_fraction"], config["seed"])


def forget() -> None:
    """Read files afresh from now on: they may have changed since this process last ran something."""
    _load.cache_clear()
