"""What is minimised. The choice of `model=` says which kind of problem a trial has."""

from collections.abc import Callable
from typing import Any

from optrun._data.dataset import Corpus, Dataset
from optrun._problems.base import Problem
from optrun._problems.language import Language
from optrun._problems.supervised import Supervised
from optrun._problems.surface import Surface
from optrun._schema import presets
from optrun._schema.options import Options, options_of

PROBLEMS: tuple[type[Problem], ...] = (Supervised, Language, Surface)
MODELS: dict[str, Callable[..., Any]] = {
    name: each for kind in PROBLEMS for name, each in kind.models.items()
}
_SUPPLIED = ("shape", "outputs")  # by the data


def model_options(target: str) -> Options:
    declared = options_of(presets.find_target("model", target, MODELS))
    return {name: option for name, option in declared.items() if name not in _SUPPLIED}


def kind_of(model_target: str, data: Dataset) -> type[Problem]:
    """A module of the user's learns from whatever the data is."""
    for_modules = Language if isinstance(data, Corpus) else Supervised
    return next((kind for kind in PROBLEMS if model_target in kind.models), for_modules)
