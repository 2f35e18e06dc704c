"""The user's `torch.nn.Module`: making it, trying it, and training it as a model."""

from dataclasses import dataclass
from typing import NamedTuple

from optrun._models.size import Size


@dataclass(frozen=True)
class Traits:
    """What trying the module has shown. It travels in the spec, so this file imports no torch."""

    is_lazy: bool = False  # it makes tensors when it is first called
    is_cached: bool = False  # the user's function gives the same tensors again
    is_held_outside: bool = False  # the user's code keeps a reference to each instance, as in a global
    mixes_examples: bool = False  # in training, an example's outputs depend on the rest of its batch


class Inspection(NamedTuple):
    size: Size
    traits: Traits = Traits()
    given_outputs: int | None = None  # None if the module fails, which its trials then show
    refusal: str | None = None
