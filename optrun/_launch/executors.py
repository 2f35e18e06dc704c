"""Where jobs run: in this process, or in worker processes on this machine."""

import os
import pickle
import queue
import signal
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol

from optrun._data.dataset import Dataset
from optrun._engine.protocol import Job, Progress


class WorkerLost(Exception):
    """The worker died. The job can run again."""


class ClusterLost(Exception):
    """The cluster cannot go on. The folder can be resumed."""


class Executor(Protocol):
    job_seconds: float  # how long a job should run before it reports

    def slots(self) -> int:
        """How many jobs to keep submitted."""

    def submit(self, job: Job, data: Dataset) -> Future[Progress]: ...

    def close(self) -> None:
        """Abandon the jobs that are still running, and leave no process behind."""


class InProcess:
    job_seconds = 1.0

    def slots(self) -> int:
        return 1

    def submit(self, job: Job, data: Dataset) -> Future[Progress]:
        from optrun._engine.task import advance

        future = Future[Progress]()
        future.set_result(advance(job, data))
        return future

    def close(self) -> None:
        pass


class _Worker:
    """A child that trains the jobs written to its standard input.

    multiprocessing would run the user's main script again in each child, or fork torch's threads.
    """

    def __init__(self) -> None:
        self.fingerprint = ""
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "optrun._engine.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the parent, and one signal ends a compiler too
        )

    def run(self, job: Job, data: Dataset) -> Progress:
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


class Processes:
    job_seconds = 1.0

    def __init__(self, count: int) -> None:
        self.count, self.threads, self.is_closed = count, ThreadPoolExecutor(count), False
        self.started = [_Worker() for _ in range(count)]
        self.idle = queue.SimpleQueue[_Worker]()
        for worker in self.started:
            self.idle.put(worker)

    def slots(self) -> int:
        # One more than there are workers, so that none waits while results are written.
        return self.count + 1

    def submit(self, job: Job, data: Dataset) -> Future[Progress]:
        return self.threads.submit(self._run, job, data)

    def _run(self, job: Job, data: Dataset) -> Progress:
        worker = self.idle.get()
        if worker.process.poll() is not None and not self.is_closed:
            self.started.append(worker := _Worker())
        try:
            return worker.run(job, data)
        finally:
            self.idle.put(worker)

    def close(self) -> None:
        self.is_closed = True
        self.threads.shutdown(wait=False, cancel_futures=True)
        for worker in self.started:
            worker.kill()
