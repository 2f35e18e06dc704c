"""Decides which trials train together, and on how many threads.

The decisions depend on the configuration and the machine, never on timing or on what is cached.
"""

import math
from collections.abc import Sequence

from optrun._data import Datasets
from optrun._launch import machine
from optrun._launch.running import Running
from optrun._spec.spec import TrialSpec
from optrun._store.plan import StackPlan

# Below this much work, starting worker processes costs more than it saves.
PARALLEL_SECONDS = 2.0
_THREADED_STEP_SECONDS = 2e-3  # in a shorter step, waking threads takes longer than they save
_MOST_THREADS = 8


def _stack_key(spec: TrialSpec) -> tuple[object, ...]:
    rule, options = spec.optimizer.rule, spec.optimizer.options
    fixed = rule.split(options).switches if rule else options
    return (
        repr(spec.problem),
        repr(spec.data.choice),
        repr(spec.train),
        spec.device,
        spec.optimizer.target,
        repr(fixed),
    )


def plan_stacks(
    specs: Sequence[TrialSpec], numbers: Sequence[int], datasets: Datasets, is_local: bool
) -> tuple[list[StackPlan], list[str]]:
    """The stacks of the trials with these numbers, and notes for the user."""
    alike: dict[object, list[int]] = {}
    for number in numbers:
        alike.setdefault(_stack_key(specs[number]), []).append(number)
    # Trials of one seed stand together, so that they can share their batches.
    groups = [sorted(members, key=lambda number: specs[number].seed) for members in alike.values()]
    if foreign := [specs[number] for number in numbers if specs[number].optimizer.rule is None]:
        from optrun._engine.rehearsal.optimizer import refuse_dropped_options

        refuse_dropped_options(foreign, datasets)
    ways = [Running([specs[number] for number in members], datasets, is_local) for members in groups]
    seconds = [way.cost.seconds(way.count, "eager") for way in ways]
    total = sum(seconds)
    workers = machine.cores() if total > PARALLEL_SECONDS else 1
    stacks = []
    for members, way, own in zip(groups, ways, seconds, strict=True):
        cores = 1 if way.on_gpu else max(1, round(workers * own / total))
        stacks += _divide(members, [specs[number].seed for number in members], way, cores, workers)
    return stacks, list(dict.fromkeys(note for way in ways for note in (*way.spec.notes, *way.notes)))


def _divide(members: list[int], seeds: list[int], way: Running, cores: int, workers: int) -> list[StackPlan]:
    """One group's stacks. `cores` is its share of the `workers`."""
    count, is_compiled = len(members), way.compiles(workers)
    mode = "compiled" if is_compiled else "eager"
    parts = math.ceil(count / way.cost.width("gpu" if way.on_gpu else mode))
    parts = min(count, math.ceil(parts / cores) * cores)  # so that each core has an equal share
    cuts = [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
    shared = [len(set(seeds[cut])) == 1 for cut in cuts]
    is_large = way.cost.step_seconds("compiled") * count / parts > _THREADED_STEP_SECONDS
    # Threads go only to cores that no other stack needs.
    threads = min(_MOST_THREADS, max(1, cores // parts)) if is_large and way.is_local else 1
    return [
        StackPlan(
            trials=members[cut],
            threads=threads,
            # Compiled stacks agree on the form of the batch, so that one build serves them all.
            shared_batch=all(shared) if is_compiled else is_shared,
            single=parts == count,
            seconds=way.cost.seconds(len(members[cut]), mode),
            runner=way.runner(len(members[cut]), is_compiled),
            cuda_runner=way.cuda_runner(),
        )
        for cut, is_shared in zip(cuts, shared, strict=True)
    ]


def name_runners(
    stacks: Sequence[StackPlan], specs: Sequence[TrialSpec], datasets: Datasets, is_local: bool
) -> list[str]:
    """Complete a plan of the first release, which neither rehearsed nor named its runners. Returns notes."""
    notes = []
    for stack in stacks:
        if stack.cuda_runner is None:
            way = Running([specs[number] for number in stack.trials], datasets, is_local)
            stack.runner = way.runner(len(stack.trials), is_compiled=stack.runner == "compiled")
            stack.cuda_runner = way.cuda_runner()
            if way.notes and way.spec.optimizer.user_code:
                notes.append(f"This run stacks trials that a new one would keep apart. {way.notes[0]}")
    return notes
