"""The first round of a comparison: what is searched for each candidate, with an equal number of trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from optrun._analysis.keys import BASE_WIDTH, without
from optrun._base import limits
from optrun._base.errors import InputError
from optrun._config.draft import Draft
from optrun._config.idle import refuse_idle
from optrun._config.overrides import Point, ranges_in
from optrun._config.request import Request
from optrun._config.search_space import assignments_of, search_space
from optrun._config.trials import spec_of, with_values
from optrun._config.tuned import Tuned, tuned_for_candidates
from optrun._schema.interval import Interval
from optrun._schema.metrics import METRICS, RANKINGS, Metric, common_ranking
from optrun._schema.settings import Search
from optrun._spec import idle
from optrun._spec.assignment import Assignment
from optrun._spec.checks import NoRuleOfScaling
from optrun._spec.maker import SpecMaker
from optrun._spec.spec import TrialSpec
from optrun._store.plan import Phase, PlannedCandidate, PlannedComparison, PlannedSearch, Scoring
from optrun._study import carrying, caveats, fresh_seeds, rounds, seeds, shorter_runs
from optrun._study.fresh_seeds import NextTrials
from optrun._study.lineup import Lineup
from optrun._study.rounds import FirstRound, Template

_ONE_PARENT = "A candidate's seeds all go on from one state, so the intervals cover only the luck after it."


@dataclass
class _Entrant:
    """A candidate before it has any trial."""

    draft: Draft
    spec: TrialSpec
    typed: dict[str, Interval]
    growing: dict[str, Interval]  # the ranges of its presets
    tuned: Tuned | None  # what `settings` gives it

    @property
    def searched(self) -> dict[str, Interval]:
        return self.typed | self.growing

    @property
    def ranges(self) -> dict[str, Interval]:
        return (self.tuned.ranges if self.tuned else {}) | self.searched


def first_round(request: Request, maker: SpecMaker) -> FirstRound:
    request.refuse(("plot", "search.branch"), "a comparison")
    if any(assignment.key == "train.test_examples" for assignment in request.assignments):
        raise InputError("train.test_examples: in a comparison, set compare.test_examples.")
    if any(str(assignment) == "train.keep_last=true" for assignment in request.assignments):
        raise InputError("train.keep_last: to keep a comparison's last states, set train.keep_at=[100%].")
    lineup = Lineup(request)
    sources = carrying.sources_in(lineup) if request.settings.compare.carry else {}
    smallest = {place: point for place, point in enumerate(lineup.points) if place not in sources}
    found = dict(zip(smallest, tuned_for_candidates(request, list(smallest.values())), strict=True))
    all_tuned = [found.get(place) for place in range(len(lineup.points))]
    tunings = _count_of_tunings(request, all_tuned)
    entrants = [
        _entrant(request, point, tuned, maker) for point, tuned in zip(lineup.points, all_tuned, strict=True)
    ]
    specs = [entrant.spec for entrant in entrants]
    for place, spec in enumerate(specs):
        spec.planned.candidate, spec.planned.phase = place, Phase.TUNE
    comparison = _planned_comparison(request, lineup, entrants, sources, tunings, maker)
    first = FirstRound(request.out(entrants[0].draft), comparison=comparison)
    first.caveats += caveats.about_examples_seen(specs)
    request.notes += caveats.about_changes_from_parents([entrant.draft for entrant in entrants], specs)
    if any(spec.planned.parent for spec in specs):
        first.caveats.append(_ONE_PARENT)
    if lineup.baselines:
        first.caveats += shorter_runs.check_all(specs, maker)
    if comparison.sensitivity and not any(entrant.ranges for entrant in entrants):
        request.notes.append("compare.sensitivity has no effect, since nothing is tuned.")
    trials = NextTrials(comparison, first.searches, maker, specs=first.specs)
    for entrant, candidate in zip(entrants, comparison.candidates, strict=True):
        if not candidate.carry:
            _add_first_trials(trials, entrant, candidate, request.settings.search)
    first.caveats += caveats.about_earlier_rates(first.specs)
    checked = first.specs + [specs[place] for place in sources]  # the larger ones have no trials yet
    origins = [entrants[spec.planned.candidate or 0].draft for spec in checked]
    refuse_idle(request, origins, map(idle.keys_in_trial, checked))
    return first


def _count_of_tunings(request: Request, all_tuned: Sequence[Tuned | None]) -> int:
    """Each tuning takes a choice of its own from `settings`, so there are no more than that has."""
    wanted = request.settings.compare.tunings
    available = min((len(tuned.choices) for tuned in all_tuned if tuned and tuned.ranges), default=wanted)
    if wanted > available and request.is_given("compare.tunings"):
        raise InputError(
            f"compare.tunings={wanted}: settings={request.settings.tuned_in} has only {available}."
        )
    return min(wanted, available)


def _entrant(request: Request, point: Point, tuned: Tuned | None, maker: SpecMaker) -> _Entrant:
    [draft] = request.drafts([[*point, *(tuned.assignments if tuned else ())]], samples=1)
    try:
        spec, growing = spec_of(draft, maker), dict[str, Interval]()
    except NoRuleOfScaling:
        if not request.settings.compare.carry or BASE_WIDTH in draft.swept:
            raise
        return _entrant(request, [*point, Assignment(BASE_WIDTH, [None])], tuned, maker)
    if not tuned:
        growing = without(search_space(draft), *idle.keys_in_trial(spec))
    middles = assignments_of(draft, {key: interval.at(0.5) for key, interval in growing.items()})
    if added := [assignment for assignment in middles if assignment.prefix]:
        [draft] = request.drafts([[*point, *added]], samples=1)
        spec = spec_of(draft, maker)
    return _Entrant(draft, spec, ranges_in(point), growing, tuned)


def _planned_comparison(
    request: Request,
    lineup: Lineup,
    entrants: Sequence[_Entrant],
    sources: Mapping[int, int],
    tunings: int,
    maker: SpecMaker,
) -> PlannedComparison:
    settings, specs = request.settings.compare, [entrant.spec for entrant in entrants]
    rankings: dict[int, Metric] = {}
    for places in lineup.by_workload:
        rankings |= dict.fromkeys(places, _ranking_for([specs[place] for place in places]))
    planned = []
    for place, (name, entrant) in enumerate(zip(lineup.names, entrants, strict=True)):
        is_baseline, scoring = place in lineup.baselines, _scoring(entrant.spec, maker)
        candidate = PlannedCandidate(name, entrant.ranges, is_baseline, rankings[place].name, scoring)
        candidate.can_be_shortened = shorter_runs.can_be_shortened(entrant.spec)
        candidate.gradients_per_step = entrant.spec.gradients_per_step
        candidate.tunings = tunings if entrant.ranges else 1
        candidate.tuned_in = entrant.tuned.source if entrant.tuned else None
        planned.append(candidate)
    carrying.plan_carrying(planned, specs, sources, request.settings.search.trials)
    for places in lineup.groups:
        candidate = planned[places[0]]
        metric = METRICS[candidate.scoring[candidate.rank_by].metric]
        rounds.check_one_scale([specs[place] for place in places], metric)
    count = settings.seeds if any(spec.follows_seed for spec in specs) else 1
    fresh = [seeds.fresh(seeds.of_tuning(request.seed, tuning), count) for tuning in range(tunings)]
    if not any(candidate.ranges for candidate in planned):
        fresh = [[seed for of_a_tuning in fresh for seed in of_a_tuning]] if count > 1 else fresh[:1]
    comparison = PlannedComparison(
        planned, lineup.group_keys, fresh, settings.test_examples, settings.sensitivity, request.seed
    )
    _check_count(comparison, entrants, request.settings.search.trials)
    return comparison


def _check_count(comparison: PlannedComparison, entrants: Sequence[_Entrant], budget: int) -> None:
    count = 0
    for candidate, entrant in zip(comparison.candidates, entrants, strict=True):
        if candidate.carry:
            count += candidate.carry.rate_trials * candidate.tunings
        elif entrant.searched:
            count += budget * candidate.tunings
        count += sum(trials for trials, _ in fresh_seeds.counts_for(candidate, comparison))
    if count > limits.TRIALS:
        raise InputError(f"This comparison has {count:,} trials, and the limit is {limits.TRIALS:,}.")


def _add_first_trials(
    trials: NextTrials, entrant: _Entrant, candidate: PlannedCandidate, settings: Search
) -> None:
    """Add the first round of each tuning, or where nothing is searched, the fresh seeds."""
    templates = []
    for tuning in range(candidate.tunings):
        taken = entrant.tuned.choices[tuning] if entrant.tuned else {}
        swept = entrant.spec.planned.swept | taken
        templates.append(with_values(entrant.spec, taken, trials.maker, swept=swept, tuning=tuning))
    if not entrant.searched:
        if entrant.tuned and entrant.tuned.best_tuning < candidate.tunings:
            candidate.best_tuning = entrant.tuned.best_tuning
        trials.add_chosen(templates)
        return
    if entrant.typed:
        first = Template(templates[0], trials.maker, trials.comparison.shortens(candidate))
        rounds.check_typed_ranges(entrant.typed, settings.trials, first)
    for template in templates:
        search = PlannedSearch(settings.method or "bayes", entrant.searched, settings.trials)
        search.growing = list(entrant.growing)
        trials.add_search(search, template)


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
