"""The rounds of a sweep or a tuning. Each makes its specs from a template, with the values of a search."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from optrun._analysis.keys import SEED, only
from optrun._analysis.pooling import settings_of
from optrun._analysis.ranking import ranked, scales_of
from optrun._base.errors import InputError
from optrun._base.text import show
from optrun._config.idle import refuse_idle
from optrun._config.overrides import Point, ranges_in
from optrun._config.request import Request
from optrun._config.trials import spec_of, with_values
from optrun._launch.driver import Run
from optrun._schema.interval import sobol_points
from optrun._schema.metrics import METRICS, Metric
from optrun._spec import idle
from optrun._spec.checks import check_trial
from optrun._spec.maker import SpecMaker
from optrun._spec.spec import TrialSpec
from optrun._store.plan import Phase, PlannedComparison, PlannedSearch
from optrun._store.trial import Trial, trials_in
from optrun._study.searches import search_of
from optrun._study.searches.base import Result, Values

_UNEQUAL = 1.03  # the most examples seen, over the fewest


@dataclass
class FirstRound:
    out: Path | None
    specs: list[TrialSpec] = field(default_factory=list)
    searches: list[PlannedSearch] = field(default_factory=list)
    comparison: PlannedComparison | None = None
    caveats: list[str] = field(default_factory=list)


def first_round_of_sweep(request: Request, maker: SpecMaker) -> FirstRound:
    request.refuse(("plot", "compare"), "a run or a sweep")
    request.refuse_idle_search()
    return first_round(request, request.points(), maker, are_candidates=False)


def first_round(
    request: Request, points: Sequence[Point], maker: SpecMaker, are_candidates: bool
) -> FirstRound:
    """Return a trial for each point, or for one with intervals, those that its search begins with."""
    drafts = request.drafts(points, samples=1)
    first, places, origins = FirstRound(request.out(drafts[0])), dict[str, int](), []
    for index, (point, draft) in enumerate(zip(points, drafts, strict=True)):
        specs = [template := spec_of(draft, maker)]
        if are_candidates:
            template.planned.candidate, template.planned.phase = index, Phase.TUNE
        if ranges := ranges_in(point):
            # Points that differ only in their seed are one search, for the best mean.
            beside_seed = [assignment for assignment in point if assignment.key != SEED]
            place = places.setdefault(repr((beside_seed, template.planned.candidate)), len(places))
            if place == len(first.searches):
                settings = request.settings.search
                first.searches.append(PlannedSearch(settings.method, ranges, settings.trials))
                request.notes += search_of(first.searches[place]).check()
            template.planned.search = place
            first.searches[place].templates.append(len(first.specs))
            specs = _begin(first.searches[place], template, maker)
        first.specs += specs
        origins += [draft] * len(specs)
    refuse_idle(request, origins, map(idle.keys_in_trial, first.specs))
    first.caveats += _about_examples_seen(first.specs)
    return first


def _about_examples_seen(specs: Sequence[TrialSpec]) -> list[str]:
    """Return a caveat if equal epochs are unequal examples, since an epoch drops its incomplete batch."""
    seen: dict[tuple[str, float], dict[int, int]] = {}
    for spec in specs:
        if spec.train.epochs:
            batch_sizes = seen.setdefault((spec.data.fingerprint, spec.train.epochs), {})
            batch_sizes[spec.timing.steps * spec.problem.size.batch] = spec.train.batch_size
    for (_, epochs), batch_sizes in seen.items():
        fewest, most = min(batch_sizes), max(batch_sizes)
        if most > _UNEQUAL * fewest and batch_sizes[fewest] != batch_sizes[most]:
            return [
                f"train.epochs={epochs:g} is {fewest:,} examples at train.batch_size={batch_sizes[fewest]}, "
                f"and {most:,} at {batch_sizes[most]}, since each epoch drops its incomplete batch. For "
                "equal examples, give train.steps a list too, with search.zip."
            ]
    return []


def _begin(search: PlannedSearch, template: TrialSpec, maker: SpecMaker) -> list[TrialSpec]:
    proposed = search_of(search).propose([], tried=0)
    specs, search.tried = [_at(values, template, maker) for values in proposed], len(proposed)
    if search.tried < search.budget:
        # Later rounds fall back on these, and must not be refused then.
        spares = sobol_points(search.ranges, search.budget)[search.tried :]
        rivals = [*specs, *(_at(values, template, maker) for values in spares)]
        check_one_scale(rivals, METRICS[template.planned.rank_by])
    return specs


def next_round(run: Run, maker: SpecMaker) -> list[TrialSpec]:
    """Return the trials that the searches propose next, and count them in the plan."""
    searches = run.folder.plan.searches
    unfinished = [place for place, search in enumerate(searches) if search.tried < search.budget]
    return [spec for place in unfinished for spec in _continue(run, place, maker)]


def _continue(run: Run, place: int, maker: SpecMaker) -> list[TrialSpec]:
    """Return a search's next trials. A repeated or invalid proposal gives way to Sobol's point."""
    search = run.folder.plan.searches[place]
    templates = [run.specs[number] for number in search.templates]
    trials = [trial for trial in trials_in(run.folder) if trial.planned.search == place]
    results = results_in(trials, search.ranges)
    proposed = search_of(search).propose(results, search.tried)
    spares = sobol_points(search.ranges, search.tried + len(proposed))[search.tried :]
    tried, specs = [result.values for result in results], []
    for proposal, spare in zip(proposed, spares, strict=True):
        values = spare if proposal in tried else proposal
        try:
            specs += [_at(values, template, maker) for template in templates]
        except InputError:  # as at the end of a range that is open
            specs += [_at(values := spare, template, maker) for template in templates]
        tried.append(values)
    search.tried += len(proposed)
    return specs


def _at(values: Values, template: TrialSpec, maker: SpecMaker) -> TrialSpec:
    spec = with_values(template, values, maker, swept=template.planned.swept | values)
    check_trial(spec, given=values)
    return spec


def results_in(trials: Sequence[Trial], keys: Collection[str]) -> list[Result]:
    """Return what a search is told of its trials, best first."""
    metric = METRICS[(trials[0].candidate or trials[0].folder.plan).rank_by]
    return [
        Result(only(setting.keys, keys), setting.mean(metric), setting.trials[0].number)
        for setting in ranked(settings_of(trials), metric)
    ]


def check_one_scale(rivals: Sequence[TrialSpec], metric: Metric) -> None:
    """Refuse trials among which a search or a verdict must choose, if their scores do not compare."""
    first, *others = scales_of([spec.planned for spec in rivals], metric)
    for spec, scale in zip(rivals[1:], others, strict=True):
        if key := next((key for key in first if first[key] != scale.get(key)), None):
            is_searched = spec.planned.candidate == rivals[0].planned.candidate
            advice = "Give it a list, not an interval." if is_searched else f"Add compare.by={key}."
            values = f"{key}={show(first[key])} and {show(scale.get(key))}"
            raise InputError(f"Scores with {values} cannot be compared. {advice}")
