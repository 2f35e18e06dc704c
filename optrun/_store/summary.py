"""A trial's status and final results, as summary.json holds them."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from optrun._schema.metrics import METRICS
from optrun._store.migrate import FORMAT


class Status(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    INTERRUPTED = "interrupted"
    COMPLETED = "completed"
    DIVERGED = "diverged"
    FAILED = "failed"

    @property
    def has_result(self) -> bool:
        """Divergence is a result of the settings. A failure is not."""
        return self in (Status.COMPLETED, Status.DIVERGED)

    @property
    def is_finished(self) -> bool:
        return self.has_result or self is Status.FAILED


_ALWAYS_WRITTEN = ("seconds", "device", "compiled", "versions")
_WRITTEN_IF_SET = ("timed_among", "error", "probe_bytes", "reused_from")


@dataclass(frozen=True)
class Summary:
    status: Status = Status.PENDING
    steps: int = 0
    metrics: dict[str, float] = field(default_factory=dict)  # final values, once it has completed
    seconds: float | None = None
    timed_among: int | None = 1  # how many trials shared those seconds. None where that is not known
    device: str | None = None
    compiled: bool | None = None
    versions: dict[str, str] | None = None
    error: str | None = None
    probe_bytes: int | None = None  # the size of probes.csv, whose rows do not show whether it is whole
    reused_from: str | None = None

    def to_json(self) -> str:
        fields = {"format": FORMAT, "status": self.status, "steps": self.steps}
        fields |= {name: self.metrics.get(name) for name in METRICS}
        for name in (*_ALWAYS_WRITTEN, *_WRITTEN_IF_SET):
            value = getattr(self, name)
            if name in _ALWAYS_WRITTEN or value != getattr(Summary, name):
                fields[name] = value
        return json.dumps(fields, indent=2, allow_nan=False) + "\n"

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Summary":
        """Raise ValueError or KeyError if these are not the fields of a summary."""
        if not isinstance(fields["steps"], int):
            raise ValueError("the steps are not a count")
        metrics = {name: fields[name] for name in METRICS if isinstance(fields.get(name), int | float)}
        others = {name: fields[name] for name in (*_ALWAYS_WRITTEN, *_WRITTEN_IF_SET) if name in fields}
        return Summary(Status(fields["status"]), fields["steps"], metrics, **others)
