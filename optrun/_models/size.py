"""What a spec knows of a model: its size, which planning goes by, and the traits of the user's module."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

Shape = tuple[int, ...]  # the sizes of a tensor's axes
FLOAT_BYTES = 4  # of a float32
# Accumulated batches pass through the model together, which is faster, until they hold this many values.
_PASS_ACTIVATIONS = 2**20


@dataclass(frozen=True)
class Size:
    tensors: dict[str, Shape]  # those that are trained
    roles: dict[str, str]  # of those tensors
    activations: int  # values computed for one example
    products: int  # multiply-adds for one example
    recomputed: int = 0  # how many fewer activations are held at a time, thanks to train.recompute
    predictions: int = 1  # for one example: on text, one for each token
    logits: int = 0  # of one window of text. With a large vocabulary, they outweigh all else
    banks: tuple[str, ...] = ()  # tensors that hold one matrix for each expert
    base_shapes: dict[str, Shape] = field(default_factory=dict)  # under muP, those at the base width
    batch: int = 1  # examples in one update
    at_once: int = 1  # of those, the most in one forward and backward pass

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.tensors.values()))

    @property
    def step_products(self) -> int:
        """The multiply-adds of one update's forward passes."""
        return self.products * self.batch

    @property
    def activation_bytes(self) -> int:
        """The memory of the activations that torch holds in one pass, and of their gradients.

        The logits count twice, since the loss holds their log-softmax too.
        """
        return FLOAT_BYTES * 2 * (self.activations + self.logits - self.recomputed) * self.at_once

    @property
    def bytes_in_training(self) -> int:
        """The memory of weights, gradients and two moments, and of activations."""
        return FLOAT_BYTES * 4 * self.parameters + self.activation_bytes

    def with_batches(self, batch_size: int, accumulate: int, may_join: bool) -> "Size":
        fitting = _PASS_ACTIVATIONS // max(1, self.activations * batch_size) if may_join else 1
        together = min(accumulate, max(1, fitting))
        return replace(self, batch=batch_size * accumulate, at_once=batch_size * together)


@dataclass(frozen=True)
class Traits:
    """What trying the user's module has shown."""

    is_lazy: bool = False  # it makes tensors when it is first called
    is_cached: bool = False  # the user's function gives the same tensors again
    is_held_outside: bool = False  # the user's code keeps a reference to each instance, as in a global
    mixes_examples: bool = False  # in training, an example's outputs depend on the rest of its batch


class Inspection(NamedTuple):
    size: Size
    traits: Traits = Traits()
    given_outputs: int | None = None  # None if the module fails, which its trials then show
    refusal: str | None = None
