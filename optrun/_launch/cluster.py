"""Runs jobs on Dask distributed. Workers share no disk with the client, so the user's modules are sent."""

import logging
import math
import os
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, LocalCluster, get_worker

from optrun._base import limits, version
from optrun._base.errors import InputError
from optrun._data.dataset import Dataset
from optrun._engine.protocol import Job, Progress
from optrun._launch import machine
from optrun._launch.executors import ClusterLost, Executor, InProcess, Processes
from optrun._launch.process import WorkerLost
from optrun._schema import presets
from optrun._user_code.watching import Watch

PATIENCE = 20  # seconds to wait for a worker; a scheduler gets half
# torch's thread count and generator belong to the process, so a worker's jobs must take turns.
_one_job = threading.Lock()
_unpacked: dict[str, tuple[str, Watch]] = {}  # in a worker: each command's folder of modules, and its watch
_gpu_process: dict[str | None, Processes] = {}  # in a worker: at most one, by the command whose code it holds


def _advance(job: Job, data: Dataset, modules: dict[str, bytes] | None, client_version: str) -> Progress:
    """Run a job in a worker. `modules` is None if the command has no code of the user's."""
    if client_version != version.VERSION:  # a worker that joined after the start
        raise ClusterLost(f"a worker has optrun {version.VERSION}, and this client has {client_version}")
    has_gpu = any(not gpu.fault for gpu in machine.tried_gpus(job.specs[0].device))
    with _one_job, _importable(modules or {}, job.command) as watch:
        if has_gpu:
            return _process_for(None if modules is None else job.command).submit(job, data).result()
        progress = InProcess().submit(job, data).result()
        progress.inputs = watch.take_inputs()
    return progress


def _process_for(command: str | None) -> Processes:
    """Return a process for GPU jobs. Unlike a Dask worker, it can be replaced once it has broken its GPU."""
    if command not in _gpu_process:
        while _gpu_process:
            _gpu_process.popitem()[1].close()
        _gpu_process[command] = Processes(1)
    return _gpu_process[command]


@contextmanager
def _importable(modules: dict[str, bytes], command: str) -> Iterator[Watch]:
    """Make the modules importable within this block only, since another run's may have the same names."""
    # Equal files are no cause to share modules with another command: what they read may have changed.
    if command not in _unpacked:
        folder = tempfile.mkdtemp(dir=get_worker().local_directory)
        for name, content in modules.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        _unpacked[command] = folder, Watch()
    folder, watch = _unpacked[command]
    presets.search_for_modules(folder)
    try:
        with watch.active(modules_may_stay=False):
            yield watch
    finally:
        sys.path.remove(folder)


class Dask(Executor):
    job_seconds = 3.0

    def __init__(self, address: str | None, workers: int, folder: Path, targets: list[str]) -> None:
        self.modules = _modules_in(folder, targets)
        self.has_user_code = bool(targets)
        self.sent: dict[str, Any] = {}
        self.remote: set[Any] = set()  # Dask forgets a task that nothing refers to
        self.counted_at, self.had_workers_at, self.workers = -math.inf, time.monotonic(), 0
        # Dask logs tracebacks for what is reported here in a sentence.
        logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
        with ExitStack() as resources:
            scheduler = address or _local_cluster(workers, resources)
            self.client = resources.enter_context(_connect(scheduler))
            self._check_workers()
            self.resources = resources.pop_all()

    def _check_workers(self) -> None:
        try:
            self.client.wait_for_workers(1, timeout=PATIENCE)
        except TimeoutError:
            raise InputError(
                f"cluster.address={self.client.scheduler.address}: no worker joined in {PATIENCE} seconds."
            ) from None
        self._check_python()
        # A lambda travels by value, so this also runs on a worker without optrun.
        versions = self.client.run(lambda: __import__("optrun").__version__, on_error="return")
        for worker, found in versions.items():
            if found != version.VERSION:
                has = f"optrun {found}" if isinstance(found, str) else "no optrun"
                raise InputError(
                    f"The worker at {worker} has {has}, and this client has optrun {version.VERSION}."
                )

    def _check_python(self) -> None:
        """Compare versions by plain messages, since a pickled function may crash another Python."""
        versions = self.client.get_versions()
        ours = _python_of(versions["client"])
        for worker, found in versions["workers"].items():
            if (theirs := _python_of(found)) != ours:
                raise InputError(
                    f"The worker at {worker} has Python {theirs}, and this client has Python {ours}."
                )

    def slots(self) -> int:
        now = time.monotonic()
        if now - self.counted_at > 1:
            if self.client.status != "running":
                raise ClusterLost("the scheduler went away")
            self.counted_at, self.workers = now, len(self.client.nthreads())
            if self.workers:
                self.had_workers_at = now
            elif now - self.had_workers_at > PATIENCE:
                raise ClusterLost(f"it has had no worker for {PATIENCE} seconds")
        return 2 * self.workers  # the second job is on its way while the first one trains

    def _on_workers(self, key: str, value: Any) -> Any:
        """Send a value once, and return its future. Workers that join later copy it from the others."""
        if key not in self.sent or self.sent[key].status != "finished":
            [self.sent[key]] = self.client.scatter([value], broadcast=True, hash=False, timeout=PATIENCE)
        return self.sent[key]

    def submit(self, job: Job, data: Dataset) -> Future[Progress]:
        modules = self._on_workers("modules", self.modules) if self.has_user_code else None
        sent = self._on_workers(data.fingerprint, data), modules
        remote = self.client.submit(partial(_advance, job), *sent, version.VERSION, pure=False)
        self.remote.add(remote)
        local = Future[Progress]()
        remote.add_done_callback(partial(self._deliver, local))
        return local

    def _deliver(self, local: Future[Progress], remote: Any) -> None:
        try:
            local.set_result(remote.result())
        except ClusterLost as error:
            local.set_exception(error)
        except BaseException as error:  # a cancelled task raises one that is no Exception
            local.set_exception(WorkerLost(f"the cluster lost its job ({type(error).__name__})"))
        self.remote.discard(remote)

    def close(self) -> None:
        self.resources.close()


def _python_of(versions: dict[str, Any]) -> str:
    return ".".join(versions["packages"]["python"].split(".")[:2])


def _local_cluster(workers: int, resources: ExitStack) -> LocalCluster:
    settings = {
        # Dask's usual scratch folder is shared between users, and goes on the module path.
        "temporary-directory": resources.enter_context(tempfile.TemporaryDirectory()),
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        # Dask would set these in this process, which would then count one core.
        "distributed.nanny.pre-spawn-environ": {},
    }
    resources.enter_context(dask.config.set(settings))
    if "PYTHONHASHSEED" not in os.environ:  # Dask sets this one whatever it is told
        resources.callback(os.environ.pop, "PYTHONHASHSEED", None)
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=limits.installed_memory() // workers,
        env=dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
        host="127.0.0.1",
        # Other users can reach loopback too. This requires TLS, with a key that only this run has.
        security=True,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL + 1,
    )
    return resources.enter_context(cluster)


def _connect(address: Any) -> Client:
    try:
        with warnings.catch_warnings(action="ignore"):
            return Client(address, timeout=PATIENCE // 2, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cluster.address={address}: no Dask scheduler answers there. {error}") from None


def _modules_in(folder: Path, targets: list[str]) -> dict[str, bytes]:
    """Return the files of the modules in `folder` that are targets, or that this process has imported."""
    modules = [*sys.modules, *targets] if targets else []
    names = {module.partition(".")[0] for module in modules} - {"optrun"}
    paths = sorted(path for name in names for path in _files_of(folder, name))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _files_of(folder: Path, name: str) -> list[Path]:
    if (folder / f"{name}.py").is_file():
        return [folder / f"{name}.py"]
    package = folder / name
    is_imported = package.is_dir() and str(package) in list(getattr(sys.modules.get(name), "__path__", ()))
    return list(package.rglob("*.py")) if is_imported else []
