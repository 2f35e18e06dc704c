"""The last round of a comparison: each candidate's best setting on fresh seeds, at each length."""

from dataclasses import replace

from optrun._analysis.pooling import settings_of
from optrun._analysis.ranking import ranked
from optrun._analysis.table import by_candidate, in_phase
from optrun._config import idle
from optrun._schema.metrics import METRICS
from optrun._spec.assignment import with_values
from optrun._spec.maker import SpecMaker
from optrun._store.folder import RunFolder
from optrun._store.plan import Phase, PlannedTrial
from optrun._store.summary import Status
from optrun._store.trial import trials_in
from optrun._study import shortening

_SEEDS = 2**32


def next_round(folder: RunFolder, maker: SpecMaker) -> list[PlannedTrial]:
    if not (comparison := folder.plan.comparison):
        return []
    trials = []
    for candidate, own in zip(comparison.candidates, by_candidate(trials_in(folder)), strict=True):
        # If every setting diverged, the first stands in, and its seeds get the score of a diverged trial.
        usable = [trial for trial in in_phase(own, Phase.TUNE) if trial.status is not Status.FAILED]
        if not usable:
            continue
        best = replace(ranked(settings_of(usable), METRICS[candidate.rank_by])[0].planned, search=None)
        # A tuning trial that is tried again may become the best, and then needs seeds of its own.
        if any(trial.keys == best.swept for trial in in_phase(own, Phase.FINAL)):
            continue
        lengths = [replace(best, phase=Phase.FINAL)]
        if any(rival.is_baseline for rival in comparison.candidates):
            spec = maker.make(best.config)
            for divisor in shortening.DIVISORS:
                short = shortening.shortened(best, spec, divisor)
                idle_keys = idle.keys_in_trial(maker.make(short.config))
                lengths.append(idle.without(short, idle_keys, short.overrides))
        seeds = [(best.seed + offset) % _SEEDS for offset in range(1, comparison.seeds + 1)]
        trials += [with_values(trial, {"seed": seed}) for trial in lengths for seed in seeds]
    return trials
