"""Compare optimizers and learning-rate schedules on tiny models.

The public names are `run`, `rule`, and the modules `optrun.optim` and `optrun.schedules`.
Every module whose name starts with an underscore is private.
"""

from importlib import import_module
from typing import Any

from optrun._rules.base import rule
from optrun._version import VERSION as __version__

__all__ = ["__version__", "rule", "run"]


def run(*overrides: str) -> list[dict[str, Any]]:
    """Train what `optrun -m OVERRIDES` would, quietly, and return the rows of `results.csv`."""
    from optrun._study.lifecycle import run_quietly

    return run_quietly(overrides)


def __getattr__(name: str) -> Any:
    # `optrun.optim` loads torch, so it is imported only when asked for.
    if name in ("optim", "schedules"):
        return import_module(f"optrun.{name}")
    raise AttributeError(f"module 'optrun' has no attribute {name!r}")
