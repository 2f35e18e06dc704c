"""The first round of a comparison: who is compared with whom, each with an equal budget for tuning."""

import operator
from collections.abc import Sequence
from typing import Any

from optrun._analysis.keys import WORKLOAD, describe, distinguishing, grouped, keys_in, text_of
from optrun._base import limits
from optrun._base.errors import InputError, shorten, suggest
from optrun._config.overrides import Point, parse, ranges_in
from optrun._config.request import Request
from optrun._schema import presets
from optrun._schema.metrics import METRICS, RANKINGS, Metric, common_ranking
from optrun._spec.assignment import spell
from optrun._spec.maker import SpecMaker, optimizer_of
from optrun._spec.spec import TrialSpec
from optrun._store.plan import PlannedCandidate, PlannedComparison, Scoring
from optrun._study import fresh_seeds, rounds
from optrun.schedules._schedule import find_curve

Name = dict[str, Any]


def first_round(request: Request, maker: SpecMaker) -> rounds.FirstRound:
    request.refuse(("plot",), "a comparison")
    settings, points = request.settings.compare, request.points()
    names = list(map(_name_of, points))
    workload_keys = [WORKLOAD] if WORKLOAD in keys_in(names) else []
    group_keys = [*workload_keys]
    if settings.by is not None and settings.by not in group_keys:
        group_keys.append(settings.by)
    lengths = 1 if settings.baseline is None else 1 + len(fresh_seeds.DIVISORS)
    _check_candidates(names, group_keys, request.settings.search.trials + settings.seeds * lengths)
    groups = _places_by(names, group_keys)
    baselines = _baselines(request, names, groups)

    points = [_with_search_space(request, point) for point in points]
    first = rounds.first_round(request, points, maker, are_candidates=True)
    tunings = grouped(first.specs, lambda spec: spec.planned.candidate)
    rankings: dict[int, Metric] = {}
    for places in _places_by(names, workload_keys):
        rankings |= dict.fromkeys(places, _ranking_for([tunings[place][0] for place in places]))
    planned = []
    for place, (name, point, (spec, *_)) in enumerate(zip(names, points, tunings, strict=True)):
        scoring, rank_by = _scoring(spec, maker), rankings[place].name
        planned.append(PlannedCandidate(name, ranges_in(point), place in baselines, rank_by, scoring))
        planned[-1].can_be_shortened = fresh_seeds.can_be_shortened(spec)
    for places in groups:
        candidate = planned[places[0]]
        metric = METRICS[candidate.scoring[candidate.rank_by].metric]
        rounds.check_one_scale([spec for place in places for spec in tunings[place]], metric)
    if baselines:
        first.caveats += fresh_seeds.check_shorter_runs(first.specs, maker)
    seeds = settings.seeds if any(spec.follows_seed for spec in first.specs) else 1
    first.comparison = PlannedComparison(planned, group_keys, seeds)
    return first


def _name_of(point: Point) -> Name:
    return {swept.key: swept.values[0] for swept in point if swept.is_sweep and not swept.interval}


def _baselines(request: Request, names: list[Name], groups: list[list[int]]) -> list[int]:
    """Return each group's baseline. null names a candidate only if it was typed, and one has that value."""
    given = request.settings.compare.baseline
    is_typed = any(assignment.key == "compare.baseline" for assignment in request.assignments)
    if given is None and not (is_typed and any(None in name.values() for name in names)):
        return []
    return [group[_find_baseline(given, [names[place] for place in group])] for group in groups]


def _with_search_space(request: Request, point: Point) -> Point:
    """Add the presets' ranges for the keys that the user left alone."""
    [draft] = request.drafts([point], samples=1)
    space = dict(draft.search_space)
    for variation in optimizer_of(draft.config).variations:
        if not variation.uses("value"):
            space.pop(f"optimizer.{variation.key}", None)
    target = draft.config["scheduler"]["_target_"]
    if not presets.is_import_path(target) and find_curve(target).absolute:
        space.pop("optimizer.lr", None)
    untouched = [key for key in space if key not in draft.keys_set]
    added = [parse(f"{key}={space[key]}", request.composer.choices) for key in untouched]
    for assignment in added:
        if not assignment.interval:
            expected = "interval(a,b) or tag(log,interval(a,b))"
            raise InputError(f"_search_ of {assignment.key}: expected {expected}.")
    return [*point, *added]


def _ranking_for(specs: Sequence[TrialSpec]) -> Metric:
    """Return the metric that ranks all the candidates of one workload, which must also be scored alike."""
    ranking = common_ranking(spec.planned.rank_by for spec in specs)
    score, *others = dict.fromkeys(spec.problem.score_for(ranking) for spec in specs)
    if others:
        raise InputError(
            f"Some candidates are scored by {score.name} and some by {others[0].name}. "
            "Compare them in separate commands."
        )
    for spec in specs:
        if reason := spec.problem.why_unmeasured(score):
            raise InputError(f"A comparison is scored by {score.name}, and {reason}.")
    return ranking


def _scoring(spec: TrialSpec, maker: SpecMaker) -> dict[str, Scoring]:
    """Return how a candidate is scored, for each metric that may rank it."""
    problem, data = spec.problem, maker.datasets.get(spec.data.choice)
    scores = {ranking.name: problem.score_for(ranking) for ranking in RANKINGS if ranking in problem.metrics}
    return {
        name: Scoring(score.name, problem.diverged_score(score, data))
        for name, score in scores.items()
        if score in problem.metrics
    }


def _places_by(names: Sequence[Name], keys: Sequence[str]) -> list[list[int]]:
    """Return the places of the names that agree in these keys."""
    return grouped(range(len(names)), lambda place: text_of(names[place], keys))


def _check_candidates(names: Sequence[Name], group_keys: Sequence[str], trials_for_one: int) -> None:
    keys = keys_in(names)
    if "seed" in keys:
        raise InputError("seed: a comparison picks fresh seeds itself. Set how many with compare.seeds.")
    for key in group_keys:
        if not all(key in name for name in names):
            raise InputError(f"compare.by={key}: that key has no list of values. {suggest(key, keys)}")
    if len(names) > limits.CANDIDATES:
        raise InputError(
            f"This comparison has {len(names):,} candidates, and the limit is {limits.CANDIDATES}."
        )
    if any(len(group) < 2 for group in _places_by(names, group_keys)):
        aside = " Workloads are not candidates." if WORKLOAD in group_keys else ""
        raise InputError(
            f"A comparison needs two candidates or more, as in: optrun compare optimizer=adamw,lamb.{aside}"
        )
    if len(names) * trials_for_one > limits.TRIALS:
        raise InputError(f"This comparison has more trials than the limit of {limits.TRIALS:,}.")


def _find_baseline(given: Any, names: Sequence[Name]) -> int:
    """Find a candidate by all its values in order, or else by any of them that no other candidate has."""
    names = distinguishing(names)
    readings = [[given], given] if isinstance(given, list) and given else [[given]]
    for fits in (operator.eq, _includes):
        for values in readings:
            found = [index for index, name in enumerate(names) if fits(list(name.values()), values)]
            if found and all(names[index] == names[found[0]] for index in found):
                return found[0]
            if found:
                first, last = names[found[0]], names[found[-1]]
                raise InputError(
                    f"compare.baseline={spell(given)}: that fits both ({describe(first)}) and "
                    f"({describe(last)}). Give all its values, as in compare.baseline={_spelt(first)}."
                )
    typed = shorten(spell(given))
    raise InputError(
        f"compare.baseline={typed}: there is no such candidate. {suggest(typed, map(_spelt, names))}"
    )


def _includes(whole: list[Any], part: list[Any]) -> bool:
    return all(part.count(value) <= whole.count(value) for value in part)


def _spelt(name: Name) -> str:
    values = list(name.values())
    return spell(values[0] if len(values) == 1 else values)
