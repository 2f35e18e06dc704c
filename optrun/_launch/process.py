"""A worker process, from the parent's side. This module is light, so that a worker can be started early."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from optrun._data.dataset import Dataset
    from optrun._engine.protocol import Job, Progress

# glibc would give each step's temporaries back to the system, and fault them in again for the next.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
# It would also cache the scraps left by aligning a tensor, which keep freed tensors from merging for reuse.
_MERGE_FREED_MEMORY = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}


class WorkerLost(Exception):
    """The worker died. The job can run again."""


class Worker:
    """A child that trains the jobs written to its standard input.

    multiprocessing would run the user's main script again in each child, or fork torch's threads.
    """

    def __init__(self) -> None:
        self.fingerprint = ""
        module_path = os.pathsep.join(sys.path)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "optrun._engine.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**_KEEP_FREED_MEMORY, **_MERGE_FREED_MEMORY, **os.environ, "PYTHONPATH": module_path},
            start_new_session=True,  # Ctrl-C is for the parent, and one signal ends a compiler too
        )

    def run(self, job: "Job", data: "Dataset") -> "Progress":
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump(
                (job, None if data.fingerprint == self.fingerprint else data), self.process.stdin, protocol=5
            )
            self.process.stdin.flush()
            self.fingerprint = data.fingerprint
            return pickle.load(self.process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.kill()
            raise WorkerLost(f"its worker process ended with status {self.process.returncode}") from None

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL) if hasattr(os, "killpg") else self.process.kill()
        self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout):
            with suppress(OSError):
                assert pipe
                pipe.close()


_early: list[Worker] = []


@contextmanager
def head_start() -> Iterator[None]:
    """Let a worker load torch while this process loads Hydra and checks the configuration."""
    if "torch" not in sys.modules:
        _early.append(Worker())
    try:
        yield
    finally:
        dismiss_early_worker()


def new_worker() -> Worker:
    return _early.pop() if _early else Worker()


def dismiss_early_worker() -> None:
    while _early:
        _early.pop().kill()
