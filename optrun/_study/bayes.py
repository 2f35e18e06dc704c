"""`search.method=bayes`: after a first round of Sobol's points, Optuna proposes each further round.

Optuna is told everything anew for each round, from the folder, so a search needs no state to resume.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from optrun._analysis.pooling import Setting, settings_of
from optrun._analysis.ranking import ranked
from optrun._base.errors import InputError
from optrun._config.crossing import Point, ranges_in
from optrun._config.draft import Draft
from optrun._config.request import Request
from optrun._config.resampling import recipe_of, resampled
from optrun._schema.metrics import METRICS, Metric
from optrun._spec.interval import Interval, sobol_points
from optrun._spec.maker import SpecMaker
from optrun._store.folder import RunFolder
from optrun._store.plan import PlannedTrial
from optrun._store.trial import trials_in
from optrun._study.first_round import FirstRound

ROUND = 8  # trials, so that they still make stacks. No budget changes it, so a larger one extends a smaller
_GROWTH = 4  # a long search has rounds of a quarter of what it has tried
_MOST_FOR_A_GAUSSIAN_PROCESS = 200  # it proposes better than TPE, but its cost grows with the cube
Values = dict[str, Any]


def begin(first: FirstRound, request: Request, points: Sequence[Point], drafts: Sequence[Draft]) -> None:
    """Cut Sobol's trials of these points, which are all checked by now, down to a first round."""
    budget = request.settings.search.trials
    if request.settings.search.method != "bayes" or not any(map(ranges_in, points)):
        return
    if not find_spec("optuna"):
        raise InputError(
            "search.method=bayes needs Optuna: install optrun's extra `bayes`, or pip install optuna."
        )
    if budget <= ROUND:
        request.notes.append(
            f"search.method=bayes starts with {ROUND} of Sobol's points. Raise search.trials."
        )
    trials, specs = first.trials, first.specs
    first.trials, first.specs = [], []
    places: dict[str, int] = {}
    start = 0
    for point in points:
        count, place = 1, None
        if ranges := ranges_in(point):
            # Points that differ only in their seed are one search, for the best mean.
            key = repr(([each for each in point if each.key != "seed"], trials[start].candidate))
            count, place = budget, places.setdefault(key, len(places))
            if place == len(first.searches):
                stored = {key: vars(each) for key, each in ranges.items()}
                first.searches.append({"ranges": stored, "budget": budget, "seeds": []})
            first.searches[place]["seeds"].append({"trial": len(first.trials), **recipe_of(drafts[start])})
        kept = slice(start, start + min(count, ROUND))
        first.trials += [replace(each, search=place) for each in trials[kept]]
        first.specs += specs[kept]
        start += count


def next_round(folder: RunFolder, maker: SpecMaker) -> list[PlannedTrial]:
    return [trial for place in range(len(folder.plan.searches)) for trial in _round_of(folder, place, maker)]


def _round_of(folder: RunFolder, place: int, maker: SpecMaker) -> list[PlannedTrial]:
    plan, search = folder.plan, folder.plan.searches[place]
    ranges = {key: Interval(**fields) for key, fields in search["ranges"].items()}
    numbers = [number for number, trial in enumerate(plan.trials) if trial.search == place]
    candidate = plan.trials[numbers[0]].candidate
    metric = plan.ranking
    if plan.comparison and candidate is not None:
        metric = METRICS[plan.comparison.candidates[candidate].rank_by]
    done = len(numbers) // len(search["seeds"])
    if (count := min(max(ROUND, done // _GROWTH), search["budget"] - done)) <= 0:
        return []

    def trials_at(values: Values) -> list[PlannedTrial]:
        return [resampled(plan.trials[each["trial"]], each, values, maker) for each in search["seeds"]]

    settings, trials = (
        ranked(settings_of([trial for trial in trials_in(folder) if trial.planned.search == place]), metric),
        [],
    )
    tried = [{key: each.keys[key] for key in ranges} for each in settings]
    spare = sobol_points(ranges, done + count)[done:]
    proposed = spare if settings[0].mean(metric) is None else _propose(ranges, settings, metric, count, done)
    for values, sobols in zip(proposed, spare, strict=True):
        made = []
        if values not in tried:
            with suppress(InputError):  # an end of a range may be no valid value
                made = trials_at(values)
        trials += made or trials_at(sobols)
        tried.append(values if made else sobols)
    return trials


def _propose(
    ranges: Mapping[str, Interval], best_first: Sequence[Setting], metric: Metric, count: int, seed: int
) -> list[Values]:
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
        space = {key: optuna.distributions.FloatDistribution(0, 1) for key in sorted(ranges)}
        for rank, setting in sorted(enumerate(best_first), key=lambda pair: pair[1].trials[0].number):
            shares = {key: each.middle_of(setting.keys[key]) for key, each in ranges.items()}
            value = len(best_first) if setting.mean(metric) is None else rank
            study.add_trial(optuna.create_trial(params=shares, distributions=space, value=value))
        asked = [study.ask(space).params for _ in range(count)]
    return [{key: each.at(shares[key]) for key, each in ranges.items()} for shares in asked]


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
