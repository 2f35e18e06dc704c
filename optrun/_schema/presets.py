"""The shipped YAML presets, and the user's code that a dotted name points to."""

import copy
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

import yaml

from optrun._base.errors import InputError, first_line, suggest
from optrun._schema.options import Kind, one_of
from optrun._user_code import watching
from optrun._user_code.modules import NeedsRestart

_PACKAGE = Path(__file__).parents[1]
# A wheel holds conf/ and experiments/ inside the package; a checkout holds them beside it.
SHIPPED = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent
GROUPS = ("optimizer", "scheduler", "model", "data")
BUNDLES = ("workload", "experiment")  # groups whose files set keys of any other
APPLIED_BY_OPTRUN = "_applied_by_optrun_"  # lists the options that the user's code does not get
# Keys of a preset that are not options. `_partial_` is Hydra's, and is ignored in a user's file.
METADATA = ("_doc_", "_class_", "_search_", "_default_lr_", "_partial_", APPLIED_BY_OPTRUN)


def preset_names(group: str) -> list[str]:
    return sorted(path.stem for path in (SHIPPED / "conf" / group).glob("*.yaml"))


@cache
def _read(group: str, name: str) -> dict[str, Any]:
    if name not in preset_names(group):
        raise InputError(f"{group}={name}: there is no such {group}. {suggest(name, preset_names(group))}")
    return yaml.safe_load((SHIPPED / "conf" / group / f"{name}.yaml").read_bytes())


def load_preset(group: str, name: str) -> dict[str, Any]:
    """Return a shipped preset, or the empty preset of an import path."""
    return {"_target_": name} if is_import_path(name) else copy.deepcopy(_read(group, name))


def option_values(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key not in ("_target_", *METADATA)}


def is_import_path(name: object) -> bool:
    return isinstance(name, str) and "." in name and all(part.isidentifier() for part in name.split("."))


def names_an_optimizer(option: str, value: object) -> bool:
    """Return whether an option stands for the class that a wrapper wraps, as SAM's `base_optimizer` does."""
    return "optimizer" in option and is_import_path(value)


def name_or_import_path(names: Collection[str], signature: str) -> Kind:
    """Return the kind of option that takes a built-in function by name, or the user's by import path."""
    built_in = one_of(*names)
    return Kind(
        f"{', '.join(names)}, or the import path of {signature}",
        lambda value: value if is_import_path(value) else built_in.convert(value),
    )


@dataclass(frozen=True)
class Choice:
    """What was chosen in one group: a built-in's name or an import path, and its checked options."""

    target: str
    options: Mapping[str, Any]

    @property
    def user_code(self) -> tuple[str, ...]:
        return (self.target,) if is_import_path(self.target) else ()


def choice_in(node: dict[str, Any]) -> Choice:
    return Choice(node["_target_"], option_values(node))


class UserCodeError(Exception):
    """Importing the user's module raised an exception, which is this one's cause."""


def as_raised(error: BaseException) -> BaseException:
    """Return the exception that the user's own code raised, if `error` only wraps that."""
    return error.__cause__ if isinstance(error, UserCodeError) and error.__cause__ else error


def search_for_modules(folder: str) -> None:
    """Make the modules in `folder` importable, before any others of the same name."""
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    invalidate_caches()


def import_target(path: str) -> Any:
    module_name, _, attribute = path.rpartition(".")
    if watch := watching.current():
        watch.before_import(module_name)
    try:
        module = import_module(module_name)
    except NeedsRestart:
        raise
    except Exception as error:
        if watch and watch.modules.replaces_one(module_name):
            # It may register something that a process can have only once.
            raise NeedsRestart(f"importing {module_name} again raised {first_line(error)}") from error
        # The missing module may be this one or its package, or else one that the user's code imports.
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise InputError(f"{path}: no module {error.name} is installed or in this folder.") from None
        raise UserCodeError(f"importing {module_name} raised {type(error).__name__}: {error}") from error
    if not hasattr(module, attribute):
        public = [name for name in dir(module) if not name.startswith("_")]
        raise InputError(f"{path}: {module_name} has no {attribute}. {suggest(attribute, public)}")
    return getattr(module, attribute)


def find_target(group: str, target: object, built_in: dict[str, Any]) -> Any:
    """Return what a `_target_` names: a built-in by its plain name, or the user's code by import path."""
    if is_import_path(target):
        return import_target(str(target))
    if not isinstance(target, str) or target not in built_in:
        raise InputError(
            f"{group}._target_={target}: expected an import path or a built-in. {suggest(target, built_in)}"
        )
    return built_in[target]


def is_shipped(file: Path) -> bool:
    return any(file.is_relative_to(SHIPPED / folder) for folder in ("conf", "experiments"))
