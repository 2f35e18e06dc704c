"""What a search is: given its space and the results so far, it proposes points."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from optrun._schema.interval import Interval, sobol_points

Values = dict[str, Any]  # a point of the space, by key


class Result(NamedTuple):
    values: Values
    loss: float | None  # its mean score, signed so that lower is better. None if it diverged or failed
    trial: int  # the number of its first trial


@dataclass
class Search(ABC):
    """It keeps no state. Each round is told everything anew, so a resumed search goes on the same."""

    ranges: Mapping[str, Interval]
    budget: int  # of points
    seed: int

    def notes(self) -> list[str]:
        """Return what a user should know who asks for this search."""
        return []

    @abstractmethod
    def propose(self, best_first: Sequence[Result], tried: int) -> list[Values]:
        """Return the points of the next round. `tried` counts the earlier ones, repeats included."""


class Sobol(Search):
    """Quasi-random points, all in one round."""

    def propose(self, best_first: Sequence[Result], tried: int) -> list[Values]:
        return sobol_points(self.ranges, self.budget, self.seed)[tried:]
