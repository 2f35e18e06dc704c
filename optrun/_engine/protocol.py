"""What passes between the process that writes the run folder and those that train. It needs no torch."""

from dataclasses import dataclass, field

from optrun._spec.spec import TrialSpec
from optrun._store.plan import StackPlan
from optrun._store.summary import Summary
from optrun._user_code.inputs import Inputs


@dataclass(frozen=True)
class Findings:
    """What a rehearsal shows of the user's code. The defaults hold for built-in code."""

    is_stackable: bool = True
    note: str | None = None  # why it is not
    draws: bool = False  # random numbers, which only an eager step can seed
    sees_shapes: bool = False  # the rule gives another result when tensors are joined
    needs_floats: bool = False  # the rule fails when its numbers are tensors


@dataclass
class Job:
    stack: StackPlan
    specs: list[TrialSpec]  # one for each of the stack's trials
    checkpoint: bytes | None
    seconds: float  # return at the first chance after this long
    series: str | None = None  # shared by the jobs that one command makes for one stack


@dataclass
class Outcome:
    summary: Summary
    weights: bytes | None = None
    traceback: str | None = None


@dataclass
class Progress:
    step: int = 0
    rows: dict[int, str] = field(default_factory=dict)  # new lines of each trial's metrics.csv
    probe_rows: dict[int, str] = field(default_factory=dict)  # and of its probes.csv
    outcomes: dict[int, Outcome] = field(default_factory=dict)  # of the trials that ended
    checkpoint: bytes | None = None  # None once every trial has ended, and perhaps after a failure
    must_save: bool = False  # train.checkpoint_every is due
    will_compile: bool = False  # the next job starts with a build
    notes: set[str] = field(default_factory=set)
    failure: Outcome | None = None  # an exception stopped the whole stack, after `step`
    inputs: Inputs = field(default_factory=dict)  # that the user's code was seen to depend on, in a worker
