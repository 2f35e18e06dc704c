"""A rough model of what a step costs on one core, in torch and in the native kernels."""

import math
from dataclasses import dataclass

from optrun._models.size import FLOAT_BYTES, Size

# The working set of one stack. Its trials share the overhead of a step.
_STACK_BYTES = 8 * 2**20
_NATIVE_STACK_BYTES = 4 * 2**20
_GPU_STACK_BYTES = 2**30
# A model of many tensors goes past that, until its calls are a small part of a step.
_ARITHMETIC_PER_CALLS = 20
_MOST_STACK_BYTES = 64 * 2**20
_WIDEST = 256
_FLOPS, _NATIVE_FLOPS = 80e9, 140e9
_FLOPS_PER_PRODUCT = 6  # two forward, four backward
_ELEMENT_SECONDS = 2e-9  # for one pass over a weight or an activation
_TENSOR_SECONDS = 50e-6  # the calls that one tensor of a whole stack causes in a step

_TILE = 32  # examples or tokens that the kernels compute together
_LARGEST_NATIVE_MATRIX = 2**18
_THIN_SIDE = 128  # a matrix with a side this short suits the kernels at any size, as an embedding does
_SHORTEST_NATIVE_CONTEXT = 6
_FEWEST_OUTPUTS_PER_INPUT, _MANY_INPUTS = 8, 2**13
_SPARE_BYTES = 32 * 2**20  # a tenth of what Python and torch take


def torch_is_as_quick(size: Size) -> bool:
    """Return whether the kernels would gain nothing on this model."""
    matrices = [shape for shape in size.tensors.values() if len(shape) == 2]
    # The kernels read each weight again for each tile, where torch blocks a large product for the cache.
    if any(math.prod(shape) > _LARGEST_NATIVE_MATRIX and min(shape) > _THIN_SIDE for shape in matrices):
        return True
    if "embedding" in size.roles.values():  # a short window leaves most lanes empty
        return size.predictions < _SHORTEST_NATIVE_CONTEXT
    # They gather a batch again for each trial, which is most of the work if there are few outputs.
    features = matrices[0][1]
    return size.products < _FEWEST_OUTPUTS_PER_INPUT * features and features * size.batch > _MANY_INPUTS


def scratch_bytes(size: Size) -> int:
    """Return about the most memory that the kernels take for each thread."""
    # Their own copy of the gradients has rows of whole tiles, and a vector's has a tile for each element.
    shapes = [(*shape, 1)[:2] for shape in size.tensors.values()]
    gradients = sum(rows * math.ceil(columns / _TILE) * _TILE for rows, columns in shapes)
    per_prediction = size.activations // size.predictions
    columns = math.ceil(size.predictions / _TILE) * _TILE
    widest = max(max(shape) for shape in shapes)
    return FLOAT_BYTES * (gradients + 2 * per_prediction * columns + 2 * widest * _TILE)


def kernels_need_more_memory(size: Size, threads: int) -> bool:
    """Return whether their scratch outweighs the batch's activations, which only torch holds."""
    return threads * scratch_bytes(size) > size.activation_bytes + _SPARE_BYTES


@dataclass(frozen=True)
class Cost:
    """Seconds on one core, for trials that could stack."""

    size: Size
    passes: int  # forward and backward, so two for each step with SAM
    is_stackable: bool
    is_native: bool
    updated_tensors: int  # on which the rule is called, after joining

    def width(self, on_gpu: bool = False) -> int:
        """Return the most trials that a stack should have."""
        if not self.is_stackable:
            return 1
        trial_bytes = max(1, self.size.bytes_in_training)
        fitting = (_GPU_STACK_BYTES if on_gpu else _STACK_BYTES) // trial_bytes
        if self.is_native:  # the kernels hold the activations of only one trial at a time
            fitting = _NATIVE_STACK_BYTES // (trial_bytes - self.size.activation_bytes)
        if not on_gpu and self.size.parameters:
            sharing = math.ceil(_ARITHMETIC_PER_CALLS * self._call_seconds() / self.step_seconds())
            # Activations always count here, since torch takes over on a machine without a compiler.
            fitting = min(max(fitting, sharing), _MOST_STACK_BYTES // trial_bytes)
        return min(_WIDEST, max(1, fitting))

    def _call_seconds(self) -> float:
        """Return the overhead of a stack's step, which does not depend on its width."""
        return _TENSOR_SECONDS * (self.updated_tensors if self.is_native else max(2, len(self.size.tensors)))

    def step_seconds(self) -> float:
        """Return the time for the arithmetic of one trial's step."""
        size = self.size
        flops, activations = size.step_products * _FLOPS_PER_PRODUCT, size.activations * size.batch
        if self.is_native:  # a tile's activations stay in cache
            return flops / _NATIVE_FLOPS + (size.parameters + activations / 4) * _ELEMENT_SECONDS
        return flops / _FLOPS + (4 * size.parameters + activations) * _ELEMENT_SECONDS

    def seconds(self, trials: int) -> float:
        stacks = math.ceil(trials / self.width())
        return self.passes * (trials * self.step_seconds() + stacks * self._call_seconds())
