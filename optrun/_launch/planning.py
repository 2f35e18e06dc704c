"""Decides which trials train together, and on how many threads.

The decisions depend on the configuration and the machine, never on timing or on what is cached.
"""

import math
from collections.abc import Sequence

from optrun._data import Datasets
from optrun._launch import machine
from optrun._launch.runner_choice import RunnerChoice, suits_flat
from optrun._spec.spec import TrialSpec
from optrun._store.plan import PlannedComparison, StackPlan

# Below this much work, starting worker processes costs more than it saves.
PARALLEL_SECONDS = 1.0
_THREADED_STEP_SECONDS = 3e-3  # in a shorter step, waking threads takes longer than they save
_MOST_THREADS = 8
_WIDE_STACK = 12  # trials, among which the calls of a step cost little


def _stack_key(spec: TrialSpec) -> str:
    """Return a text that is equal for trials that may train together."""
    rule, options = spec.optimizer.rule, spec.optimizer.options
    fixed = rule.split(options).switches if rule else options
    trained = (spec.problem, spec.data.choice, spec.train, spec.device, spec.optimizer.target, fixed)
    beginning = (spec.planned.first_step, spec.planned.parent is None)
    return repr((trained, spec.planned.candidate, beginning))


def plan_stacks(
    specs: Sequence[TrialSpec],
    numbers: Sequence[int],
    datasets: Datasets,
    is_local: bool,
    comparison: PlannedComparison | None = None,
) -> tuple[list[StackPlan], list[str]]:
    """Return the stacks of the trials with these numbers, and notes for the user."""
    alike: dict[str, list[int]] = {}
    for number in numbers:
        alike.setdefault(_stack_key(specs[number]), []).append(number)
    # Trials of one seed stand together, so that they can share their batches.
    groups = [sorted(members, key=lambda number: specs[number].seed) for members in alike.values()]
    if foreign := [specs[number] for number in numbers if specs[number].optimizer.rule is None]:
        from optrun._engine.rehearsal import optimizer

        optimizer.refuse_hooks_on_built_in_models(foreign, datasets)
        optimizer.refuse_dropped_options(foreign, datasets)
    choices = [RunnerChoice([specs[number] for number in members], datasets, is_local) for members in groups]
    seconds = [choice.cost.seconds(choice.count) for choice in choices]
    total = sum(seconds)
    newcomers = comparison.newcomers if comparison else []
    stacks, notes = [], []
    for members, choice, group_seconds in zip(groups, choices, seconds, strict=True):
        is_newcomer = choice.spec.planned.candidate in newcomers
        stacks += _divide(members, choice, _cores_for(choice, group_seconds, total, is_newcomer))
        notes += [*choice.spec.notes, *choice.notes]
    return stacks, list(dict.fromkeys(notes))


def _cores_for(choice: RunnerChoice, seconds: float, total: float, is_newcomer: bool) -> int:
    """Return a group's share of the workers. It takes `seconds`, and all the groups take `total`."""
    cores, is_a_candidate = machine.cores(), choice.spec.planned.candidate is not None
    if is_a_candidate:
        # Rounding steers a search, so a candidate's stacks must not depend on its rivals. Assume one alike,
        # or none if they are tuned already: they finish long before a search does.
        total = seconds if is_newcomer else 2 * seconds
    # Threads change rounding, and a lone trial must round as a longer one does that goes on from it.
    is_lone = choice.count == 1 and total == seconds
    if choice.on_gpu or (total <= PARALLEL_SECONDS and not is_lone):
        return 1
    share = max(1, round(cores * seconds / total))
    # The rival may be far quicker, so take its cores too while the stacks stay wide.
    return max(share, min(cores, choice.count // _WIDE_STACK)) if is_a_candidate else share


def _divide(members: list[int], choice: RunnerChoice, cores: int) -> list[StackPlan]:
    """Divide one group of trials into stacks. `cores` is its share of the workers."""
    count = len(members)
    parts = math.ceil(count / choice.cost.width(choice.on_gpu))
    parts = min(count, math.ceil(parts / cores) * cores)  # so that each core has an equal share
    cuts = [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
    is_large = choice.cost.step_seconds() * count / parts > _THREADED_STEP_SECONDS
    # Threads go only to cores that no other stack needs.
    threads = min(_MOST_THREADS, max(1, cores // parts)) if is_large and choice.is_local else 1
    return [
        StackPlan(
            trials=members[cut],
            threads=threads,
            shared_batch=len({spec.seed for spec in choice.specs[cut]}) == 1,
            seconds=choice.cost.seconds(len(members[cut])),
            runner=choice.runner(len(members[cut])),
            cuda_runner=choice.cuda_runner(),
            native=choice.is_native(threads),
        )
        for cut in cuts
    ]


def name_runners(
    stacks: Sequence[StackPlan], specs: Sequence[TrialSpec], datasets: Datasets, is_local: bool
) -> list[str]:
    """Give runners to the stacks of version 0.1, which named none, and return notes for the user.

    `_store/migrate.py` cannot do this, because it takes a rehearsal of the user's code.
    """
    notes = []
    for stack in (stack for stack in stacks if stack.cuda_runner is None):
        choice = RunnerChoice([specs[number] for number in stack.trials], datasets, is_local)
        stack.cuda_runner = choice.cuda_runner()
        if stack.runner is None:
            # It goes on as it began: 0.1 took a rule's word that it is elementwise.
            is_flat = suits_flat(choice.spec, len(stack.trials))
            stack.runner = "flat" if is_flat else choice.runner(len(stack.trials))
        if choice.notes and choice.spec.optimizer.user_code:
            notes.append(f"This run trains together what a new one would keep apart. {choice.notes[0]}")
    return notes
