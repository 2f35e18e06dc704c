"""What planning needs to know of a model."""

import math
from dataclasses import dataclass

Shape = tuple[int, ...]  # the sizes of a tensor's axes
FLOAT_BYTES = 4  # of a float32


@dataclass(frozen=True)
class Size:
    tensors: dict[str, Shape]  # those that are trained
    roles: dict[str, str]
    batch: int  # examples in one update
    activations: int  # values kept for one example
    products: int  # multiply-adds for one example

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.tensors.values()))

    @property
    def bytes_in_training(self) -> int:
        """Weights, gradients and two moments; activations and their gradients."""
        return FLOAT_BYTES * (4 * self.parameters + 2 * self.activations * self.batch)
