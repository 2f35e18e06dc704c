"""The loss on some fixed examples, for probes to differentiate."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from optrun._models.protocol import Result, Weights


class Sample(ABC):
    """The defaults are those of a problem that is one function, without examples."""

    count = 1  # of examples
    population = 1  # from which those were taken
    added_variance = 0.0  # of noise that training adds to a gradient, summed over its elements

    @abstractmethod
    def losses(self, weights: "Weights", places: "Tensor") -> "Tensor":
        """Each trial's mean over the examples at `places` [trials or 1, examples]."""

    def holding(self, weights: "Weights", work: "Callable[[], Result]") -> "Result":
        """Do `work`, which differentiates `losses` at these weights."""
        return work()
