"""`search.method=bayes`: a round of Sobol's points, and then rounds of Thompson sampling near the best."""

from collections.abc import Sequence

import numpy as np

from optrun._schema.interval import sobol_points
from optrun._study.searches.base import Result, Search, Values
from optrun._study.searches.score_model import ScoreModel

_FEW_KEYS = 2
# The sizes of the first round and of later ones. No budget changes them, so a larger one extends a smaller.
# With many keys, the model needs more points to begin with, and then gains from more rounds.
_ROUNDS_OF_FEW, _ROUNDS_OF_MANY = (8, 8), (16, 4)
_GROWTH, _LARGEST_ROUND = 6, 64  # a long search has rounds of a sixth of what it has tried
# With many keys, most points would have one at an extreme. So the first round keeps this far from each end.
_MARGIN = 0.1

_MOST_DRAWN = 2048  # random places near the best
_SHORTLISTED = 200  # the most promising of them. Thompson sampling costs the cube of this
_RADII = (0.05, 0.35)  # the spreads of those places, as shares of a range


class Bayes(Search):
    @property
    def _has_few_keys(self) -> bool:
        return len(self.ranges) <= _FEW_KEYS

    def _size_of_round(self, tried: int) -> int:
        first, later = _ROUNDS_OF_FEW if self._has_few_keys else _ROUNDS_OF_MANY
        return min(max(later, tried // _GROWTH), _LARGEST_ROUND) if tried else first

    def notes(self) -> list[str]:
        if self.budget > (first := self._size_of_round(tried=0)):
            return []
        return [f"search.method=bayes starts with {first} of Sobol's points. Raise search.trials."]

    def propose(self, best_first: Sequence[Result], tried: int) -> list[Values]:
        count = self._size_of_round(tried)
        if any(result.loss is not None for result in best_first):
            points = self._near_the_best(best_first, count, np.random.default_rng([self.seed, tried]))
        else:
            margin = 0 if tried or self._has_few_keys else _MARGIN
            points = sobol_points(self.ranges, tried + count, self.seed, margin)[tried:]
        return points[: self.budget - tried]

    def _near_the_best(self, results: Sequence[Result], count: int, rng: np.random.Generator) -> list[Values]:
        """Draw the scores of nearby places from the model `count` times, and take the best of each draw."""
        model = ScoreModel(self.ranges, results)
        centre = model.place_of(model.best_of(results))
        # The shortlist has about the better half along each key but one, so it never shrinks to a point.
        drawn = min(_MOST_DRAWN, _SHORTLISTED * 2 ** (len(centre) - 1))
        steps = rng.normal(size=(drawn, len(centre))) * rng.uniform(*_RADII, size=(drawn, 1))
        places = np.clip(centre + steps, 0, 1)
        shortlist = self._first_distinct(places[np.argsort(model.expected(places))])
        picks: list[int] = []
        for losses in model.draw(shortlist, count, rng):
            losses[picks] = np.inf
            picks.append(int(losses.argmin()))
        return [self._at(shortlist[pick]) for pick in picks]

    def _first_distinct(self, places: np.ndarray) -> np.ndarray:
        """Of the places that round to one point, or that were clipped to it, one is enough."""
        by_point: dict[str, np.ndarray] = {}
        for place in places:
            by_point.setdefault(repr(self._at(place)), place)
            if len(by_point) == _SHORTLISTED:
                break
        return np.array(list(by_point.values()))

    def _at(self, place: np.ndarray) -> Values:
        shares = dict(zip(sorted(self.ranges), place.tolist(), strict=True))
        return {key: interval.at(shares[key]) for key, interval in self.ranges.items()}
