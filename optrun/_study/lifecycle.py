"""From trials to a finished folder: the steps that runs, sweeps, comparisons and resuming share."""

import sys
from contextlib import closing, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from optrun import _presets
from optrun._config.request import Request
from optrun._config.spec import TrialSpec
from optrun._config.specs import SpecMaker
from optrun._config.trials import data_source
from optrun._errors import InputError
from optrun._files import replace_file
from optrun._launch import machine, planning
from optrun._launch.driver import Driver, Listener, Run
from optrun._launch.executors import Executor, InProcess, Processes
from optrun._launch.process import dismiss_early_worker
from optrun._metrics import common_ranking
from optrun._results.folder import FINISHED, RunFolder, check_unused, locked, new_default_folder
from optrun._results.plan import Plan, Trial
from optrun._results.table import result_rows, settings_of, to_csv
from optrun._settings import Cluster
from optrun._study import compare


def import_paths(plan: Plan) -> list[str]:
    targets = {trial.config[group]["_target_"] for trial in plan.trials for group in _presets.GROUPS}
    return sorted(filter(_presets.is_import_path, targets))


def start(
    request: Request,
    kind: str,
    trials: list[Trial],
    maker: SpecMaker,
    out: Path | None,
    listener: Listener,
    comparison: Any = None,
) -> RunFolder:
    """Train checked trials in a new folder."""
    cluster = request.settings.cluster
    if out:
        check_unused(out)
    specs = [maker.make(trial.config) for trial in trials]
    stacks, notes = planning.plan_stacks(specs, range(len(trials)), cluster.is_local)
    rank_by = common_ranking(trial.rank_by for trial in trials).name
    plan = Plan(
        kind, trials, stacks, rank_by, str(Path.cwd()), request.repeat_with, cluster, comparison or {}
    )
    with closing(_executor(plan, specs, cluster, is_training=True)) as executor:
        import_module("optrun._figures.training")  # now, while the workers are starting
        try:
            path = out or new_default_folder()
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"The folder {out or 'outputs'} cannot be made: {error.strerror}. Name another with out=."
            ) from None
        with locked(path):
            check_unused(path)  # again: another process may have taken it meanwhile
            folder = RunFolder(path, plan)
            folder.save_plan()
            run = Run(folder, specs, maker.datasets)
            listener.opened(run)
            for note in (*request.notes, *notes):
                listener.note(note)
            _complete(run, maker, executor, listener)
    return folder


def resume(path: Path, cluster: Cluster | None, listener: Listener) -> RunFolder:
    """Finish what was started in `path`. `cluster` replaces the one that it was started with."""
    with locked(path):
        folder = RunFolder.open(path)
        plan = folder.plan
        if paths := import_paths(plan):
            listener.note(
                f"Importing {', '.join(paths)}, from {plan.working_directory} or the installed packages."
            )
            for searched in (str(Path.cwd()), plan.working_directory):
                _presets.search_for_modules(searched)
            for each in paths:
                with suppress(_presets.UserCodeError):  # which fails just its trials
                    _presets.import_target(each)
        maker = SpecMaker()
        specs = [maker.make(trial.config) for trial in plan.trials]
        for trial, spec in zip(plan.trials, specs, strict=True):
            if spec.data.fingerprint != trial.data_fingerprint:
                source = data_source(trial, spec)
                raise InputError(
                    f"The data ({source}) has changed since this run started. Restore it, or start a new run."
                )
        is_training = plan.kind == "comparison" or any(
            folder.summary(n)["status"] not in FINISHED for n in range(len(plan.trials))
        )
        cluster = cluster or plan.cluster
        if cluster.is_local:
            for device in {spec.device for spec in specs}:
                machine.uses_gpu(device)
        planning.name_runners(plan.stacks, specs, cluster.is_local)
        with closing(_executor(plan, specs, cluster, is_training)) as executor:
            run = Run(folder, specs, maker.datasets)
            listener.opened(run)
            _complete(run, maker, executor, listener)
    return folder


def _executor(plan: Plan, specs: list[TrialSpec], cluster: Cluster, is_training: bool) -> Executor:
    if not cluster.is_local or import_paths(plan):
        dismiss_early_worker()  # it was started before the user's modules were on the path
    if not is_training:
        return InProcess()
    if not cluster.is_local:
        return _cluster(plan, cluster)
    work = sum(stack.seconds for stack in plan.stacks)
    workers = min(len(plan.stacks), max(1, machine.cores() // max(stack.threads for stack in plan.stacks)))
    is_parallel = workers > 1 and (work > planning.PARALLEL_SECONDS or plan.kind == "comparison")
    # A build takes long and starts a compiler, so it belongs in a process that can be ended at once.
    may_build = any(stack.runner == "compiled" for stack in plan.stacks)
    # A worker loads torch while this process loads matplotlib, and is spared torch's slow exit.
    wants_worker = is_parallel or may_build or "torch" not in sys.modules
    has_gpu = any(machine.uses_gpu(device) for device in {spec.device for spec in specs})
    if has_gpu or not wants_worker or any(path.startswith("__main__.") for path in import_paths(plan)):
        return InProcess()
    return Processes(workers if is_parallel else 1)


def _cluster(plan: Plan, cluster: Cluster) -> Executor:
    if cluster.address and cluster.workers:
        raise InputError(
            "cluster.address joins a cluster and cluster.workers starts one: give only one of them."
        )
    if not find_spec("distributed"):
        raise InputError(
            "cluster=dask needs Dask: install optrun's extra `dask`, or pip install 'dask[distributed]'."
        )
    from optrun._launch.cluster import Dask

    return Dask(
        cluster.address,
        cluster.workers or machine.cores(),
        Path(plan.working_directory),
        import_paths(plan),
    )


def _complete(run: Run, maker: SpecMaker, executor: Executor, listener: Listener) -> None:
    folder, plan = run.folder, run.folder.plan
    listener.started(run)
    Driver(run, executor, listener).run()
    if plan.kind == "comparison" and (finals := compare.final_trials(folder)):
        first = len(plan.trials)
        plan.trials += finals
        run.specs += [maker.make(trial.config) for trial in finals]
        plan.stacks += planning.plan_stacks(run.specs, range(first, len(plan.trials)), plan.cluster.is_local)[
            0
        ]
        folder.save_plan()
        listener.started(run)
        Driver(run, executor, listener).run()
    _write_outputs(folder)
    folder.mark_done()


def _write_outputs(folder: RunFolder) -> None:
    from optrun._figures import style, training

    if folder.plan.kind != "run":
        rows = result_rows(folder)
        replace_file(
            folder.path / "results.csv", to_csv([list(rows[0]), *(list(row.values()) for row in rows)])
        )
    shown = compare.shown_settings(folder) if folder.plan.kind == "comparison" else settings_of(folder)
    style.save(training.overview(shown, folder.plan.ranking, folder.plan.title()), folder.path / "curves.png")
    if folder.plan.kind == "comparison":
        from optrun._study.report import write_report, write_verdict

        write_verdict(folder)
        write_report([folder], folder.path / "report.html")
