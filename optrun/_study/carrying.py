"""`compare.carry`: only the smallest size is tuned, and the larger ones take each tuning's choice."""

import math
from collections.abc import Mapping, Sequence

from optrun._analysis.keys import (
    RATE,
    STEPS,
    WIDTHS,
    Keys,
    amount_of,
    are_proportional,
    describe,
    grouped,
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


def sources_in(lineup: Lineup) -> dict[int, int]:
    """Return, by the place of each larger candidate, that of the one whose choices it takes."""
    names, sources = lineup.names, dict[int, int]()
    if not (sizes := sizes_among(lineup.group_keys, names)):
        raise InputError(
            "compare.carry=true: it needs a size in compare.by. Add model.width=32,64 compare.by=model.width."
        )
    for family in grouped(range(len(names)), lambda place: repr(without(names[place], *sizes))):
        family.sort(key=lambda place: [amount_of(names[place][key]) for key in sizes])
        if len(family) == 1:
            raise InputError(
                f"compare.carry=true: no other candidate differs from ({describe(names[family[0]])}) in "
                f"{' and '.join(sizes)} alone. Add any key that changes with the size to compare.by."
            )
        # A longer run takes the choices of the shortest of its size, so no rate is tuned again for a length.
        for shortest, *longer in grouped(family, lambda place: repr(without(names[place], *_LENGTHS))):
            sources |= dict.fromkeys(longer, shortest)
            if shortest != family[0]:
                sources[shortest] = family[0]
    return sources


def plan_carrying(
    candidates: Sequence[PlannedCandidate],
    specs: Sequence[TrialSpec],
    sources: Mapping[int, int],
    budget: int,
) -> None:
    """Note in each larger candidate how it gets its settings."""
    for place, source in sources.items():
        smallest = sources.get(source, source)
        candidate, tuned = candidates[place], candidates[smallest]
        candidate.ranges, candidate.tunings, candidate.tuned_in = tuned.ranges, tuned.tunings, tuned.tuned_in
        before, size = candidates[source].keys, specs[place].problem.size
        changed = {key: value for key, value in candidate.keys.items() if value != before[key]}
        carry = Carry(source, changed, specs[place].steps_to_take, work=size.step_products)
        ratios = _ratios_that_move_the_rate(before, changed, bool(specs[smallest].problem.size.base_shapes))
        if ratios and RATE in tuned.ranges:
            carry.rate_trials = max(min(budget, _RATE_TRIALS), budget // _SHARE_OF_THE_TRIALS)
            # The best rate moves at most in proportion to a size, and may be off by a doubling already.
            carry.rate_span = 2 * math.prod(max(ratio, 1 / ratio) for ratio in ratios)
        candidate.carry = carry


def _ratios_that_move_the_rate(before: Keys, changed: Keys, has_mup: bool) -> list[float]:
    """Return each changed size over its value before, except for lengths and the widths that muP covers."""
    ratios = []
    for key, size in without(changed, *_LENGTHS).items():
        is_covered = has_mup and key in WIDTHS and are_proportional([before[key], size])
        if not is_covered:
            ratios.append(amount_of(size) / amount_of(before[key]))
    return ratios


def carried(choice: TrialSpec, place: int, candidate: PlannedCandidate, maker: SpecMaker) -> TrialSpec:
    """Return a tuning's choice at the size of another candidate."""
    assert candidate.carry
    sizes = candidate.carry.sizes
    return with_values(choice, sizes, maker, swept=choice.planned.swept | sizes, candidate=place, search=None)


def search_around(rate: float, carry: Carry) -> PlannedSearch:
    rates = Interval(rate / carry.rate_span, rate * carry.rate_span, log=True)
    return PlannedSearch("bayes", {RATE: rates}, carry.rate_trials, growing=[RATE])
