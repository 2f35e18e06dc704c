"""The training loss on some fixed examples, for probes to differentiate."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from optrun._models.protocol import Weights
    from optrun._problems.base import Objective


class Sample(ABC):
    """A fixed set of examples. The defaults suit a problem that is one function, without examples."""

    count = 1  # of examples
    population = 1  # from which those were taken
    together = 1  # examples that have a loss only as a batch, as under batch normalisation
    is_stackable = True  # whether `losses` takes any number of trials
    added_variance = 0.0  # of noise that training adds to a gradient, summed over its elements

    @abstractmethod
    def losses(self, weights: "Weights", indices: "Tensor") -> tuple["Tensor", list["Tensor"]]:
        """Return each trial's loss on the examples `indices` [trials or 1, count], and the graph's leaves."""

    def follow(self, trained: "Objective") -> None:  # noqa: B027
        """Catch up with anything beside the weights that training has changed."""
