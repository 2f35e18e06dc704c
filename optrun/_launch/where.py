"""Chooses where a run's jobs are done: in this process, in workers on this machine, or on Dask."""

import sys
from importlib.util import find_spec
from pathlib import Path

from optrun._errors import InputError
from optrun._launch import machine, planning
from optrun._launch.executors import Executor, InProcess, Processes
from optrun._launch.process import dismiss_early_worker
from optrun._results.plan import Plan
from optrun._settings import Cluster

_WORKERS_FOR_LATER_ROUNDS = 8


def executor_for(plan: Plan, cluster: Cluster, devices: set[str]) -> Executor:
    paths = plan.import_paths()
    if not cluster.is_local or paths:
        dismiss_early_worker()  # it was started before the user's modules were on the path
    if not cluster.is_local:
        return _dask(plan, cluster)
    work = sum(stack.seconds for stack in plan.stacks)
    threads = max((stack.threads for stack in plan.stacks), default=1)
    workers = min(len(plan.stacks), max(1, machine.cores() // threads))
    if plan.has_later_rounds:  # which may have more stacks, above all when most of this one is reused
        workers = max(workers, min(machine.cores(), _WORKERS_FOR_LATER_ROUNDS))
    is_parallel = workers > 1 and (work > planning.PARALLEL_SECONDS or plan.has_later_rounds)
    # A build takes long and starts a compiler, so it belongs in a process that can be ended at once.
    may_build = any(stack.runner == "compiled" for stack in plan.stacks)
    # A worker loads torch while this process loads matplotlib, and is spared torch's slow exit.
    wants_worker = is_parallel or may_build or "torch" not in sys.modules
    has_gpu = True in {machine.uses_gpu(device) for device in devices}  # asks of each, so refuses any absent
    if has_gpu or not wants_worker or any(path.startswith("__main__.") for path in paths):
        return InProcess()
    return Processes(workers if is_parallel else 1)


def _dask(plan: Plan, cluster: Cluster) -> Executor:
    if cluster.address and cluster.workers:
        raise InputError(
            "cluster.address joins a cluster and cluster.workers starts one: give only one of them."
        )
    if not find_spec("distributed"):
        raise InputError(
            "cluster=dask needs Dask: install optrun's extra `dask`, or pip install 'dask[distributed]'."
        )
    from optrun._launch.cluster import Dask

    workers = cluster.workers or machine.cores()
    return Dask(cluster.address, workers, Path(plan.working_directory), plan.import_paths())
