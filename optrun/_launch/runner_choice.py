"""The one place that chooses how a stack runs. `_engine/trainer.py` makes the runner that is chosen."""

from collections.abc import Sequence
from dataclasses import replace

from optrun._base.errors import InputError
from optrun._data import Datasets
from optrun._engine.protocol import Findings
from optrun._launch import machine
from optrun._launch.cost import Cost
from optrun._rules.patterns import PATTERN_OPTIONS
from optrun._spec.spec import TrialSpec
from optrun._store.plan import StackPlan

_MOST_FLAT_ELEMENTS = 2**19  # in the whole stack; beyond this, the calls that flattening saves do not matter
_TELL_TENSORS_APART = (*PATTERN_OPTIONS, "clip_norm", "clip_norm_per_tensor", "cautious")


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
        self.spec, self.count, self.is_local = specs[0], len(specs), is_local
        self.rule = self.spec.optimizer.rule
        device = self.spec.device
        self.on_gpu = machine.gpus(device) > 0 if is_local else device not in ("auto", "cpu")
        self.cost = Cost(self.spec.problem.size, self.spec.timing.steps, is_stackable=self.rule is not None)
        self.findings = Findings()
        if self.rule and (self.spec.optimizer.user_code or self.spec.problem.user_code):
            self._rehearse(specs, datasets)
        self.notes = [self.findings.note] if self.findings.note and self.count > 1 else []

    def _rehearse(self, specs: Sequence[TrialSpec], datasets: Datasets) -> None:
        from optrun._engine.rehearsal.problem import rehearse_problem
        from optrun._engine.rehearsal.rule import rehearse_rule

        would_stack = self.count > 1 and self.cost.width("gpu" if self.on_gpu else "eager") > 1
        if self.spec.optimizer.user_code:
            self.findings = rehearse_rule(specs, would_stack, would_flatten=self._can_flatten(trials=1))
        if self.spec.problem.user_code and would_stack and self.findings.is_stackable:
            self.findings = rehearse_problem(specs, datasets.get(self.spec.data.choice))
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
            usual = machine.usual_compiler()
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
