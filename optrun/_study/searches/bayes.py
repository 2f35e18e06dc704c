"""`search.method=bayes`: after a first round of Sobol's points, Optuna proposes each further round."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from optrun._base.errors import InputError
from optrun._schema.interval import sobol_points
from optrun._study.searches.base import Result, Search, Values

_ROUND = 8  # points, so that they train together. No budget changes it, so a larger one extends a smaller
_GROWTH = 4  # a long search has rounds of a quarter of what it has tried
_MOST_FOR_A_GAUSSIAN_PROCESS = 200  # it proposes better than TPE, but its cost grows with the cube


class Bayes(Search):
    def check(self) -> list[str]:
        if not find_spec("optuna"):
            raise InputError(
                "search.method=bayes needs Optuna: install optrun's extra `bayes`, or pip install optuna."
            )
        if self.budget <= _ROUND:
            return [f"search.method=bayes starts with {_ROUND} of Sobol's points. Raise search.trials."]
        return []

    def propose(self, best_first: Sequence[Result], tried: int) -> list[Values]:
        count = min(max(_ROUND, tried // _GROWTH), self.budget - tried)
        if all(result.score is None for result in best_first):
            return sobol_points(self.ranges, tried + count)[tried:]
        return self._ask_optuna(best_first, count, seed=tried)

    def _ask_optuna(self, best_first: Sequence[Result], count: int, seed: int) -> list[Values]:
        """Optuna is told ranks, in which a diverged trial is simply the worst. It would ignore a NaN."""
        with _quiet_optuna() as optuna:
            # Both keep each proposal away from those of the same round.
            if len(best_first) <= _MOST_FOR_A_GAUSSIAN_PROCESS:
                sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=0)
            else:
                sampler = optuna.samplers.TPESampler(
                    seed=seed, n_startup_trials=0, multivariate=True, constant_liar=True
                )
            study = optuna.create_study(sampler=sampler)
            space = {key: optuna.distributions.FloatDistribution(0, 1) for key in sorted(self.ranges)}
            for rank, result in sorted(enumerate(best_first), key=lambda pair: pair[1].trial):
                shares = {key: span.middle_of(result.values[key]) for key, span in self.ranges.items()}
                value = len(best_first) if result.score is None else rank
                study.add_trial(optuna.create_trial(params=shares, distributions=space, value=value))
            asked = [study.ask(space).params for _ in range(count)]
        return [{key: span.at(shares[key]) for key, span in self.ranges.items()} for shares in asked]


@contextmanager
def _quiet_optuna() -> Iterator[Any]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield optuna
    finally:
        optuna.logging.set_verbosity(verbosity)
