"""Warnings about a comparison's candidates: what makes a verdict less certain than it looks."""

import statistics
from collections.abc import Mapping, Sequence

from optrun._analysis.keys import describe
from optrun._analysis.pooling import Setting
from optrun._analysis.verdict import Candidate, Group, candidates_in
from optrun._base.text import counted
from optrun._report.run_warnings import COLLAPSED, about_overfitting
from optrun._schema.metrics import Metric
from optrun._store.summary import Status

_EDGE = 0.05  # the share of a range, at each end, that counts as its edge
_SLIGHT_SHRINKING = 0.05  # of the weights, by weight decay over a whole run
_UNEVEN = 0.15  # the span of a candidate's scores, over their median
_RIVALS_SPANS = 4  # and over the narrowest span of a rival


def about_verdicts(groups: Sequence[Group]) -> list[str]:
    warnings = []
    for candidate in candidates_in(groups):
        warnings += _about_candidate(candidate)
        if candidate.final:
            warnings += about_overfitting(candidate.final, f"{describe(candidate.keys)}: the")
    for group in groups:
        trained = [candidate for candidate in group.candidates if candidate.has_trained]
        scores = {describe(candidate.keys): candidate.scores for candidate in trained if candidate.scores}
        warnings += about_uneven_seeds(scores, group.metric)
        for candidate in group.candidates:
            warnings += _about_capped_scores(candidate, group.metric)
            if group.baseline and candidate.scores and not candidate.speedup:
                reason = _why_no_speedup(candidate, group.baseline, group.metric)
                warnings.append(f"{describe(candidate.keys)} has no speed-up: {reason}.")
    return warnings


def _about_candidate(candidate: Candidate) -> list[str]:
    name, final = describe(candidate.keys), candidate.final
    ranges = candidate.planned.ranges
    if not (candidate.scores and final):
        return [f"{name} has no result: its trials failed or are not finished."]
    if ranges and not any(setting.count(Status.COMPLETED) for setting in candidate.tuning):
        searched = ", ".join(f"{key} from {span.low:g} to {span.high:g}" for key, span in ranges.items())
        return [f"{name}: no tuning trial completed, with {searched}. Try lower rates."]
    warnings = []
    if final.collapsed:
        count = f"{final.collapsed} of {len(final.trials)} seeds"
        warnings.append(f"{name}: {count} completed but collapsed: {COLLAPSED}.")
    for key, value in candidate.tuned_values.items():
        span, tried = ranges[key], [setting.keys[key] for setting in candidate.tuning]
        if key == "optimizer.weight_decay" and span.share_of(value) < 0.5 and _hardly_decays(final):
            continue  # a lower one would train alike
        at_the_edge = f"{name}: the best {key}, {value:g}, is at the edge of"
        if not _EDGE <= span.share_of(value) <= 1 - _EDGE:
            warnings.append(f"{at_the_edge} its range, {span.low:g} to {span.high:g}. Widen it.")
        elif value in (min(tried), max(tried)):
            warnings.append(f"{at_the_edge} the values tried. Widen its range, or raise search.trials.")
    return warnings


def _about_capped_scores(candidate: Candidate, metric: Metric) -> list[str]:
    values, cap = candidate.final.values(metric) if candidate.final else [], candidate.diverged_score
    if not (capped := [value for value in values if metric.sign * (value - cap) < 0]):
        return []
    worst = min(capped, key=lambda value: metric.sign * value)
    return [
        f"{describe(candidate.keys)}: {counted(len(capped), 'seed')} ended with a {metric.heading} as poor "
        f"as {metric.format(worst)}. The verdict counts {metric.format(cap)}, as for a seed that diverged."
    ]


def _hardly_decays(setting: Setting) -> bool:
    options = setting.planned.config["optimizer"]
    steps = max(trial.summary.steps for trial in setting.trials)
    is_decoupled = options.get("weight_decay_mode") == "decoupled"
    return is_decoupled and options["lr"] * options["weight_decay"] * steps < _SLIGHT_SHRINKING


def about_uneven_seeds(scores: Mapping[str, Sequence[float]], metric: Metric) -> list[str]:
    """Name those whose seeds differ widely. Tuning on one seed may pick a rate that others do not bear."""
    spans = {name: max(own) - min(own) for name, own in scores.items()}
    return [
        f"{name}: its seeds score from {metric.format(min(own))} to {metric.format(max(own))}, far more "
        "unevenly than a rival's. Its rate may have suited only the tuning seed: try a lower range."
        for name, own in scores.items()
        if spans[name] > max(_UNEVEN * abs(statistics.median(own)), _RIVALS_SPANS * min(spans.values()))
    ]


def _why_no_speedup(candidate: Candidate, baseline: Candidate, metric: Metric) -> str:
    for whose, own in (("its", candidate), ("the baseline's", baseline)):
        if not own.planned.can_be_shortened:
            return f"{whose} schedule does not use total_steps, so a shorter run would only cut it off"
    stalled = candidate.without_progress
    if not (stalled and stalled.budgets):
        return "its shorter runs, or the baseline's, failed or are not finished"
    whose = "its" if stalled.index == candidate.index else "the baseline's"
    if not stalled.has_trained:
        return f"none of {whose} seeds learnt anything"
    steps, means = stalled.budgets.steps, stalled.budgets.scores.mean(1)
    shortest, full = (f"{metric.format(means[end])} after {steps[end]:,}" for end in (0, -1))
    return f"more steps do not improve {whose} {metric.heading} ({shortest} and {full})"
