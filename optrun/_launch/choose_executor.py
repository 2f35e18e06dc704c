"""Chooses where a run's jobs are done: in this process, in workers on this machine, or on Dask."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._data import Datasets
from optrun._launch import machine, planning
from optrun._launch.executors import Executor, InProcess, Processes
from optrun._launch.process import dismiss_early_worker
from optrun._native import build
from optrun._schema.settings import Cluster
from optrun._spec.spec import TrialSpec
from optrun._store.plan import Plan

_WORKERS_FOR_LATER_ROUNDS = 8
_IDLE_WORKER_BYTES = 300 * 2**20  # Python and torch


def executor_for(plan: Plan, cluster: Cluster, specs: Sequence[TrialSpec], datasets: Datasets) -> Executor:
    paths = plan.import_paths()
    if not cluster.is_local or paths:
        dismiss_early_worker()  # it was started before the user's modules were on the path
    devices = {spec.device for spec in specs}
    if not cluster.is_local:
        return _dask(plan, cluster, devices, _workers_that_fit(plan, specs, datasets))
    gpus = _gpus(devices)
    workers = min(_workers_wanted(plan, gpus), _workers_that_fit(plan, specs, datasets))
    # How threads wait is fixed when torch loads, so only a new process can choose.
    has_threads = any(stack.threads > 1 for stack in plan.stacks)
    # A worker loads torch while this process loads matplotlib, and is spared torch's slow exit.
    # And a worker that has broken its GPU can be replaced.
    wants_worker = workers > 1 or gpus > 0 or has_threads or "torch" not in sys.modules
    if not wants_worker or any(path.startswith("__main__.") for path in paths):
        return InProcess()
    if any(stack.native for stack in plan.stacks):
        build.fill_cache()
    return Processes(workers)


def _gpus(devices: set[str]) -> int:
    """Return how many GPUs the trials can keep busy: all that `cuda` stands for, or those that they name."""
    counts = [machine.gpus(device) for device in devices]
    return max(*counts, sum(count > 0 for count in counts))


def _workers_wanted(plan: Plan, gpus: int) -> int:
    threads = max((stack.threads for stack in plan.stacks), default=1)
    workers = min(len(plan.stacks), gpus or machine.cores() // threads)
    if plan.has_later_rounds:  # they may have more stacks, above all when most of this round is reused
        return max(workers, min(gpus or machine.cores(), _WORKERS_FOR_LATER_ROUNDS))
    work = sum(stack.seconds for stack in plan.stacks)
    return max(1, workers) if work > planning.PARALLEL_SECONDS else 1


def _workers_that_fit(plan: Plan, specs: Sequence[TrialSpec], datasets: Datasets) -> int:
    """Return how many workers the memory holds. A container that outgrows its memory is killed."""
    largest = 0
    for stack in plan.stacks:
        spec = specs[stack.trials[0]]
        training = len(stack.trials) * spec.problem.size.bytes_in_training
        largest = max(largest, training + datasets.get(spec.data.choice).bytes)
    processes = limits.installed_memory() // (_IDLE_WORKER_BYTES + largest)
    return max(1, processes - 1)  # this process holds the data and the checkpoints


def _dask(plan: Plan, cluster: Cluster, devices: set[str], most_workers: int) -> Executor:
    if cluster.address and cluster.workers:
        raise InputError(
            "cluster.address joins a cluster and cluster.workers starts one: give only one of them."
        )
    if cluster.workers and cluster.workers > most_workers:
        raise InputError(
            f"cluster.workers={cluster.workers}: the memory of this machine, or of its container, "
            f"holds only {most_workers} for these trials."
        )
    if not find_spec("distributed") or not (cluster.address or find_spec("cryptography")):
        raise InputError(
            "cluster=dask needs Dask and cryptography: install optrun's extra `dask`, "
            "or pip install 'dask[distributed]' cryptography."
        )
    from optrun._launch.cluster import Dask

    # Each worker opens a context on its GPU, and a context takes some hundred megabytes there.
    gpus = 0 if cluster.address else _gpus(devices)
    workers = cluster.workers or min(gpus or machine.cores(), most_workers)
    return Dask(cluster.address, workers, Path(plan.working_directory), plan.import_paths())
