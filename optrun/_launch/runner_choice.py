"""Chooses how a stack runs, by a rough model of its cost. `_engine/trainer.py` makes the runner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from optrun._data import Datasets
from optrun._engine.protocol import Findings
from optrun._launch import machine
from optrun._models.size import Size
from optrun._rules.patterns import PATTERN_OPTIONS
from optrun._spec.spec import TrialSpec
from optrun._store.plan import StackPlan

# The working set of one stack. Its trials share the overhead of a step.
_STACK_BYTES = 8 * 2**20
_GPU_STACK_BYTES = 2**30
# A model of many tensors goes past that, until its calls are a small part of a step.
_ARITHMETIC_PER_CALLS = 20
_MOST_STACK_BYTES = 64 * 2**20
_WIDEST = 256
_FLOPS = 80e9
_FLOPS_PER_PRODUCT = 6  # two forward, four backward
_ELEMENT_SECONDS = 4e-9
_LEAST_ELEMENT_SECONDS = 2e-9
_TENSOR_SECONDS = 50e-6  # the calls that one tensor of a whole stack causes in a step
_MOST_FLAT_ELEMENTS = 2**19  # in the whole stack; beyond this, the calls that flattening saves do not matter
_TELL_TENSORS_APART = (*PATTERN_OPTIONS, "clip_norm", "clip_norm_per_tensor", "cautious")


@dataclass(frozen=True)
class Cost:
    """Seconds on one core, for trials that could stack."""

    size: Size
    steps: int
    is_stackable: bool

    def width(self, on_gpu: bool = False) -> int:
        """Return the most trials that a stack should have."""
        if not self.is_stackable:
            return 1
        trial_bytes = max(1, self.size.bytes_in_training)
        fitting = (_GPU_STACK_BYTES if on_gpu else _STACK_BYTES) // trial_bytes
        if not on_gpu and self.size.parameters:
            sharing = math.ceil(_ARITHMETIC_PER_CALLS * self._call_seconds() / self.step_seconds())
            fitting = max(fitting, min(sharing, _MOST_STACK_BYTES // trial_bytes))
        return min(_WIDEST, max(1, fitting))

    def _call_seconds(self) -> float:
        """Return the overhead of a stack's step, which does not depend on its width."""
        return _TENSOR_SECONDS * max(2, len(self.size.tensors))

    def _product_seconds(self) -> float:
        return self.size.products * self.size.batch * _FLOPS_PER_PRODUCT / _FLOPS

    def _elements(self) -> float:
        return self.size.parameters + self.size.activations * self.size.batch / 2

    def step_seconds(self) -> float:
        """Return the time for the arithmetic of one trial's step. The update makes several passes."""
        return self._product_seconds() + (self._elements() + self.size.parameters) * _ELEMENT_SECONDS

    def least_step_seconds(self) -> float:
        """Return the time for that arithmetic if it passed over each element only once."""
        return self._product_seconds() + self._elements() * _LEAST_ELEMENT_SECONDS

    def seconds(self, trials: int) -> float:
        stacks = math.ceil(trials / self.width())
        return self.steps * (trials * self.step_seconds() + stacks * self._call_seconds())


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
    """Return the runner that one of the stack's trials would get alone on a CPU."""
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

        would_stack = self.count > 1 and self.cost.width(self.on_gpu) > 1
        if self.spec.optimizer.user_code:
            self.findings = rehearse_rule(self.specs, would_stack, would_flatten=self._can_flatten(trials=1))
        if self.spec.problem.user_code and would_stack and self.findings.is_stackable:
            self.findings = rehearse_problem(self.specs, datasets.get(self.spec.data.choice))
        self.cost = replace(self.cost, is_stackable=self.findings.is_stackable)

    def runner(self, trials: int) -> str:
        if self.rule is None:
            return "foreign"
        return "flat" if self._can_flatten(trials) else "eager"

    def cuda_runner(self) -> str:
        if self.rule is None:
            return "foreign"
        return "graphed" if self.spec.train.compile is not False and self._can_replay() else "eager"

    def _can_replay(self) -> bool:
        """Return whether the step can be recorded once and then repeated."""
        return not (self.spec.problem.user_code or self.findings.needs_floats or self.findings.draws)

    def _can_flatten(self, trials: int) -> bool:
        return suits_flat(self.spec, trials) and not (self.on_gpu or self.findings.sees_shapes)
