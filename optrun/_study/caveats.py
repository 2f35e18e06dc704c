"""What the user should know of a study's first trials, before they train and beside their results."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import cache
from itertools import islice
from pathlib import Path

from optrun._analysis.keys import grouped
from optrun._config.continuing import about_changes
from optrun._config.draft import Draft
from optrun._models.size import FLOAT_BYTES
from optrun._spec.spec import TrialSpec
from optrun._store.kept import Kept

_UNEQUAL = 1.03  # the most examples seen, over the fewest
_COPIES_IN_A_STATE = 3  # the weights and two moments
_MUCH_DISK = 2**30
_MOST_PARENTS = 3


def about_examples_seen(specs: Sequence[TrialSpec]) -> list[str]:
    """Return a caveat if equal epochs are unequal examples, since an epoch drops its incomplete batch."""
    seen: dict[tuple[str, float], dict[int, int]] = {}
    for spec in specs:
        if spec.train.epochs:
            batch_sizes = seen.setdefault((spec.data.fingerprint, spec.train.epochs), {})
            batch_sizes[spec.timing.steps * spec.problem.size.batch] = spec.train.batch_size
    for (_, epochs), batch_sizes in seen.items():
        fewest, most = min(batch_sizes), max(batch_sizes)
        if most > _UNEQUAL * fewest and batch_sizes[fewest] != batch_sizes[most]:
            return [
                f"train.epochs={epochs:g} is {fewest:,} examples at train.batch_size={batch_sizes[fewest]}, "
                f"and {most:,} at {batch_sizes[most]}, since each epoch drops its incomplete batch. For "
                "equal examples, give train.steps a list too, with search.zip."
            ]
    return []


def about_changes_from_parents(drafts: Sequence[Draft], specs: Sequence[TrialSpec]) -> list[str]:
    """Return a note for each of the first few parents. `drafts` has the origin of each spec."""
    pairs = [(draft.parent, spec.planned) for draft, spec in zip(drafts, specs, strict=True) if draft.parent]
    notes = []
    for family in islice(grouped(pairs, lambda pair: pair[0].word), _MOST_PARENTS):
        parents, children = zip(*family, strict=True)
        notes.append(about_changes(parents[0], children))
    return list(filter(None, notes))


def about_earlier_rates(specs: Sequence[TrialSpec]) -> list[str]:
    """Return a caveat if a trial's parent has not trained as that trial would have from the start."""
    distinct = {
        repr((parent, spec.scheduler, spec.optimizer.lr, spec.optimizer.variations, spec.timing)): spec
        for spec in specs
        if (parent := spec.planned.parent)
    }
    if not distinct:
        return []
    from optrun._spec.history import History  # it loads pandas

    history_of = cache(History)
    for spec in distinct.values():
        assert spec.planned.parent
        kept = Kept(Path(spec.planned.parent.path), spec.planned.parent.step)
        # A schedule of the user's that fails will show its traceback in training.
        with suppress(Exception) if spec.scheduler.user_code else nullcontext():
            if departure := history_of(kept).departure(spec):
                which = "This run" if len(specs) == 1 else "At least one trial"
                return [
                    f"{which} goes on from rates that differ from its own schedule's. Had it trained its "
                    f"{spec.timing.steps:,} steps in one go, {departure}."
                ]
    return []


def about_disk(specs: Sequence[TrialSpec]) -> list[str]:
    parameters = sum(spec.problem.size.parameters * len(spec.kept_steps) for spec in specs)
    if (size := _COPIES_IN_A_STATE * FLOAT_BYTES * parameters) < _MUCH_DISK:
        return []
    advice = "To do without, add train.keep_last=false and no train.keep_at."
    return [f"The states that are kept for start_from take about {size / 2**30:,.1f} GiB of disk. {advice}"]
