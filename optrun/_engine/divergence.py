"""Tells an exception that divergence caused from a fault in the code."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch


def has_blown_up(error: Exception, losses: np.ndarray, state: Any) -> bool:
    """`losses` are those of the steps before, and `state` holds the weights and what the optimizer keeps."""
    if not np.isfinite(losses).all():
        return True
    if not isinstance(error, torch.linalg.LinAlgError | np.linalg.LinAlgError):
        return False
    # A matrix that is merely singular is the rule's to deal with, so that stays a failure.
    is_about_size = "converge" in str(error) or "finite values" in str(error)
    return is_about_size or not all(each.isfinite().all() for each in _tensors_in(state))


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(each)
