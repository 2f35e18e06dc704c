"""From a command to a finished folder: the one loop that runs every study, and resumes it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from optrun._base.errors import InputError, listed
from optrun._config.arguments import Arguments, read_request
from optrun._launch import choose_executor, planning
from optrun._launch.driver import Driver, Listener, Run
from optrun._launch.executors import Executor, InProcess
from optrun._schema.metrics import common_ranking
from optrun._schema.settings import Cluster
from optrun._spec.maker import SpecMaker
from optrun._store import parents, runs
from optrun._store.folder import RunFolder, Start, locked
from optrun._store.plan import Plan, StackPlan
from optrun._study import caveats, comparison, resuming, reuse, sweep
from optrun._study.later_rounds import LaterRounds
from optrun._user_code import inputs, sources
from optrun._user_code.modules import NeedsRestart
from optrun._user_code.watching import Watch


@contextmanager
def _watching() -> Iterator[Watch]:
    try:
        with Watch().active() as watch:
            watch.record_platform()
            yield watch
    except NeedsRestart as error:
        raise InputError(f"Restart Python: {error}.") from error


def start(arguments: Arguments, listener: Listener, is_comparison: bool = False) -> None:
    """Check what was asked for, and train it in a new folder."""
    with _watching() as watch:
        request, maker = read_request(arguments), SpecMaker()
        first_round = comparison.first_round if is_comparison else sweep.first_round
        first, cluster = first_round(request, maker), request.settings.cluster
        trials = [spec.planned for spec in first.specs]
        if first.out:
            runs.check_unused(first.out)
        reused_paths = reuse.checked_paths(request.settings.reuse)
        earlier, numbers = reuse.Reuse(reused_paths, watch.present), range(len(trials))
        found = earlier.find(trials, numbers)
        to_train = [number for number in numbers if number not in found]
        stacks, notes = planning.plan_stacks(
            first.specs, to_train, maker.datasets, cluster.is_local, first.comparison
        )
        if reused_paths and not found:
            notes.append(f"None of these trials can be reused: {earlier.why_none(trials)}.")
        plan = Plan(
            kind="comparison" if is_comparison else "sweep" if request.is_sweep else "run",
            trials=trials,
            stacks=stacks,
            rank_by=common_ranking(trial.rank_by for trial in trials).name,
            working_directory=str(Path.cwd()),
            repeat_with=request.repeat_with,
            cluster=cluster,
            comparison=first.comparison,
            reuse=reused_paths,
            searches=first.searches,
            caveats=first.caveats,
            config_files=list(request.composer.users_files),
        )
        plan.code_fingerprints = sources.fingerprints(plan.import_paths())
        reuse.record_files_in_options(trials, watch)
        plan.inputs = inputs.concealed(watch.take_inputs(), known={})
        with closing(choose_executor.executor_for(plan, cluster, first.specs, maker.datasets)) as executor:
            path = runs.new_folder(first.out)
            with locked(path):
                runs.check_unused(path)  # again: another process may have taken it meanwhile
                run = Run(RunFolder(path, plan), first.specs, maker.datasets, watch)
                parents.copy_into(run.folder)
                run.folder.save_plan()
                listener.opened(run)
                run.folder.save_start(Start(time.time(), _words(arguments, is_comparison)))
                for note in (*request.notes, *notes, *caveats.about_disk(first.specs), *plan.caveats):
                    listener.note(note)
                _complete(run, maker, earlier, executor, listener)


def _words(arguments: Arguments, is_comparison: bool) -> list[str]:
    mode = ["compare"] if is_comparison else ["-m"] if arguments.multirun else []
    return [*mode, *arguments.config_flags, *arguments.overrides]


def resume(path: Path, cluster: Cluster | None, listener: Listener) -> None:
    """Finish what was started in `path`. `cluster` replaces the one that it was started with."""
    with locked(path), _watching() as watch:
        folder, maker = RunFolder.open(path), SpecMaker()
        plan, cluster = folder.plan, cluster or folder.plan.cluster
        resuming.follow_move(folder, listener)
        resuming.import_user_code(folder, watch.present, listener)
        run = Run(folder, resuming.stored_specs(plan, maker), maker.datasets, watch)
        for note in planning.name_runners(plan.stacks, run.specs, run.datasets, cluster.is_local):
            listener.note(note)
        resuming.repair(run, listener)
        executor: Executor = InProcess()
        if plan.has_later_rounds or not folder.is_trained:
            executor = choose_executor.executor_for(plan, cluster, run.specs, run.datasets)
        with closing(executor):
            listener.opened(run)
            _complete(run, maker, reuse.Reuse(plan.reuse, watch.present), executor, listener)


def _complete(
    run: Run, maker: SpecMaker, earlier: reuse.Reuse, executor: Executor, listener: Listener
) -> None:
    """Train the plan, and each further round that the study proposes. A round is stored before it trains."""
    folder, plan, later = run.folder, run.folder.plan, LaterRounds(run, maker)

    def next_stacks() -> list[StackPlan] | None:
        if not (numbers := later.plan_next()):
            return None
        stacks = _place_trials(run, numbers, earlier, listener)
        listener.planned(run)
        return stacks

    _place_trials(run, range(len(plan.trials)), earlier, listener)
    listener.planned(run)
    Driver(run, executor, listener).run(next_stacks)
    if edited := inputs.unsteady_modules(plan.inputs):
        listener.note(
            f"Your code ({listed(edited)}) changed during this run, so its trials may mix both versions."
        )
    listener.finished(folder)
    folder.mark_done()


def _place_trials(
    run: Run, numbers: Sequence[int], earlier: reuse.Reuse, listener: Listener
) -> list[StackPlan]:
    """Copy each unfinished trial that is in no stack from an earlier folder, or give it a new stack."""
    folder, plan = run.folder, run.folder.plan
    for number in numbers:
        if not folder.has_trial(number):
            folder.prepare_trial(number, run.specs[number].data.encoding)
    in_stacks = {number for stack in plan.stacks for number in stack.trials}
    stackless = (number for number in numbers if number not in in_stacks)
    waiting = [number for number in stackless if not folder.summary(number).status.is_finished]
    found = earlier.find(plan.trials, waiting)
    for number, source in found.items():
        run.store_inputs(inputs.needed_by(source.folder.plan.inputs, source.planned.user_code))
        reuse.copy(source, folder, number, run.specs[number].kept_steps)
    if not (to_train := [number for number in waiting if number not in found]):
        return []
    stacks, notes = planning.plan_stacks(
        run.specs, to_train, run.datasets, plan.cluster.is_local, plan.comparison
    )
    plan.stacks += stacks
    folder.save_plan()
    for note in notes:
        listener.note(note)
    return stacks
