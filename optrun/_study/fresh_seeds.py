"""A candidate's last round: each tuning's choice on fresh seeds, its shorter runs, and its neighbours."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from optrun._analysis.keys import SEED, only
from optrun._analysis.table import fresh_seeds_in, in_phase
from optrun._config.trials import with_values
from optrun._launch.driver import Run
from optrun._spec.maker import SpecMaker
from optrun._spec.spec import TrialSpec
from optrun._store.plan import Phase, PlannedCandidate, PlannedComparison, PlannedSearch
from optrun._store.summary import Status
from optrun._store.trial import Trial
from optrun._study import carrying, ranges, shorter_runs
from optrun._study.rounds import Template, next_round, results_in
from optrun._study.searches.base import Result
from optrun._study.searches.score_model import ScoreModel
from optrun._study.seeds import of_tuning

_FACTORS = (0.5, 2)  # of `compare.sensitivity`


def after_tuning(run: Run, trials: Sequence[Trial], maker: SpecMaker) -> list[TrialSpec]:
    """Choose a setting in each tuning of one candidate, and return the trials that follow from that."""
    plan, candidate = run.folder.plan, trials[0].candidate
    assert plan.comparison and candidate
    # If every setting diverged, one stands in, and its seeds get the score of a diverged trial.
    usable = [trial for trial in in_phase(trials, Phase.TUNE) if trial.status is not Status.FAILED]
    tunings = [
        [trial for trial in usable if trial.planned.tuning == tuning] for tuning in range(candidate.tunings)
    ]
    if not (candidate.must_choose and all(tunings)):
        return []
    # Trials of one seed, as an older comparison has them, share their luck.
    has_luck = run.specs[trials[0].number].follows_seed and len({trial.planned.seed for trial in usable}) > 1
    choices = []
    for same in tunings:
        results = results_in(same, candidate.ranges)
        choices.append(_best_of(results, results, candidate, has_luck))
    chosen = [run.specs[choice.trial] for choice in choices]
    candidate.must_choose = False
    earlier = {trial.planned.tuning: trial.keys for trial in in_phase(fresh_seeds_in(trials), Phase.FINAL)}
    if list(earlier.values()) == [spec.planned.swept for spec in chosen]:
        return []  # the trial that was tried again changed nothing
    best = _best_of(choices, results_in(usable, candidate.ranges), candidate, has_luck)
    candidate.best_tuning = choices.index(best)
    started = {trial.candidate for trial in plan.trials}
    following = NextTrials(plan.comparison, plan.searches, maker, len(plan.trials), started)
    following.add_chosen(chosen)
    return following.specs


@dataclass
class NextTrials:
    """Gathers the trials that are added to a comparison, and notes in its plan where they lie."""

    comparison: PlannedComparison
    searches: list[PlannedSearch]
    maker: SpecMaker
    first_number: int = 0
    started: Collection[int | None] = ()  # the candidates that have trials already
    specs: list[TrialSpec] = field(default_factory=list)

    @property
    def _next_number(self) -> int:
        return self.first_number + len(self.specs)

    def add_search(self, search: PlannedSearch, template: TrialSpec) -> None:
        """Add the first round of one tuning."""
        planned = template.planned
        assert planned.candidate is not None and planned.tuning is not None
        search.templates, search.seed = [self._next_number], of_tuning(self.comparison.seed, planned.tuning)
        planned.search = len(self.searches)
        self.searches.append(search)
        is_shortened = self.comparison.shortens(self.comparison.candidates[planned.candidate])
        self.specs += next_round(search, [Template(template, self.maker, is_shortened)], trials=[])

    def add_chosen(self, choices: Sequence[TrialSpec]) -> None:
        """Add a candidate's fresh seeds, and the first trials of those that its choices are carried to."""
        source, candidates = choices[0].planned.candidate, self.comparison.candidates
        candidate = candidates[source or 0]
        candidate.must_choose, candidate.first_fresh = False, self._next_number
        self.specs += trials_for(choices, candidate, self.comparison, self.maker)
        for place, larger in enumerate(candidates):
            if not larger.carry or larger.carry.source != source or place in self.started:
                continue
            carried = [carrying.carried(choice, place, larger, self.maker) for choice in choices]
            if larger.carry.rate_trials:
                for template in carried:
                    self.add_search(carrying.search_around(template.optimizer.lr, larger.carry), template)
            else:
                larger.best_tuning = candidate.best_tuning
                self.add_chosen(carried)


def _best_of(
    options: Sequence[Result], best_first: Sequence[Result], candidate: PlannedCandidate, has_luck: bool
) -> Result:
    """Return the option with the best expected score, going by all these results."""
    scored = [option for option in options if option.loss is not None]
    if len(scored) > 1 and has_luck and candidate.ranges:
        return ScoreModel(candidate.ranges, best_first).best_of(scored)
    return min(scored, key=lambda option: option.loss or 0.0, default=options[0])


def trials_for(
    choices: Sequence[TrialSpec], candidate: PlannedCandidate, comparison: PlannedComparison, maker: SpecMaker
) -> list[TrialSpec]:
    """Return the trials that score these choices. A lone choice gets the seeds of all tunings."""
    seeds = comparison.fresh_seeds
    if len(choices) == 1:
        seeds = [[seed for of_a_tuning in seeds for seed in of_a_tuning]]
    specs = []
    for tuning, (choice, its_seeds) in enumerate(zip(choices, seeds, strict=True)):
        final = _as_final(choice, comparison.test_examples, maker)
        settings = [final]
        if comparison.shortens(candidate):
            settings += [shorter_runs.shortened(final, divisor, maker) for divisor in shorter_runs.DIVISORS]
        if comparison.sensitivity and tuning == candidate.best_tuning:
            settings += _neighbours(final, candidate, maker)
        specs += [with_values(spec, {SEED: seed}, maker) for spec in settings for seed in its_seeds]
    return specs


def counts_for(candidate: PlannedCandidate, comparison: PlannedComparison) -> list[tuple[int, int]]:
    """Return the most trials that `trials_for` gives, by the divisor of their steps."""
    divisors = (1, *shorter_runs.DIVISORS) if comparison.shortens(candidate) else (1,)
    neighbours = len(_FACTORS) * len(candidate.ranges) if comparison.sensitivity else 0
    counts = [(comparison.seeds, divisor) for divisor in divisors]
    return [*counts, (neighbours * len(comparison.fresh_seeds[0]), 1)]


def _as_final(choice: TrialSpec, test_examples: int | str | None, maker: SpecMaker) -> TrialSpec:
    """Set `train.test_examples` only where it acts, so that the trial pools with others of its setting."""
    plain = with_values(choice, {}, maker, phase=Phase.FINAL, search=None)
    if test_examples is None:
        return plain
    limited = with_values(plain, {"train.test_examples": test_examples}, maker)
    has_effect = limited.problem.test_examples_scored() != plain.problem.test_examples_scored()
    return limited if has_effect else plain


def _neighbours(final: TrialSpec, candidate: PlannedCandidate, maker: SpecMaker) -> list[TrialSpec]:
    """Return the setting with one tuned number at a time halved and doubled, as far as it may be."""
    template = Template(with_values(final, {}, maker, phase=Phase.SENSITIVITY), maker)
    neighbours = []
    for key, value in only(final.planned.swept, candidate.ranges).items():
        for factor in _FACTORS:
            scaled = ranges.scaled(candidate.ranges[key], value, factor, partial(template.allows, {}, key))
            if scaled != value:
                neighbours.append(template.at({key: scaled}))
    return neighbours
