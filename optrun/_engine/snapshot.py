"""What a checkpoint holds of a stack, and its bytes."""

import io
import pickle
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from optrun._base.errors import first_line
from optrun._engine.runner import State
from optrun._engine.stack import state_of_trials
from optrun._models.own import pickling


def to_bytes(value: Any) -> bytes:
    torch.save(value, content := io.BytesIO())
    return content.getvalue()


@dataclass(frozen=True)
class Snapshot:
    """The names of the fields are those of the stored format."""

    live: list[int]  # the trials that are still training, in the order of the trial axis
    step: int = 0
    compile: str = "try"  # no, once a build has failed
    seconds: dict[int, float] = field(default_factory=dict)
    plateaus: dict[int, dict[str, Any]] = field(default_factory=dict)
    stack: State | None = None

    @staticmethod
    def load(content: bytes, device: torch.device, is_pickle: bool) -> "Snapshot":
        """Only a torch optimizer or a real module makes it more than tensors and numbers."""
        if is_pickle:
            return Snapshot(**pickling.loads(content, device))
        return Snapshot(**torch.load(io.BytesIO(content), device, weights_only=True))

    def save(self) -> bytes:
        if "module" not in (self.stack or {}):
            return to_bytes(vars(self))
        try:
            content = pickling.dumps(vars(self))
            pickling.loads(content)  # some objects are written, and cannot be read
        except Exception as error:
            raise pickle.PicklingError(first_line(error)) from error
        return content

    def keep(self, trials: Collection[int]) -> "Snapshot":
        positions = [position for position, trial in enumerate(self.live) if trial in trials]
        if len(positions) == len(self.live):
            return self
        assert self.stack
        live = [self.live[position] for position in positions]
        return replace(self, live=live, stack=state_of_trials(self.stack, positions))
