"""Chooses how a stack runs, by a rough model of its cost. `_engine/trainer.py` makes the runner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from optrun._base.errors import InputError
from optrun._data import Datasets
from optrun._engine.protocol import Findings
from optrun._launch import machine
from optrun._models.size import Size
from optrun._rules.patterns import PATTERN_OPTIONS
from optrun._spec.spec import TrialSpec
from optrun._store.plan import StackPlan

# The working set of one stack. Eager steps want wider stacks, to share their overhead.
_STACK_BYTES = {"compiled": 4 * 2**20, "eager": 8 * 2**20, "gpu": 2**30}
# A model of many tensors goes past that, until its calls are a small part of an eager step.
_ARITHMETIC_PER_CALLS = 20
_MOST_EAGER_BYTES = 64 * 2**20
_WIDEST = 256
_FLOPS = 80e9
_FLOPS_PER_PRODUCT = 6  # two forward, four backward
_ELEMENT_SECONDS = {"compiled": 2e-9, "eager": 4e-9}
_COMPILED_CALL_SECONDS = 50e-6
_EAGER_TENSOR_SECONDS = 50e-6  # the calls that one tensor of a whole stack causes in a step
# What compiling six tensors must save. A cold build takes about three quarters of this.
_BUILD_SECONDS = 22.0
_STACKED_BUILD_SECONDS = 32.0
_TENSORS_IN_A_BUILD = 6
_MOST_FLAT_ELEMENTS = 2**19  # in the whole stack; beyond this, the calls that flattening saves do not matter
_TELL_TENSORS_APART = (*PATTERN_OPTIONS, "clip_norm", "clip_norm_per_tensor", "cautious")


@dataclass(frozen=True)
class Cost:
    """Seconds on one core, for trials that could stack. `mode` is eager or compiled, and in `width` gpu."""

    size: Size
    steps: int
    is_stackable: bool

    def width(self, mode: str) -> int:
        """Return the most trials that a stack should have."""
        if not self.is_stackable:
            return 1
        trial_bytes = max(1, self.size.bytes_in_training)
        fitting = _STACK_BYTES[mode] // trial_bytes
        if mode == "eager" and self.size.parameters:
            sharing = math.ceil(_ARITHMETIC_PER_CALLS * self._call_seconds(mode) / self.step_seconds(mode))
            fitting = max(fitting, min(sharing, _MOST_EAGER_BYTES // trial_bytes))
        return min(_WIDEST, max(1, fitting))

    def _call_seconds(self, mode: str) -> float:
        """Return the overhead of a stack's step, which does not depend on its width."""
        if mode == "compiled":
            return _COMPILED_CALL_SECONDS
        return _EAGER_TENSOR_SECONDS * max(2, len(self.size.tensors))

    def step_seconds(self, mode: str) -> float:
        """Return the time for the arithmetic of one trial's step."""
        size = self.size
        elements = size.parameters + size.activations * size.batch / 2
        if mode == "eager":
            elements += size.parameters  # the update makes several passes
        return size.products * size.batch * _FLOPS_PER_PRODUCT / _FLOPS + elements * _ELEMENT_SECONDS[mode]

    def seconds(self, trials: int, mode: str) -> float:
        stacks = math.ceil(trials / self.width(mode))
        return self.steps * (trials * self.step_seconds(mode) + stacks * self._call_seconds(mode))

    def repays_a_build(self, trials: int, workers: int) -> bool:
        per_worker = math.ceil(trials / workers)
        build = _STACKED_BUILD_SECONDS if trials > workers else _BUILD_SECONDS
        saved = self.seconds(per_worker, "eager") - self.seconds(per_worker, "compiled")
        return saved > build * max(1, len(self.size.tensors) / _TENSORS_IN_A_BUILD)


def suits_flat(spec: TrialSpec, trials: int) -> bool:
    """Return whether the model's tensors may be joined into one vector, as far as the configuration says."""
    rule, size = spec.optimizer.rule, spec.problem.size
    if not rule or spec.problem.user_code:
        return False
    shared = rule.shared_values(spec.optimizer.options)
    return (
        rule.elementwise
        and not (rule.noisy or rule.after_step or rule.period)
        and not any(shared.get(name) for name in _TELL_TENSORS_APART)
        # If every tensor were one number, a checkpoint could not tell scalar state from elementwise state.
        and 1 < len(size.tensors) < size.parameters
        and size.parameters * trials <= _MOST_FLAT_ELEMENTS
    )


def runner_alone(stack: StackPlan, spec: TrialSpec) -> str:
    """Return the runner that one of the stack's trials would get alone on a CPU, without compiling."""
    rehearsal_refused = stack.runner == "eager" and suits_flat(spec, len(stack.trials))
    return "flat" if suits_flat(spec, trials=1) and not rehearsal_refused else "eager"


class RunnerChoice:
    """Chooses the runners for trials that differ only in numbers, schedule and seed."""

    def __init__(self, specs: Sequence[TrialSpec], datasets: Datasets, is_local: bool) -> None:
        self.specs, self.spec, self.count, self.is_local = specs, specs[0], len(specs), is_local
        self.rule = self.spec.optimizer.rule
        device = self.spec.device
        self.on_gpu = machine.gpus(device) > 0 if is_local else device not in ("auto", "cpu")
        self.cost = Cost(self.spec.problem.size, self.spec.timing.steps, is_stackable=self.rule is not None)
        self.findings = Findings()
        if self.rule and (self.spec.optimizer.user_code or self.spec.problem.user_code):
            self._rehearse(datasets)
        self.notes = [self.findings.note] if self.findings.note and self.count > 1 else []

    def _rehearse(self, datasets: Datasets) -> None:
        from optrun._engine.rehearsal.problem import rehearse_problem
        from optrun._engine.rehearsal.rule import rehearse_rule

        would_stack = self.count > 1 and self.cost.width("gpu" if self.on_gpu else "eager") > 1
        if self.spec.optimizer.user_code:
            self.findings = rehearse_rule(self.specs, would_stack, would_flatten=self._can_flatten(trials=1))
        if self.spec.problem.user_code and would_stack and self.findings.is_stackable:
            self.findings = rehearse_problem(self.specs, datasets.get(self.spec.data.choice))
        self.cost = replace(self.cost, is_stackable=self.findings.is_stackable)

    def _why_not_fixed(self) -> str | None:
        """Return why the step cannot be recorded once and then repeated, or None if it can."""
        if self.rule is None or self.spec.problem.user_code:
            return "only rules, on built-in models and losses, compile"
        if self.findings.needs_floats:
            return f"{self.spec.optimizer.target} needs its numbers as floats"
        return f"{self.spec.optimizer.target} draws random numbers" if self.findings.draws else None

    def _why_not_compiled(self) -> str | None:
        size = self.spec.problem.size
        if self.on_gpu:
            return "a GPU replays the step as a CUDA graph"
        if size.at_once < size.batch or self.spec.train.recompute:
            return "a compiled step would lose the memory that train.accumulate or train.recompute saves"
        return self._why_not_fixed()

    def compiles(self, workers: int) -> bool:
        asked = self.spec.train.compile
        if asked is False or (asked == "auto" and not self.cost.repays_a_build(self.count, workers)):
            return False
        if reason := self._why_not_compiled():
            if asked is True:
                self.notes.append(f"Some trials are not compiled: {reason}.")
            return False
        if self.is_local and not machine.has_compiler():
            usual = machine.USUAL_COMPILER
            if asked is True:
                raise InputError(
                    f"train.compile=true: it needs a C++ compiler. Install {usual}, or name one in CXX."
                )
            self.notes.append(f"No C++ compiler was found, so training is eager. {usual} would speed it up.")
            return False
        return True

    def runner(self, trials: int, is_compiled: bool) -> str:
        if self.rule is None:
            return "foreign"
        if is_compiled:
            return "compiled"
        return "flat" if self._can_flatten(trials) else "eager"

    def cuda_runner(self) -> str:
        if self.rule is None:
            return "foreign"
        return "eager" if self.spec.train.compile is False or self._why_not_fixed() else "graphed"

    def _can_flatten(self, trials: int) -> bool:
        return suits_flat(self.spec, trials) and not (self.on_gpu or self.findings.sees_shapes)
