"""The first round of a comparison: its candidates, each with an equal budget for tuning."""

from dataclasses import replace

from optrun._analysis.keys import WORKLOAD, keys_in
from optrun._base.errors import InputError
from optrun._config import idle
from optrun._config.crossing import Point, ranges_in
from optrun._config.draft import Draft, compose_draft
from optrun._config.overrides import parse
from optrun._config.request import Request
from optrun._config.trials import make_trial
from optrun._schema import presets
from optrun._schema.metrics import METRICS, RANKINGS, Metric, common_ranking
from optrun._spec.maker import SpecMaker, optimizer_of
from optrun._spec.spec import TrialSpec
from optrun._store.plan import Phase, PlannedCandidate, PlannedComparison, PlannedTrial, Scoring
from optrun._study import bayes, candidates, shortening
from optrun._study.candidates import Name
from optrun._study.first_round import FirstRound
from optrun.schedules._schedule import find_curve


def _with_search_space(request: Request, point: Point) -> Point:
    """Add the presets' ranges for the keys that the user left alone."""
    draft = compose_draft(request.composer, request.sample(point)[0])
    space = dict(draft.search_space)
    for variation in optimizer_of(draft.config).variations:
        if not variation.uses("value"):
            space.pop(f"optimizer.{variation.key}", None)
    target = draft.config["scheduler"]["_target_"]
    if not presets.is_import_path(target) and find_curve(target).absolute:
        space.pop("optimizer.lr", None)
    added = [
        parse(f"{key}={text}", request.composer.choices)
        for key, text in space.items()
        if key not in draft.keys_set
    ]
    for each in added:
        if not each.interval:
            raise InputError(f"_search_ of {each.key}: expected interval(a,b) or tag(log,interval(a,b)).")
    return [*point, *added]


def _check_common_score(specs: list[TrialSpec], ranking: Metric) -> None:
    scores = list(dict.fromkeys(spec.problem.score_for(ranking) for spec in specs))
    if len(scores) > 1:
        raise InputError(
            f"Some candidates are scored by {scores[0].name} and some by {scores[1].name}. "
            "Compare them in separate commands."
        )
    for spec in specs:
        if reason := spec.problem.why_unmeasured(scores[0]):
            raise InputError(f"A comparison is scored by {scores[0].name}, and {reason}.")


def _check_scales(specs: list[TrialSpec], metric: Metric) -> None:
    """Candidates that get one verdict must be scored on one scale."""
    first = specs[0].problem.scale_of(metric)
    for scale in (spec.problem.scale_of(metric) for spec in specs):
        if key := next((key for key in first if first[key] != scale.get(key)), None):
            raise InputError(
                f"Scores of {first[key]} and {scale[key]} cannot be compared. Add compare.by={key}."
            )


def _scoring(spec: TrialSpec, maker: SpecMaker) -> dict[str, Scoring]:
    """For each metric that may rank it: the score, and what a diverged trial gets."""
    problem, data = spec.problem, maker.datasets.get(spec.data.choice)
    scores = {each.name: problem.score_for(each) for each in RANKINGS if each in problem.metrics}
    return {
        name: Scoring(score.name, problem.diverged_score(score, data))
        for name, score in scores.items()
        if score in problem.metrics
    }


def _add_scoring(
    planned: list[PlannedCandidate], examples: list[tuple[PlannedTrial, TrialSpec]], maker: SpecMaker
) -> None:
    """The candidates of one workload are ranked and scored alike."""
    ranking = common_ranking(trial.rank_by for trial, _ in examples)
    _check_common_score([spec for _, spec in examples], ranking)
    for candidate, (_, spec) in zip(planned, examples, strict=True):
        candidate.rank_by, candidate.scoring = ranking.name, _scoring(spec, maker)


def _check_shorter_runs(first: FirstRound, maker: SpecMaker) -> list[str]:
    """Returns what the user should know of them."""
    pairs = zip(first.trials, first.specs, strict=True)
    distinct = {repr((spec.scheduler, spec.timing)): (trial, spec) for trial, spec in pairs}
    for trial, spec in distinct.values():
        shortening.check(trial, spec, maker)
    caveats = (shortening.why_cut_off(spec) for _, spec in distinct.values())
    return list(dict.fromkeys(filter(None, caveats)))


def _baselines(request: Request, names: list[Name], groups: list[list[int]]) -> list[int]:
    """One of each group. null names a candidate only if it was typed, and one has that value."""
    given = request.settings.compare.baseline
    is_typed = any(each.key == "compare.baseline" for each in request.assignments)
    if given is None and not (is_typed and any(None in name.values() for name in names)):
        return []
    return [group[candidates.find_baseline(given, [names[index] for index in group])] for group in groups]


def first_round(request: Request, maker: SpecMaker) -> FirstRound:
    request.refuse(("plot",), "a comparison")
    by, seeds = request.settings.compare.by, request.settings.compare.seeds
    points = request.points()
    names = [
        {each.key: each.values[0] for each in point if each.is_sweep and each.values} for point in points
    ]
    workload_keys = [WORKLOAD] if WORKLOAD in keys_in(names) else []
    group_keys = workload_keys if by in (None, *workload_keys) else [*workload_keys, str(by)]
    lengths = 1 if request.settings.compare.baseline is None else 1 + len(shortening.DIVISORS)
    candidates.check(names, group_keys, request.settings.search.trials + seeds * lengths)
    groups = candidates.grouped(names, group_keys)
    baselines = _baselines(request, names, groups)

    first = FirstRound("comparison", [], [], out=None)
    planned: list[PlannedCandidate] = []
    examples: list[tuple[PlannedTrial, TrialSpec]] = []  # a trial of each candidate
    points = [_with_search_space(request, point) for point in points]
    all_drafts: list[Draft] = []
    for index, (point, name) in enumerate(zip(points, names, strict=True)):
        all_drafts += (drafts := request.drafts([point]))
        made = [make_trial(draft, maker) for draft in drafts]
        first.trials += [replace(trial, phase=Phase.TUNE, candidate=index) for trial, _ in made]
        first.specs += [spec for _, spec in made]
        first.out = request.out(drafts[0])
        examples.append(made[0])
        ranges = {key: vars(each) for key, each in ranges_in(point).items()}
        planned.append(PlannedCandidate(name, ranges, index in baselines, rank_by="", scoring={}))

    idle.refuse(request, all_drafts, map(idle.keys_in_trial, first.specs))
    for members in candidates.grouped(names, workload_keys):
        _add_scoring([planned[index] for index in members], [examples[index] for index in members], maker)
    for group in groups:
        _check_scales(
            [examples[index][1] for index in group],
            METRICS[planned[group[0]].scoring[planned[group[0]].rank_by].metric],
        )
    if baselines:
        first.caveats += _check_shorter_runs(first, maker)
    seeds = seeds if any(spec.follows_seed for spec in first.specs) else 1
    first.comparison = PlannedComparison(planned, group_keys, seeds)
    bayes.begin(first, request, points, all_drafts)
    return first
