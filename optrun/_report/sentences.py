"""A comparison's verdict in plain words."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from optrun._analysis.candidates import Candidate, Verdict
from optrun._analysis.keys import Keys, describe, short_names
from optrun._analysis.speedup import AT_LEAST, AT_MOST, EITHER, LIMIT, Speedup
from optrun._analysis.standings import Standing, by_workload, standings_of
from optrun._analysis.verdict import Group
from optrun._figures.labels import optimizer_name
from optrun._schema.metrics import Metric

_COUNTS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_BOUNDS = {"": "", AT_LEAST: "at least ", AT_MOST: "at most ", EITHER: "roughly "}
_MOST_SPEEDUPS = 3  # in one sentence


def _name(keys: Keys) -> str:
    label = describe(keys)
    if list(keys) == ["optimizer"]:
        return optimizer_name(label)
    return f"({label})" if len(keys) > 1 else label


def joined(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _in_words(count: int) -> str:
    return _COUNTS[count - 2] if count - 2 < len(_COUNTS) else f"{count:,}"


def opening_of(keys: Keys) -> str:
    return f"{describe(keys)}: " if keys else ""


def interval_text(speedup: Speedup) -> str:
    """Return the interval, unless it is a point. An end is open at the limit, or if the value is a bound."""
    found = speedup.estimate
    has_low = found.low > 1 / LIMIT and speedup.bound not in (AT_MOST, EITHER)
    has_high = found.high < LIMIT and speedup.bound not in (AT_LEAST, EITHER)
    if found.low == found.high:
        return ""
    if has_low and has_high:
        return f"{found.low:.2f} to {found.high:.2f}"
    if has_low or has_high:
        return f"{found.low:.2f} or more" if has_low else f"{found.high:.2f} or less"
    return "too wide to tell"


def _about_speedups(speedups: Sequence[tuple[str, Speedup]], baseline: str, opening: str) -> list[str]:
    """Return a sentence with the three largest speed-ups, if there are any."""
    parts: list[str] = []
    for name, speedup in sorted(speedups, key=lambda pair: -pair[1].log)[:_MOST_SPEEDUPS]:
        interval = f" ({text})" if (text := interval_text(speedup)) else ""
        # Beside an interval that reaches past the bound, "at least" would claim too much.
        bound = EITHER if speedup.bound and interval else speedup.bound
        times = f"{_BOUNDS[bound]}{speedup.estimate.mean:.2f} times"
        claim = times if parts else f"is {times} as fast as {baseline}"
        parts.append(f"{name} {claim}{interval}")
    if len(parts) > 1:
        parts[-1] = f"and {parts[-1]}"
    return [f"{opening}, {', '.join(parts)}."] if parts else []


def names_in(group: Group) -> dict[Candidate, str]:
    """Return what a sentence calls each candidate."""
    names = short_names([candidate.keys for candidate in group.candidates])
    return dict(zip(group.candidates, map(_name, names), strict=True))


def about_group(group: Group) -> str:
    called = names_in(group)
    sentences = [_who_leads(group, called)]
    step_costs = {candidate.planned.gradients_per_step for candidate in group.candidates}
    if len(step_costs) > 1:
        sentences.append("A step with SAM takes two gradients, so these scores are not at equal cost.")
    if baseline := group.baseline:
        rivals = [candidate for candidate in group.candidates if candidate is not baseline]
        speedups = [(called[rival], rival.speedup) for rival in rivals if rival.speedup]
        opening = "In steps" if step_costs == {1} else "In gradients"
        sentences += _about_speedups(speedups, called[baseline], opening)
        if speedups and not baseline.has_trained:
            sentences.append(f"But no seed of {called[baseline]} learnt anything.")
        lengths = sorted({candidate.budgets.steps[-1] for candidate in called if candidate.budgets})
        if len(lengths) > 1:
            sentences.append(f"The full runs differ in length, from {lengths[0]:,} to {lengths[-1]:,} steps.")
    leader = group.candidates[0]
    if group.is_tuned and group.tunings == 1 and leader.has_trained:
        sentences.append("With one tuning, this leaves out the luck of tuning.")
    return opening_of(group.keys) + " ".join(sentences)


def _who_leads(group: Group, called: Mapping[Candidate, str]) -> str:
    def named(candidates: Sequence[Candidate]) -> str:
        return joined([called[candidate] for candidate in candidates])

    if missing := [candidate for candidate in group.candidates if not candidate.score]:
        return f"There is no verdict without a result for {named(missing)}."
    leader = group.candidates[0]
    if all(candidate.diverged_in_finals == group.seeds for candidate in group.candidates):
        return "There is no winner: every seed diverged."
    if not leader.has_trained:
        return "There is no winner: even the best score is that of a seed that diverged."
    tied = list(takewhile(lambda candidate: candidate.verdict is not Verdict.WORSE, group.candidates))
    behind = [candidate for candidate in group.candidates if candidate.verdict is Verdict.WORSE]
    # These score below a candidate that is worse, so to call them tied would mislead.
    unplaced = [candidate for candidate in group.candidates if candidate not in (*tied, *behind)]
    if len(behind) > 1:
        rest = f"{_in_words(len(behind))} others" if unplaced else f"the other {_in_words(len(behind))}"
    else:
        rest = named(behind) if behind else ""
    tie = f"{named(tied)} are tied"
    if any(other.index in rival.ahead_of for rival in tied for other in tied):
        tie = f"{called[leader]} is tied with each of {named(tied[1:])}"
    if not behind:
        sentences = [f"{tie}."]
    elif len(tied) == 1:
        sentences = [f"{called[leader]} is ahead of {rest}."]
    elif all(other.index in rival.ahead_of for rival in tied for other in behind):
        sentences = [f"{tie}, and ahead of {rest}."]
    else:
        sentences = [f"{tie}, and {called[leader]} is ahead of {rest}."]
    gaps = [max(-rival.difference.low, rival.difference.high) for rival in tied if rival.difference]
    if hidden := max(gaps, default=0):
        sentences.append(f"The tie could hide a difference of up to {_size_of(hidden, group.metric)}.")
    if unplaced:
        sentences.append(f"The scores of {named(unplaced)} vary too much to tell.")
    return " ".join(sentences)


def _size_of(difference: float, metric: Metric) -> str:
    amount = f"{100 * min(difference, 1):.3g} points" if metric.is_share else f"{difference:.3g}"
    return f"{amount} in {metric.label.lower()}"


def about_workloads(groups: Sequence[Group]) -> list[str]:
    """Return a sentence on the mean ranks, for each value of compare.by."""
    count = len(by_workload(groups))
    return [
        opening_of(standings[0].among) + _about_standings(standings, count)
        for standings in standings_of(groups)
        if count > 1 and standings[0].mean_rank
    ]


def _about_standings(standings: Sequence[Standing], workloads: int) -> str:
    names = map(_name, short_names([standing.keys for standing in standings]))
    named = list(zip(names, standings, strict=True))
    over = f"Over the {_in_words(workloads)} workloads"
    if not any(standing.wins for standing in standings):
        return f"{over}, there is no winner."
    leaders = [name for name, standing in named if standing.mean_rank == standings[0].mean_rank]
    sentences = [f"{over}, {joined(leaders)} {'has' if len(leaders) == 1 else 'share'} the best mean rank."]
    if baseline := next((name for name, standing in named if standing.is_baseline), None):
        speedups = [(name, rival.speedup) for name, rival in named if rival.speedup and not rival.is_baseline]
        sentences += _about_speedups(speedups, baseline, "By the geometric mean")
    return " ".join(sentences)
