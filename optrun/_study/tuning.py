"""The first round of a comparison: its candidates, each with an equal budget for tuning."""

from dataclasses import replace
from typing import Any

from optrun import _limits, _presets
from optrun._config.draft import compose_draft
from optrun._config.overrides import parse
from optrun._config.request import Point, Request
from optrun._config.spec import TrialSpec
from optrun._config.specs import SpecMaker
from optrun._config.trials import make_trial
from optrun._errors import InputError, suggest
from optrun._metrics import Metric, common_ranking
from optrun._results.plan import Trial
from optrun._results.table import keys_in
from optrun._study.study import FirstRound
from optrun.schedules._schedule import find_curve


def _with_search_space(request: Request, point: Point) -> Point:
    """Add the presets' ranges for the keys that the user left alone."""
    draft = compose_draft(request.composer, request.sample(point)[0])
    space = dict(draft.search_space)
    target = draft.config["scheduler"]["_target_"]
    if not _presets.is_import_path(target) and find_curve(target).absolute:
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


def _check_candidates(names: list[dict[str, Any]], by: str | None, trials_each: int) -> None:
    keys = keys_in(names)
    if "seed" in keys:
        raise InputError("seed: a comparison picks fresh seeds itself. Set how many with compare.seeds.")
    if by is not None and not all(by in name for name in names):
        raise InputError(f"compare.by={by}: that key has no list of values. {suggest(by, keys)}")
    if len(names) > _limits.CANDIDATES:
        raise InputError(
            f"This comparison has {len(names):,} candidates, and the limit is {_limits.CANDIDATES}."
        )
    groups = [name[by] if by else None for name in names]
    if any(groups.count(each) < 2 for each in groups):
        raise InputError(
            "A comparison needs two candidates or more, as in: optrun compare optimizer=adamw,lamb"
        )
    if len(names) * trials_each > _limits.TRIALS:
        raise InputError(f"This comparison has more trials than the limit of {_limits.TRIALS:,}.")


def _common_score(specs: list[TrialSpec], ranking: Metric) -> Metric:
    scores = list(dict.fromkeys(spec.problem.score_for(ranking) for spec in specs))
    if len(scores) > 1:
        raise InputError(
            f"Some candidates are scored by {scores[0].name} and some by {scores[1].name}. "
            "Compare them in separate commands."
        )
    for spec in specs:
        if reason := spec.problem.why_unmeasured(scores[0]):
            raise InputError(f"A comparison is scored by {scores[0].name}, and {reason}.")
    return scores[0]


def _check_scales(specs: list[TrialSpec], groups: list[Any], metric: Metric) -> None:
    """Candidates that get one verdict must be scored on one scale."""
    scales: dict[str, dict[str, str]] = {}
    for spec, group in zip(specs, groups, strict=True):
        scale = spec.problem.scale_of(metric)
        first = scales.setdefault(repr(group), scale)
        if key := next((key for key in first if first[key] != scale.get(key)), None):
            raise InputError(
                f"Scores of {first[key]} and {scale[key]} cannot be compared. Add compare.by={key}."
            )


def tuning_round(request: Request, maker: SpecMaker) -> FirstRound:
    request.refuse(("plot",), "a comparison")
    by, seeds = request.settings.compare.by, request.settings.compare.seeds
    points = request.points()
    names = [
        {each.key: each.values[0] for each in point if each.is_sweep and each.values} for point in points
    ]
    keys = keys_in(names)
    if by is None and "workload" in keys and len(keys) > 1:
        by = "workload"
    _check_candidates(names, by, request.settings.search.trials + seeds)
    trials: list[Trial] = []
    specs: list[TrialSpec] = []
    first_specs: list[TrialSpec] = []
    candidates: list[dict[str, Any]] = []
    for index, (point, name) in enumerate(zip(points, names, strict=True)):
        searched = _with_search_space(request, point)
        drafts = request.drafts([searched])
        own_trials, own_specs = zip(*(make_trial(draft, maker) for draft in drafts), strict=True)
        trials += [replace(trial, phase="tune", candidate=index) for trial in own_trials]
        specs += own_specs
        first_specs.append(own_specs[0])
        ranges = {each.key: vars(each.interval) for each in searched if each.interval}
        candidates.append({"keys": name, "ranges": ranges})
    metric = _common_score(first_specs, common_ranking(trial.rank_by for trial in trials))
    _check_scales(first_specs, [name[by] if by else None for name in names], metric)
    for candidate, spec in zip(candidates, first_specs, strict=True):
        candidate["diverged_score"] = spec.problem.diverged_score(
            metric, maker.datasets.get(spec.data.choice)
        )
    if not any(spec.follows_seed for spec in specs):
        seeds = 1
    about = {"by": by, "seeds": seeds, "metric": metric.name, "candidates": candidates}
    return FirstRound("comparison", trials, specs, request.out(drafts[0]), about)
