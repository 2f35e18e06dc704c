"""What a command decides before anything trains."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from optrun._spec.spec import TrialSpec
from optrun._store.plan import PlannedComparison, PlannedTrial


@dataclass
class FirstRound:
    kind: Literal["run", "sweep", "comparison"]
    trials: list[PlannedTrial]
    specs: list[TrialSpec]
    out: Path | None
    comparison: PlannedComparison | None = None
    caveats: list[str] = field(default_factory=list)
    searches: list[dict[str, Any]] = field(default_factory=list)
