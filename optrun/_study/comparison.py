"""The first round of a comparison: its candidates, each with an equal budget for tuning."""

from collections.abc import Sequence

from optrun._analysis.keys import WORKLOAD, grouped, keys_in
from optrun._base.errors import InputError
from optrun._config.crossing import Point, ranges_in
from optrun._config.overrides import parse
from optrun._config.request import Request
from optrun._schema import presets
from optrun._schema.metrics import METRICS, RANKINGS, Metric, common_ranking
from optrun._spec.maker import SpecMaker, optimizer_of
from optrun._spec.spec import TrialSpec
from optrun._store.plan import PlannedCandidate, PlannedComparison, Scoring
from optrun._study import candidates, rounds, shortening
from optrun.schedules._schedule import find_curve


def first_round(request: Request, maker: SpecMaker) -> rounds.FirstRound:
    request.refuse(("plot",), "a comparison")
    settings, points = request.settings.compare, request.points()
    names = list(map(_name_of, points))
    workload_keys = [WORKLOAD] if WORKLOAD in keys_in(names) else []
    group_keys = (
        workload_keys if settings.by in (None, *workload_keys) else [*workload_keys, str(settings.by)]
    )
    lengths = 1 if settings.baseline is None else 1 + len(shortening.DIVISORS)
    candidates.check(names, group_keys, request.settings.search.trials + settings.seeds * lengths)
    groups = candidates.places_by(names, group_keys)
    baselines = _baselines(request, names, groups)

    points = [_with_search_space(request, point) for point in points]
    first = rounds.first_round(request, points, maker, are_candidates=True)
    tunings = grouped(first.specs, lambda spec: spec.planned.candidate)
    rankings: dict[int, Metric] = {}
    for places in candidates.places_by(names, workload_keys):
        rankings |= dict.fromkeys(places, _ranking_for([tunings[place][0] for place in places]))
    planned = []
    for place, (name, point, (spec, *_)) in enumerate(zip(names, points, tunings, strict=True)):
        scoring, rank_by = _scoring(spec, maker), rankings[place].name
        planned.append(PlannedCandidate(name, ranges_in(point), place in baselines, rank_by, scoring))
        planned[-1].can_be_shortened = shortening.can_be_shortened(spec)
    for places in groups:
        candidate = planned[places[0]]
        metric = METRICS[candidate.scoring[candidate.rank_by].metric]
        rounds.check_one_scale([spec for place in places for spec in tunings[place]], metric)
    if baselines:
        first.caveats += shortening.check(first.specs, maker)
    seeds = settings.seeds if any(spec.follows_seed for spec in first.specs) else 1
    first.comparison = PlannedComparison(planned, group_keys, seeds)
    return first


def _name_of(point: Point) -> candidates.Name:
    return {swept.key: swept.values[0] for swept in point if swept.is_sweep and not swept.interval}


def _baselines(request: Request, names: list[candidates.Name], groups: list[list[int]]) -> list[int]:
    """Return each group's baseline. null names a candidate only if it was typed, and one has that value."""
    given = request.settings.compare.baseline
    is_typed = any(assignment.key == "compare.baseline" for assignment in request.assignments)
    if given is None and not (is_typed and any(None in name.values() for name in names)):
        return []
    return [group[candidates.find_baseline(given, [names[place] for place in group])] for group in groups]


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
