"""Worker processes, from the parent's side. This module is light, so that a worker can be started early."""

import os
import pickle
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from optrun._data.dataset import Dataset
    from optrun._engine.protocol import Job, Progress

# glibc would give each step's temporaries back to the system, and fault them in again for the next.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
# It would also cache the scraps left by aligning a tensor, which keep freed tensors from merging for reuse.
_MERGE_FREED_MEMORY = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}
# Threads that spin as they wait would take the core from the one that they wait for, on a shared machine.
_WAIT_ASLEEP = {"OMP_WAIT_POLICY": "PASSIVE"}
_DEFAULT_ENVIRONMENT = _KEEP_FREED_MEMORY | _MERGE_FREED_MEMORY | _WAIT_ASLEEP
_CAN_FORK = sys.platform == "linux"  # the system libraries of macOS do not survive it


def environment_for_children() -> dict[str, str]:
    """Return the environment in which a new Python finds the modules that this one does."""
    return {**_DEFAULT_ENVIRONMENT, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}


class WorkerLost(Exception):
    """The worker died. The job can run again."""


class Worker:
    """A process that trains the jobs written to one pipe, and answers on another."""

    def __init__(self, jobs: IO[bytes], results: IO[bytes]) -> None:
        self.jobs, self.results, self.fingerprint = jobs, results, ""

    def run(self, job: "Job", data: "Dataset") -> "Progress":
        try:
            pickle.dump((job, None if data.fingerprint == self.fingerprint else data), self.jobs, protocol=5)
            self.jobs.flush()
            self.fingerprint = data.fingerprint
            return pickle.load(self.results)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.hang_up()
            raise WorkerLost(self.cause_of_end()) from None

    def hang_up(self) -> None:
        """Close both pipes, which makes the worker end."""
        for pipe in (self.jobs, self.results):
            with suppress(OSError):
                pipe.close()

    def cause_of_end(self) -> str:
        return "its worker process ended"

    def has_ended(self) -> bool:
        """Return whether an idle worker has ended. Its pipe has nothing to read but the end of the file."""
        return self.results.closed or bool(select.select([self.results], [], [], 0)[0])

    def kill(self) -> None:
        self.hang_up()  # a fork is killed with the worker that it came from


class Spawned(Worker):
    """A worker in a new Python. multiprocessing would rerun the user's script, or fork torch's threads."""

    def __init__(self) -> None:
        self.orders, theirs = socket.socketpair()  # for forks
        inherited = [theirs.fileno()] if _CAN_FORK else []
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "optrun._engine.worker", *map(str, inherited)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=inherited,
                env=environment_for_children(),
                # Ctrl-C is for the parent, and one signal ends a compiler too. The flag is Windows's way.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        assert self.process.stdin and self.process.stdout
        super().__init__(self.process.stdin, self.process.stdout)

    def fork(self) -> Worker:
        (their_jobs, jobs), (results, their_results) = os.pipe(), os.pipe()
        with suppress(OSError):  # if it has died, the fork's first job finds that out
            socket.send_fds(self.orders, [b"."], [their_jobs, their_results])
        os.close(their_jobs)
        os.close(their_results)
        return Worker(os.fdopen(jobs, "wb"), os.fdopen(results, "rb"))

    def cause_of_end(self) -> str:
        self.process.kill()
        return f"its worker process ended with status {self.process.wait()}"

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(self.process.pid, signal.SIGKILL)
            else:
                self.process.kill()
        self.process.wait()
        self.orders.close()
        self.hang_up()


_early: list[Spawned] = []


@contextmanager
def head_start() -> Iterator[None]:
    """Let a worker load torch while this process loads Hydra and checks the configuration."""
    if "torch" not in sys.modules:
        _early.append(Spawned())
    try:
        yield
    finally:
        dismiss_early_worker()


def new_workers(count: int) -> list[Worker]:
    """Start so many workers. On Linux all but the first are its forks, with torch already loaded."""
    first = _early.pop() if _early else Spawned()
    with first.orders:  # it takes no job until this is closed
        return [first, *(first.fork() if _CAN_FORK else new_workers(1)[0] for _ in range(count - 1))]


def dismiss_early_worker() -> None:
    while _early:
        _early.pop().kill()
