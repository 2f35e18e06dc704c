"""The protocol of a comparison: an equal tuning budget, then fresh seeds for each best setting."""

from dataclasses import replace
from typing import Any

from optrun import _limits, _presets
from optrun._config.draft import Draft, compose_draft
from optrun._config.overrides import parse
from optrun._config.request import Point, Request
from optrun._config.specs import SpecMaker
from optrun._config.trials import make_trial, with_seed
from optrun._errors import InputError, suggest
from optrun._metrics import RANKINGS, common_ranking
from optrun._results.folder import RunFolder
from optrun._results.plan import Trial
from optrun._results.table import Setting, keys_in, ranked, settings_of
from optrun.schedules._schedule import find_curve

# For an optimizer of the user's, whose preset has no search space.
_DEFAULT_SPACE = {"optimizer.lr": "tag(log, interval(1e-4, 1))"}


def _with_search_space(request: Request, point: Point) -> Point:
    """Add the presets' ranges for the keys that the user left alone."""
    draft = compose_draft(request.composer, request.sample(point)[0])
    space = _DEFAULT_SPACE | draft.search_space
    target = draft.config["scheduler"]["_target_"]
    if not _presets.is_import_path(target) and find_curve(target).absolute:
        del space["optimizer.lr"]
    added = [
        parse(f"{key}={text}", request.composer.choices)
        for key, text in space.items()
        if key not in draft.given
    ]
    for each in added:
        if not each.interval:
            raise InputError(f"_search_ of {each.key}: expected interval(a,b) or tag(log,interval(a,b)).")
    return [*point, *added]


def tuning_trials(request: Request, maker: SpecMaker) -> tuple[list[Trial], dict[str, Any], Draft]:
    """The first phase's trials, what the plan must keep for the second, and a draft to read `out` from."""
    request.refuse(("plot",), "a comparison")
    by, seeds = request.settings.compare.by, request.settings.compare.seeds
    points = request.points()
    names = [
        {each.key: each.values[0] for each in point if each.is_sweep and each.values} for point in points
    ]
    keys = keys_in(names)
    if "seed" in keys:
        raise InputError("seed: a comparison picks fresh seeds itself. Set how many with compare.seeds.")
    if by is not None and not all(by in name for name in names):
        raise InputError(f"compare.by={by}: that key has no list of values. {suggest(by, keys)}")
    if len(points) > _limits.CANDIDATES:
        raise InputError(
            f"This comparison has {len(points):,} candidates, and the limit is {_limits.CANDIDATES}."
        )
    groups = [name[by] if by else None for name in names]
    if any(groups.count(each) < 2 for each in groups):
        raise InputError(
            "A comparison needs two candidates or more, as in: optrun compare optimizer=adamw,lamb"
        )
    if len(points) * (request.settings.search.trials + seeds) > _limits.TRIALS:
        raise InputError(f"This comparison has more trials than the limit of {_limits.TRIALS:,}.")
    trials, candidates = [], list[dict[str, Any]]()
    for index, (point, name) in enumerate(zip(points, names, strict=True)):
        searched = _with_search_space(request, point)
        drafts = request.drafts([searched])
        trials += [replace(make_trial(draft, maker)[0], phase="tune", candidate=index) for draft in drafts]
        candidates.append(
            {"keys": name, "ranges": {each.key: vars(each.interval) for each in searched if each.interval}}
        )
    metric = RANKINGS[common_ranking(each.rank_by for each in trials)]
    tasks: dict[str, object] = {}
    for index, candidate in enumerate(candidates):
        spec = maker.make(next(trial for trial in trials if trial.candidate == index).config)
        scale = spec.problem.scale_of(metric)
        if tasks.setdefault(repr(candidate["keys"].get(by)), scale) != scale:
            raise InputError("Classification and regression cannot be compared. Add compare.by=data.")
        candidate["diverged_score"] = spec.problem.diverged_score(
            metric, maker.datasets.get(spec.data.choice)
        )
    return trials, {"by": by, "seeds": seeds, "metric": metric.name, "candidates": candidates}, drafts[0]


def phase_settings(folder: RunFolder, candidate: int, phase: str) -> list[Setting]:
    trials = folder.plan.trials
    return settings_of(
        folder, [n for n, each in enumerate(trials) if (each.candidate, each.phase) == (candidate, phase)]
    )


def final_trials(folder: RunFolder) -> list[Trial]:
    """Each candidate's best setting on fresh seeds, unless the plan has them already."""
    plan, finals = folder.plan, []
    if any(trial.phase == "final" for trial in plan.trials):
        return []
    for candidate in range(len(plan.comparison["candidates"])):
        # If every setting diverged, the first stands in, and its seeds score as a constant predictor.
        usable = [each for each in phase_settings(folder, candidate, "tune") if not each.count("failed")]
        if not usable:
            continue
        best = plan.trials[ranked(usable, plan.ranking)[0].trials[0]]
        for offset in range(1, plan.comparison["seeds"] + 1):
            finals.append(replace(with_seed(best, (best.seed + offset) % 2**32), phase="final"))
    return finals


def shown_settings(folder: RunFolder) -> list[Setting]:
    """What the curves show: each candidate's final seeds, or the tuning trials until those have started."""
    candidates = folder.plan.comparison["candidates"]
    finals = [
        replace(setting, swept=candidate["keys"])
        for index, candidate in enumerate(candidates)
        for setting in phase_settings(folder, index, "final")
    ]
    return finals or settings_of(folder)
