"""Chooses how a stack runs: its runner, which `_engine/trainer.py` makes, and what computes its gradients."""

import math
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._data import Datasets
from optrun._engine.protocol import Findings
from optrun._launch import cost, machine
from optrun._native import build
from optrun._spec.spec import TrialSpec, scaled_roles
from optrun._store.plan import StackPlan

_MOST_FLAT_ELEMENTS = 2**20  # in the whole stack; beyond this, the calls that flattening saves do not matter
_TELL_TENSORS_APART = ("adamw_for", "clip_norm_per_tensor", "cautious", "hyperball")
_SECONDS_WORTH_A_COMPILER = 20  # of work on one core


def suits_flat(spec: TrialSpec, trials: int, scaled: Collection[str] = ()) -> bool:
    """Return whether the model's tensors may be joined into one vector, as far as the configuration says."""
    rule, size = spec.optimizer.rule, spec.problem.size
    if not rule or spec.problem.user_code:
        return False
    shared, groups = rule.shared_values(spec.optimizer.options), spec.tensors_treated_alike(scaled)
    return (
        rule.elementwise
        and not (rule.noisy or rule.after_step or rule.period)
        and not any(shared.get(name) for name in _TELL_TENSORS_APART)
        and size.parameters * trials <= _MOST_FLAT_ELEMENTS
        and len(groups) < len(size.tensors)
        # If every tensor were one number, a checkpoint could not tell scalar state from elementwise state.
        and all(any(math.prod(size.tensors[name]) > 1 for name in names) for names in groups)
    )


def runner_alone(stack: StackPlan, spec: TrialSpec) -> str:
    """Return the runner that one of the stack's trials would get alone on a CPU."""
    rehearsal_refused = stack.runner == "eager" and suits_flat(spec, len(stack.trials))
    return "flat" if suits_flat(spec, trials=1) and not rehearsal_refused else "eager"


class RunnerChoice:
    """Chooses the runners for trials that differ only in numbers, schedule and seed."""

    def __init__(self, specs: Sequence[TrialSpec], datasets: Datasets, is_local: bool) -> None:
        self.specs, self.spec, self.count, self.is_local = specs, specs[0], len(specs), is_local
        self.rule, self.scaled = self.spec.optimizer.rule, scaled_roles(specs)
        device = self.spec.device
        self.on_gpu = machine.gpus(device) > 0 if is_local else device not in ("auto", "cpu")
        self.findings, self.notes = Findings(), list[str]()
        size = self.spec.problem.size
        is_native = not self.on_gpu and self._wants_kernels()
        updated = (
            self.spec.tensors_treated_alike(self.scaled) if self._can_flatten(trials=1) else size.tensors
        )
        passes = self.spec.steps_to_take * self.spec.gradients_per_step
        self.cost = cost.Cost(size, passes, self.rule is not None, is_native, len(updated))
        if is_native and is_local and not build.compiler():
            self._do_without_compiler()
        if self.rule and (self.spec.optimizer.user_code or self.spec.problem.user_code):
            self._rehearse(datasets)
        if self.findings.note and self.count > 1:
            self.notes.append(self.findings.note)

    def _wants_kernels(self) -> bool:
        asked, size = self.spec.train.compile, self.spec.problem.size
        if reason := self._why_no_kernel():
            if asked is True:
                self.notes.append(f"Some trials are not compiled: {reason}.")
            return False
        if asked == "auto":
            return not (cost.torch_is_as_quick(size) or cost.kernels_need_more_memory(size, threads=1))
        if asked is True:
            needed = size.bytes_in_training + cost.scratch_bytes(size)
            limits.check_memory("With train.compile=true, this model", needed, "Try train.compile=auto.")
        return asked is True

    def _why_no_kernel(self) -> str | None:
        if not self.spec.problem.has_kernel:
            return (
                "the native kernels serve linear, mlp, gpt and llama, with a built-in loss and no transform"
            )
        if self.spec.train.precision != "float32":
            return "the native kernels compute in float32"
        if self.spec.train.create_graph:
            return "the native kernels have no second derivatives, which train.create_graph asks for"
        return "Windows has no native kernels" if self.is_local and sys.platform == "win32" else None

    def _do_without_compiler(self) -> None:
        if self.spec.train.compile is True:
            raise InputError(f"train.compile=true: it needs a C compiler, and {build.why_no_compiler()}.")
        self.cost = replace(self.cost, is_native=False)
        if self.cost.seconds(self.count) > _SECONDS_WORTH_A_COMPILER:
            self.notes.append(f"With a C compiler this would train faster, but {build.why_no_compiler()}.")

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

    def is_native(self, threads: int) -> bool:
        """Return whether the native kernels serve a stack on so many threads, which each need scratch."""
        size = self.cost.size
        if self.spec.train.compile == "auto":
            return self.cost.is_native and not cost.kernels_need_more_memory(size, threads)
        return self.cost.is_native and threads * cost.scratch_bytes(size) <= limits.memory()

    def cuda_runner(self) -> str:
        if self.rule is None:
            return "foreign"
        return "graphed" if self.spec.train.compile is not False and self._can_replay() else "eager"

    def _can_replay(self) -> bool:
        """Return whether the step can be recorded once and then repeated."""
        return not (self.spec.problem.user_code or self.findings.needs_floats or self.findings.draws)

    def _can_flatten(self, trials: int) -> bool:
        return suits_flat(self.spec, trials, self.scaled) and not (self.on_gpu or self.findings.sees_shapes)
