"""What a rule sees of one tensor. `_updates/param.py` provides it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from torch import Tensor
else:
    Tensor = Any


class Param(Protocol):
    """One weight, with a leading trial axis. Numbers are floats, or tensors that broadcast against `w`."""

    w: Tensor
    grad: Tensor
    lr: Any
    t: Any  # the step, from 1
    shape: tuple[int, ...]  # without the trial axis
    role: str | None  # in the library a tensor may have none
    is_due: bool  # whether the rule's `period` has come round

    def state(self, name: str, initial: Any = 0.0, shape: tuple[int, ...] | None = None) -> Tensor:
        """Return a tensor that persists between steps, shaped like the weight unless `shape` is given."""

    def scalar_state(self, name: str, initial: Any = 0.0) -> Tensor:
        """Return a state of one number for each trial, shaped as `sum` gives it."""

    def norm(self, x: Tensor, order: float = 2) -> Tensor:
        """Return each trial's norm of `x`, shaped to broadcast against it."""

    def sum(self, x: Tensor) -> Tensor:
        """Return each trial's sum, shaped likewise."""

    def mean(self, x: Tensor) -> Tensor:
        """Return each trial's mean, shaped likewise."""

    def log(self, name: str, x: Any) -> None:
        """Record a number for each trial in probes.csv, if this step is probed."""

    # The rest serves built-in rules, and is private.
    weight: Tensor  # in its own precision, where `w` is at least float32
    shared: Mapping[str, Any]  # the options that every rule has
    decay: Any  # λ of this tensor
    weight_decay: Any  # λ if it is the rule's to apply, else 0
    adapt: bool  # whether the tensor gets a trust ratio
    is_expert: bool  # whether it is one matrix of a bank
    noise: Tensor
    is_cautious: bool  # whether a stage reads the signs of the update
