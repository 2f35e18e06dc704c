"""Compare optimizers and learning-rate schedules on tiny models.

The public names are `run`, `load`, `rule`, and the modules `optrun.optim`, `optrun.rules` and
`optrun.schedules`. Every module whose name starts with an underscore is private.
"""

import warnings
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from optrun._base.version import VERSION as __version__
from optrun._rules.base import rule

if TYPE_CHECKING:
    from optrun._report.frames import Frames

__all__ = ["__version__", "load", "rule", "run"]


def run(*overrides: str) -> list[dict[str, Any]]:
    """Train what `optrun -m OVERRIDES` would, quietly, and return the rows of `results.csv`.

    What the terminal would warn of is issued as Python warnings.
    """
    from optrun._cli.quiet import run_quietly

    rows, messages = run_quietly(overrides)
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return rows


def load(folder: str | PathLike[str], *more: str | PathLike[str]) -> "Frames":
    """Read run folders, finished or not, as the pandas frames `.trials`, `.metrics` and `.probes`."""
    from optrun._report import frames
    from optrun._store import damage, runs

    folders = [runs.opened(path) for path in (folder, *more)]
    if warning := damage.about_damaged_logs(folders):
        warnings.warn(warning, stacklevel=2)
    return frames.Frames(folders)


def __getattr__(name: str) -> Any:
    # `optrun.optim` loads torch, so it is imported only when asked for.
    if name in ("optim", "rules", "schedules"):
        return import_module(f"optrun.{name}")
    raise AttributeError(f"module 'optrun' has no attribute {name!r}")
