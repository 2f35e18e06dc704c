"""What a study says about size, in plain words: how speed-ups change, and how the best rate moves."""

import math
from collections.abc import Sequence

from optrun._analysis.keys import RATE, describe, only, without
from optrun._analysis.speedup import Speedup
from optrun._analysis.transfer import Family
from optrun._analysis.trends import Course, Trend, change_between, trends_in
from optrun._analysis.verdict import Group
from optrun._base.text import show
from optrun._report.sentences import joined, names_in, opening_of

_CLAUSES = {
    Course.GROWS: "{} grows",
    Course.SHRINKS: "{} shrinks",
    Course.HOLDS: "{} holds",
    Course.UNCLEAR: "the data cannot tell whether {} changes",
}


def about_trends(groups: Sequence[Group]) -> list[str]:
    """Return a sentence for each size in `compare.by`."""
    return [_about_trend(trend) for trend in trends_in(groups) if trend.pairs()]


def _about_trend(trend: Trend) -> str:
    names, clauses = names_in(trend.largest), list[str]()
    for small, large in trend.pairs():
        assert small.speedup and large.speedup and trend.largest.baseline
        subject = f"{names[large]}'s {'lead' if small.speedup.low > 0 else 'speed-up'}"
        subject += "" if clauses else f" over {names[trend.largest.baseline]}"
        change = change_between(small.speedup, large.speedup)
        evidence = f"{_times(small.speedup)} to {_times(large.speedup)}"
        if 0 < change.high - change.low < math.inf:
            evidence += f", a change of {math.expm1(change.low):+.0%} to {math.expm1(change.high):+.0%}"
        clauses.append(f"{_CLAUSES[change.course].format(subject)} ({evidence})")
    changed = [key for key, value in trend.largest.keys.items() if value != trend.smallest.keys[key]]
    first, last = (describe(only(group.keys, changed)) for group in (trend.smallest, trend.largest))
    beside = f", for {describe(others)}" if (others := without(trend.largest.keys, *changed)) else ""
    return f"From {first} to {last}{beside}: {'; '.join(clauses)}."


def _times(speedup: Speedup) -> str:
    return f"{speedup.bound}{speedup.estimate.mean:.2f}×"


def about_transfer(family: Family) -> str:
    rates = joined([show(setting.keys[RATE]) for setting in family.best])
    widths = joined([show(setting.keys[family.width_key]) for setting in family.best])
    doublings = round(family.doublings, 1)
    motion = f"moves by {doublings:g} doubling{'' if doublings == 1 else 's'}" if doublings else "stays"
    sentence = f"best rate {motion}: it is {rates} at the widths {widths}."
    if family.has_best_at_an_edge:
        sentence += " Some are at the edge of the rates tried, so the best may lie beyond."
    return f"{opening_of(family.keys)}the {sentence}" if family.keys else f"The {sentence}"
