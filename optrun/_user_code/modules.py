"""Gives one command imports of its own, and leaves those of a notebook as they were."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType

import psutil

from optrun._user_code import sources

Modules = dict[str, ModuleType]
_OPTRUN_LOADED_AT = time.time()
_first_states: dict[str, str] = {}


class NeedsRestart(Exception):
    """This process has loaded code that may be stale, and cannot load it again."""


class PrivateModules:
    def __init__(self) -> None:
        # Both are by top-level package.
        self._own: dict[str, Modules] = {}  # what the command imported, kept between uses of `in_place`
        self._set_aside: dict[str, Modules] = {}  # what the process had imported before

    @contextmanager
    def in_place(self, may_stay: bool) -> Iterator[None]:
        """Swap the command's modules in, and out again. With `may_stay`, those that replaced none remain."""
        for top, modules in self._own.items():
            self._set_aside[top] = _pop_modules(top)
            sys.modules.update(modules)
        try:
            yield
        finally:
            for top, earlier in self._set_aside.items():
                self._own[top] = _pop_modules(top)
                sys.modules.update(earlier or (self._own[top] if may_stay else {}))

    def import_anew(self, top: str) -> None:
        """Set this package aside, so that its next import runs its files as they are now."""
        if top not in self._set_aside:
            self._set_aside[top] = _pop_modules(top)

    def replaces_one(self, module: str) -> bool:
        return module in self._set_aside.get(sources.top_of(module), ())


def has_compiled_modules(top: str) -> bool:
    """Return whether a package has loaded compiled modules, which Python cannot load a second time."""
    return any(file.name.endswith(tuple(EXTENSION_SUFFIXES)) for file in _loaded_files(top))


def check_older_than_the_process(top: str) -> None:
    if any(not file.exists() or sources.changed_at(file) > started_at() for file in _loaded_files(top)):
        raise NeedsRestart(f"{top} has compiled code, and may have changed since it was imported")


def check_optrun_unchanged() -> None:
    """Refuse an optrun that was edited or installed again after this process loaded it."""
    now = time.time()  # a file server's clock may be ahead
    if any(_OPTRUN_LOADED_AT < sources.changed_at(file) <= now for file in sources.files_of_optrun()):
        raise NeedsRestart("optrun has changed since this process loaded it")


def check_unchanged(name: str, state: str) -> None:
    """Refuse a package that is in another state than at this process's first command."""
    if _first_states.setdefault(name, state) != state:
        raise NeedsRestart(f"{name} has changed since this process loaded it")


def started_at() -> float:
    return psutil.Process().create_time()


def _names_in(top: str) -> list[str]:
    return [name for name in list(sys.modules) if sources.top_of(name) == top] if top in sys.modules else []


def _loaded_files(top: str) -> list[Path]:
    files = (getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in _names_in(top))
    return [Path(file) for file in files if file]


def _pop_modules(top: str) -> Modules:
    return {name: sys.modules.pop(name) for name in _names_in(top)}
