"""`compare.carry`: only the smallest size is tuned, and the larger ones take each tuning's choice."""

import math
from collections.abc import Sequence
from typing import Any

from optrun._analysis.keys import (
    RATE,
    STEPS,
    WIDTHS,
    amount_of,
    describe,
    grouped,
    only,
    sizes_among,
    without,
)
from optrun._base.errors import InputError
from optrun._config.trials import with_values
from optrun._schema.interval import Interval
from optrun._spec.maker import SpecMaker
from optrun._spec.spec import TrialSpec
from optrun._store.plan import Carry, PlannedCandidate, PlannedSearch
from optrun._study.lineup import Lineup

_LENGTHS = (STEPS, "train.epochs")
_RATE_TRIALS = 8  # the first round of a search over one key
_SHARE_OF_THE_TRIALS = 4  # a larger budget gives the rate a quarter


def carries_of(lineup: Lineup, specs: Sequence[TrialSpec], budget: int) -> dict[int, Carry]:
    """Return, by their places, how the candidates that are not the smallest get their settings."""
    names = lineup.names
    if not (sizes := sizes_among(lineup.group_keys, names)):
        raise InputError(
            "compare.carry=true: it needs a size in compare.by. Add model.width=32,64 compare.by=model.width."
        )
    carries = {}
    for family in grouped(range(len(names)), lambda place: repr(without(names[place], *sizes))):
        family.sort(key=lambda place: [amount_of(names[place][key]) for key in sizes])
        if len(family) == 1:
            raise InputError(
                f"compare.carry=true: no other candidate differs from ({describe(names[family[0]])}) in "
                f"{' and '.join(sizes)} alone. Add any key that changes with the size to compare.by."
            )
        # A longer run takes the choices of the shortest of its size, so no rate is tuned again for a length.
        for shortest, *longer in grouped(family, lambda place: repr(without(names[place], *_LENGTHS))):
            sources = dict.fromkeys(longer, shortest) | {shortest: family[0]}
            for place, source in sources.items():
                if place != source:
                    before, after = (only(names[end], sizes) for end in (source, place))
                    carries[place] = _carry(source, before, after, specs[place], budget)
    return carries


def _carry(source: int, before: dict[str, Any], after: dict[str, Any], spec: TrialSpec, budget: int) -> Carry:
    changed, size = {key: value for key, value in after.items() if value != before[key]}, spec.problem.size
    carry = Carry(source, changed, spec.steps_to_take, size.products * size.batch)
    has_a_rule = (*_LENGTHS, *WIDTHS) if size.base_shapes else _LENGTHS
    if ratios := [amount_of(after[key]) / amount_of(before[key]) for key in without(changed, *has_a_rule)]:
        carry.rate_trials = max(min(budget, _RATE_TRIALS), budget // _SHARE_OF_THE_TRIALS)
        # The best rate moves at most in proportion to a size, and the carried one may be off by a doubling.
        carry.rate_span = 2 * math.prod(max(ratio, 1 / ratio) for ratio in ratios)
    return carry


def carried(choice: TrialSpec, place: int, candidate: PlannedCandidate, maker: SpecMaker) -> TrialSpec:
    """Return a tuning's choice at the size of another candidate."""
    assert candidate.carry
    sizes = candidate.carry.sizes
    return with_values(choice, sizes, maker, swept=choice.planned.swept | sizes, candidate=place, search=None)


def search_around(rate: float, carry: Carry) -> PlannedSearch:
    rates = Interval(rate / carry.rate_span, rate * carry.rate_span, log=True)
    return PlannedSearch("bayes", {RATE: rates}, carry.rate_trials, growing=[RATE])
