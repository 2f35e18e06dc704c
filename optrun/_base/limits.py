"""Limits on input, set well above real use and checked before anything is allocated."""

import psutil

from optrun._base import container
from optrun._base.errors import InputError

TRIALS = 20_000
STEPS = 100_000_000
LAYERS = 1_000
PLOT_POINTS = 5_000_000
PLOT_PANELS = 100
PLOT_CURVES = 200
CANDIDATES = 200
EXPRESSION_CHARACTERS = 1_000
MNIST1D_EXAMPLES = 1_000_000
CATEGORIES = 1_000
VOCABULARY = 20_000  # different characters in a text
TOKEN_IDS = 2**20
CONTEXT = 65_536
YAML_EXPANSION = 10_000  # values that aliases or interpolations may add to those written


def installed_memory() -> int:
    """Return the bytes of memory of this machine, or of its container."""
    return int(min(psutil.virtual_memory().total, container.memory_limit()))


def memory() -> int:
    """Return the bytes that one model or one data set may take."""
    return installed_memory() // 2


def check_memory(what: str, size: int, advice: str = "") -> None:
    if size > memory():
        raise InputError(
            f"{what} needs about {size / 2**30:,.1f} GiB, and the limit is {memory() / 2**30:.1f} GiB "
            f"(half of this machine's memory, or its container's). {advice}".strip()
        )
