"""The global generators of torch, NumPy and Python, from which the user's code may draw."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class Occasion(IntEnum):
    """Each has numbers of its own, so that evaluating more often does not change training."""

    START = 0
    STEP = 1
    EVALUATION = 2
    RATE = 3
    PROBE = 4


def seed_all(seed: int, device: torch.device | None = None) -> None:
    if device and device.type != "cpu":
        torch.manual_seed(seed)  # which is slow, since it visits every kind of device
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def reseed(seed: int, occasion: Occasion, *counts: int, device: torch.device | None = None) -> None:
    """What is drawn next depends on these numbers alone, so it is the same after a resume."""
    seed_all(int(np.random.SeedSequence([seed, occasion, *counts]).generate_state(1)[0]), device)


@contextmanager
def borrowed_generators() -> Iterator[Callable[[], bool]]:
    """Leave the generators as they were. Gives a function that says whether any has been used so far."""
    of_torch, of_numpy, of_python = torch.get_rng_state(), np.random.get_state(), random.getstate()

    def were_used() -> bool:
        return not (
            torch.equal(of_torch, torch.get_rng_state())
            and all(map(np.array_equal, of_numpy, np.random.get_state()))
            and of_python == random.getstate()
        )

    try:
        yield were_used
    finally:
        torch.set_rng_state(of_torch)
        np.random.set_state(of_numpy)
        random.setstate(of_python)


@contextmanager
def fixed_generators() -> Iterator[None]:
    """For a call of the user's code outside training, which must give the same each time."""
    with borrowed_generators():
        seed_all(0)
        yield
