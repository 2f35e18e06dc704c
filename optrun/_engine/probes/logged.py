"""What a rule gave to `p.log`."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

from optrun._engine.probes.moment import Readings
from optrun._engine.runner import Watched


def logged_in(watched: Watched, trials: int) -> tuple[Readings, list[str]]:
    """The readings, and the names of any that are not one number for each trial."""
    readings, misshapen = {}, []
    for tensor, logged in watched.logged.items():
        for name, value in logged.items():
            if (values := _for_each_trial(value, trials)) is None:
                misshapen.append(name)
            else:
                readings[" ".join(name.splitlines()), tensor] = values  # a row is one line
    return readings, misshapen


def _for_each_trial(value: Any, trials: int) -> Tensor | None:
    if isinstance(value, Real):
        return torch.full([trials], float(value), dtype=torch.float64)
    if not isinstance(value, Tensor) or value.numel() not in (1, trials):
        return None
    return value.cpu().double().flatten().expand(trials)
