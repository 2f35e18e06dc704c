"""A comparison's verdict in plain words."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from optrun._schema import presets
from optrun._store.table import describe
from optrun._study import overall
from optrun._study.candidates import short_names
from optrun._study.speedup import AT_LEAST, AT_MOST, EITHER, Speedup
from optrun._study.verdict import Candidate, Group

_COUNTS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_BOUNDS = {"": "", AT_LEAST: "at least ", AT_MOST: "at most ", EITHER: "roughly "}
_MOST_SPEEDUPS = 3  # in one sentence


def _name(keys: Mapping[str, Any]) -> str:
    """An optimizer is spelt as its class is, where only the capitals differ."""
    label = describe(dict(keys))
    if list(keys) == ["optimizer"] and label in presets.preset_names("optimizer"):
        spelt = presets.load_preset("optimizer", label).get("_class_", {}).get("name", "")
        return spelt if spelt.lower() == label else label
    return f"({label})" if len(keys) > 1 else label


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _count(number: int) -> str:
    return _COUNTS[number - 2] if number - 2 < len(_COUNTS) else f"{number:,}"


def _as_fast(speedups: Sequence[tuple[str, Speedup]], baseline: str, opening: str) -> list[str]:
    """Of the fastest few."""
    parts: list[str] = []
    for name, speedup in sorted(speedups, key=lambda pair: -pair[1].log)[:_MOST_SPEEDUPS]:
        interval = f" ({text})" if (text := speedup.interval_text()) else ""
        times = f"{_BOUNDS[speedup.bound]}{speedup.estimate.mean:.2f} times"
        parts.append(
            f"{name} {times}{interval}" if parts else f"{name} is {times} as fast as {baseline}{interval}"
        )
    if len(parts) > 1:
        parts[-1] = f"and {parts[-1]}"
    return [f"{opening}, {', '.join(parts)}."] if parts else []


def about_group(group: Group) -> str:
    names = short_names([each.keys for each in group.candidates])
    name_of = dict(zip(group.candidates, map(_name, names), strict=True))
    sentences = [_who_leads(group, name_of)]
    if baseline := group.baseline:
        measured = [
            (name, each.speedup) for each, name in name_of.items() if each.speedup and each != baseline
        ]
        sentences += _as_fast(measured, name_of[baseline], "In steps")
        if measured and not baseline.has_trained:
            sentences.append(f"But every seed of {name_of[baseline]} diverged.")
        if len(lengths := sorted({each.budgets.steps[-1] for each in name_of if each.budgets})) > 1:
            sentences.append(f"The full runs differ in length, from {lengths[0]:,} to {lengths[-1]:,} steps.")
    opening = f"{describe(group.keys)}: " if group.keys else ""
    return opening + " ".join(sentences)


def _who_leads(group: Group, name_of: Mapping[Candidate, str]) -> str:
    if missing := [name for each, name in name_of.items() if not each.judgement]:
        return f"There is no verdict without a result for {_listed(missing)}."
    leader = group.candidates[0]
    if not any(each.has_trained for each in group.candidates):
        return "There is no winner: every seed diverged."
    if not leader.has_trained:
        return f"There is no winner: {name_of[leader]} scores best, but all its seeds diverged."
    tied = list(takewhile(lambda each: each.verdict != "worse", group.candidates))
    behind = [name_of[each] for each in group.candidates if each.verdict == "worse"]
    # These score below a candidate that is worse, so to call them tied would mislead.
    unplaced = [name_of[each] for each in group.candidates[len(tied) :] if each.verdict != "worse"]
    are_tied = f"{_listed([name_of[each] for each in tied])} are tied"
    if not behind:
        is_exact = leader.judgement and leader.judgement.is_exact
        return f"{are_tied}." if is_exact else f"{are_tied}: no final score clearly trails the leader's."
    if len(behind) == 1:
        rest = behind[0]
    else:
        rest = f"{_count(len(behind))} others" if unplaced else f"the other {_count(len(behind))}"
    if len(tied) == 1:
        sentence = f"{name_of[leader]} is ahead of {rest}."
    elif all(each.judgement and each.judgement.beats_the_worse for each in tied):
        sentence = f"{are_tied}, and ahead of {rest}."
    else:
        sentence = f"{are_tied}, and {name_of[leader]} is ahead of {rest}."
    return f"{sentence} The seeds of {_listed(unplaced)} differ too much to tell." if unplaced else sentence


def why_no_speedup(group: Group) -> list[str]:
    reasons = []
    for each in group.candidates:
        if group.baseline and each.scores and not each.speedup:
            reason = "its shorter runs, or the baseline's, failed or are not finished"
            if (stalled := each.without_progress) and stalled.budgets:
                steps, means = stalled.budgets.steps, stalled.budgets.scores.mean(1)
                ends = [f"{group.metric.format(means[at])} after {steps[at]:,}" for at in (0, -1)]
                whose = "its" if stalled is each else "the baseline's"
                reason = f"more steps do not improve {whose} {group.metric.heading} ({_listed(ends)})"
                if not stalled.has_trained:
                    reason = f"all {whose} seeds diverged"
            reasons.append(f"{describe(each.keys)} has no speed-up: {reason}.")
    return reasons


def about_workloads(groups: Sequence[Group]) -> list[str]:
    """One for each value of compare.by."""
    count, among = len(overall.by_workload(groups)), dict[str, list[overall.Standing]]()
    for standing in overall.standings(groups):
        among.setdefault(standing.among, []).append(standing)
    return [
        f"{label}: {_about_standings(order, count)}" if label else _about_standings(order, count)
        for label, order in among.items()
        if count > 1 and order[0].mean_rank
    ]


def _about_standings(order: Sequence[overall.Standing], count: int) -> str:
    named = list(zip(map(_name, short_names([each.keys for each in order])), order, strict=True))
    leaders = [name for name, each in named if each.mean_rank == order[0].mean_rank]
    leads = "has" if len(leaders) == 1 else "share"
    sentences = [f"Over the {_count(count)} workloads, {_listed(leaders)} {leads} the best mean rank."]
    if baseline := next((name for name, each in named if each.is_baseline), None):
        measured = [(name, each.speedup) for name, each in named if each.speedup and not each.is_baseline]
        sentences += _as_fast(measured, baseline, "By the geometric mean")
    return " ".join(sentences)
