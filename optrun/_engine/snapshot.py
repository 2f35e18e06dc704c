"""What a checkpoint holds of a stack, and its bytes."""

import io
import pickle
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from optrun._base.errors import first_line
from optrun._engine.runner import RunnerState
from optrun._models.own import pickling
from optrun._store import migrate


def to_bytes(value: Any) -> bytes:
    torch.save(value, content := io.BytesIO())
    return content.getvalue()


@dataclass(frozen=True)
class Snapshot:
    """A stack between two segments. The names of the fields are stored."""

    live: list[int]  # the trials that are still training, in the order of the trial axis
    step: int = 0
    build_failed: bool = False  # the step cannot be compiled, so it goes on eagerly
    seconds: dict[int, float] = field(default_factory=dict)
    plateaus: dict[int, dict[str, Any]] = field(default_factory=dict)
    state: RunnerState | None = None

    @staticmethod
    def load(
        content: bytes, device: torch.device, is_pickle: bool, upgrade: Callable[..., Any] | None = None
    ) -> "Snapshot":
        """Read a checkpoint, which is a pickle only if it may hold a torch optimizer or a real module."""
        if is_pickle:
            with torch.enable_grad():  # for views of parameters
                stored = torch.load(io.BytesIO(content), device, pickle_module=migrate, weights_only=False)
        else:
            stored = torch.load(io.BytesIO(content), device, weights_only=True)
        is_current = stored.pop("format", 1) == migrate.FORMAT
        fields = upgrade(stored) if upgrade and not is_current else stored
        return Snapshot(**fields | {"state": RunnerState(**fields["state"])})

    def save(self) -> bytes:
        assert self.state
        fields = {"format": migrate.FORMAT, **vars(self), "state": vars(self.state)}
        if self.state.module is None:
            return to_bytes(fields)
        try:
            content = pickling.dumps(fields)
            pickling.loads(content)  # some objects can be written but not read
        except Exception as error:
            raise pickle.PicklingError(first_line(error)) from error
        return content

    def keep(self, trials: Collection[int]) -> "Snapshot":
        """Return the snapshot of these trials alone."""
        positions = [position for position, trial in enumerate(self.live) if trial in trials]
        if len(positions) == len(self.live):
            return self
        assert self.state
        live = [self.live[position] for position in positions]
        return replace(self, live=live, state=self.state.of_trials(positions))
