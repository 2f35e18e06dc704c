"""A rough model of what training costs, in seconds on one core."""

import math
from dataclasses import dataclass

from optrun._models.size import Size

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


@dataclass(frozen=True)
class Cost:
    """The cost of trials that could share a stack. `mode` is eager or compiled, and for `width` also gpu."""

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
