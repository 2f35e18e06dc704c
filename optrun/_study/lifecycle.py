"""From a command to a finished folder: the one loop that runs every study, and resumes it."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path

from optrun._base.errors import InputError, listed
from optrun._base.files import replace_file
from optrun._config.request import Arguments, read_request
from optrun._launch import planning, where
from optrun._launch.driver import Driver, Listener, Run
from optrun._launch.executors import Executor, InProcess
from optrun._schema.metrics import common_ranking
from optrun._schema.settings import Cluster
from optrun._spec.maker import SpecMaker
from optrun._store.folder import RunFolder, Start, check_unused, locked, new_default_folder
from optrun._store.plan import Plan, title_of
from optrun._study import flags, reopening, reuse
from optrun._study.kinds import study_of
from optrun._study.repair import repair
from optrun._study.study import Study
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


def start(study: type[Study], arguments: Arguments, listener: Listener) -> RunFolder:
    """Check what was asked for, and train it in a new folder."""
    with _watching() as watch:
        return _start(study, arguments, listener, watch)


def _start(study: type[Study], arguments: Arguments, listener: Listener, watch: Watch) -> RunFolder:
    request, maker = read_request(arguments), SpecMaker()
    first, cluster = study.first_round(request, maker), request.settings.cluster
    if first.out:
        check_unused(first.out)
    reused_paths = reuse.checked_paths(request.settings.reuse)
    earlier, numbers = reuse.Reuse(reused_paths, watch.present), range(len(first.trials))
    found = earlier.find(first.trials, numbers)
    to_train = [number for number in numbers if number not in found]
    stacks, notes = planning.plan_stacks(first.specs, to_train, maker.datasets, cluster.is_local)
    if reused_paths and not found:
        notes.append(f"None of these trials can be reused: {earlier.why_none(first.trials)}.")
    plan = Plan(
        kind=first.kind,
        trials=first.trials,
        stacks=stacks,
        rank_by=common_ranking(trial.rank_by for trial in first.trials).name,
        working_directory=str(Path.cwd()),
        repeat_with=request.repeat_with,
        cluster=cluster,
        comparison=first.comparison,
        reuse=reused_paths,
        searches=first.searches,
        caveats=[*first.caveats, *flags.about_examples_seen(first.specs)],
    )
    plan.code_fingerprints = sources.fingerprints(plan.import_paths())
    reuse.record_files_in_options(first.trials, watch)
    plan.inputs = inputs.concealed(watch.take_inputs(), known={})
    with closing(where.executor_for(plan, cluster, first.specs, maker.datasets)) as executor:
        import_module("optrun._figures.training")  # now, while the workers are starting
        path = _new_folder(first.out)
        with locked(path):
            check_unused(path)  # again: another process may have taken it meanwhile
            run = Run(RunFolder(path, plan), first.specs, maker.datasets, watch)
            run.folder.save_plan()
            listener.opened(run)
            run.folder.save_start(Start(time.time(), _words(study, arguments)))
            for note in (*request.notes, *notes, *plan.caveats):
                listener.note(note)
            _complete(run, maker, earlier, executor, listener)
    return run.folder


def _words(study: type[Study], arguments: Arguments) -> list[str]:
    mode = study.command or (["-m"] if arguments.multirun else [])
    return [*mode, *arguments.config_flags, *arguments.overrides]


def _new_folder(out: Path | None) -> Path:
    try:
        path = out or new_default_folder()
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"The folder {out or 'outputs'} cannot be made: {error.strerror}. Name another with out=."
        ) from None
    return path


def resume(path: Path, cluster: Cluster | None, listener: Listener) -> RunFolder:
    """Finish what was started in `path`. `cluster` replaces the one that it was started with."""
    with locked(path), _watching() as watch:
        folder, maker = RunFolder.open(path), SpecMaker()
        plan, cluster = folder.plan, cluster or folder.plan.cluster
        reopening.follow_move(folder, listener)
        reopening.import_user_code(folder, watch.present, listener)
        run = Run(folder, reopening.stored_specs(plan, maker), maker.datasets, watch)
        for note in planning.name_runners(plan.stacks, run.specs, run.datasets, cluster.is_local):
            listener.note(note)
        repair(run, listener)
        executor: Executor = InProcess()
        statuses = {folder.summary(number).status for number in range(len(run.specs))}
        if plan.has_later_rounds or not all(status.is_finished for status in statuses):
            executor = where.executor_for(plan, cluster, run.specs, run.datasets)
        with closing(executor):
            listener.opened(run)
            _complete(run, maker, reuse.Reuse(plan.reuse, watch.present), executor, listener)
    return folder


def _complete(
    run: Run, maker: SpecMaker, earlier: reuse.Reuse, executor: Executor, listener: Listener
) -> None:
    """Train the plan, and each further round that the study proposes. A round is stored before it trains."""
    folder, plan = run.folder, run.folder.plan
    while True:
        _place_trials(run, earlier, listener)
        listener.started(run)
        Driver(run, executor, listener).run()
        if not (trials := study_of(folder).next_round(maker)):
            break
        plan.trials += trials
        run.specs += [maker.make(trial.config) for trial in trials]
        folder.save_plan()
    if edited := inputs.unsteady_modules(plan.inputs):
        listener.note(
            f"Your code ({listed(edited)}) changed during this run, so its trials may mix both versions."
        )
    _write_outputs(folder)
    folder.mark_done()


def _place_trials(run: Run, earlier: reuse.Reuse, listener: Listener) -> None:
    """Each unfinished trial that is in no stack is copied from an earlier folder, or gets a stack."""
    folder, plan = run.folder, run.folder.plan
    for number, spec in enumerate(run.specs):
        if not folder.has_trial(number):
            folder.prepare_trial(number, spec.data.encoding)
    in_stacks = {number for stack in plan.stacks for number in stack.trials}
    stackless = (number for number in range(len(plan.trials)) if number not in in_stacks)
    waiting = [number for number in stackless if not folder.summary(number).status.is_finished]
    found = earlier.find(plan.trials, waiting)
    for number, source in found.items():
        run.store_inputs(source.inputs)
        reuse.copy(source, folder, number)
    if to_train := [number for number in waiting if number not in found]:
        stacks, notes = planning.plan_stacks(run.specs, to_train, run.datasets, plan.cluster.is_local)
        plan.stacks += stacks
        folder.save_plan()
        for note in notes:
            listener.note(note)


def _write_outputs(folder: RunFolder) -> None:
    from optrun._figures import style, training
    from optrun._study.terrains import figure_of_paths

    study, plan = study_of(folder), folder.plan
    for name, text in study.tables().items():
        replace_file(folder.path / name, text)
    shown = study.shown_settings()
    if parts := study.parts():
        rows = [(name, part.shown_settings(), part.ranking) for name, part in parts.items()]
        style.save(training.in_rows(rows), folder.path / "curves.png")
        style.save(study.figures()["overall"], folder.path / "overall.png")
    else:
        style.save(training.overview(shown, plan.ranking, title_of(plan.trials)), folder.path / "curves.png")
        for name, figure in training.probes(shown, plan.ranking, title_of(plan.trials)).items():
            style.save(figure, folder.path / f"{name}.png")
    if paths := figure_of_paths(folder, shown, may_import=True):
        style.save(paths, folder.path / "paths.png")
    if study.ends_with_report:
        from optrun._study.report import write_report

        write_report([folder], folder.path / "report.html")
