"""The last round of a comparison: each candidate's chosen setting on fresh seeds, at each length."""

from optrun._analysis.keys import SEED
from optrun._analysis.table import by_candidate, in_phase
from optrun._config.trials import with_values
from optrun._launch.driver import Run
from optrun._schema.metrics import METRICS
from optrun._spec.maker import SpecMaker
from optrun._spec.spec import TrialSpec
from optrun._store.plan import Phase, Plan, PlannedCandidate
from optrun._store.summary import Status
from optrun._store.trial import Trial, trials_in
from optrun._study import shortening
from optrun._study.rounds import results_in
from optrun._study.searches import search_of

_SEEDS = 2**32


def next_round(run: Run, maker: SpecMaker) -> list[TrialSpec]:
    if not (comparison := run.folder.plan.comparison):
        return []
    measures_speedups = any(rival.is_baseline and rival.can_be_shortened for rival in comparison.candidates)
    specs = []
    for candidate, trials in zip(comparison.candidates, by_candidate(trials_in(run.folder)), strict=True):
        # If every setting diverged, the first stands in, and its seeds get the score of a diverged trial.
        usable = [trial for trial in in_phase(trials, Phase.TUNE) if trial.status is not Status.FAILED]
        if not usable:
            continue
        chosen = run.specs[_choice(run.folder.plan, candidate, usable)]
        # A tuning trial that is tried again may become the best, and then needs seeds of its own.
        if any(trial.keys == chosen.planned.swept for trial in in_phase(trials, Phase.FINAL)):
            continue
        lengths = [with_values(chosen, {}, maker, phase=Phase.FINAL, search=None)]
        if measures_speedups and candidate.can_be_shortened:
            lengths += [shortening.shortened(lengths[0], divisor, maker) for divisor in shortening.DIVISORS]
        seeds = [(chosen.seed + offset) % _SEEDS for offset in range(1, comparison.seeds + 1)]
        specs += [with_values(spec, {SEED: seed}, maker) for spec in lengths for seed in seeds]
    return specs


def _choice(plan: Plan, candidate: PlannedCandidate, tuning: list[Trial]) -> int:
    """Return the number of the tuning trial whose setting the candidate's search chooses."""
    results = results_in(tuning, list(candidate.ranges), METRICS[candidate.rank_by])
    place = tuning[0].planned.search
    return results[0].trial if place is None else search_of(plan.searches[place]).choose(results).trial
