"""Where jobs run: in this process, or in worker processes on this machine."""

import queue
from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from optrun._data.dataset import Dataset
from optrun._engine.protocol import Job, Progress
from optrun._launch import machine
from optrun._launch.process import Worker, new_workers


class ClusterLost(Exception):
    """The cluster cannot go on. The folder can be resumed."""


class Executor(ABC):
    job_seconds = 1.0  # how long a job should run before it reports

    def slots(self) -> int:
        """Return how many jobs to keep submitted."""
        return 1

    @abstractmethod
    def submit(self, job: Job, data: Dataset) -> Future[Progress]: ...

    def close(self) -> None:  # noqa: B027
        """Abandon the jobs that are still running, and leave no process behind."""


def _with_gpus(job: Job) -> Job:
    return replace(job, gpus=machine.tried_gpus(job.specs[0].device))


class InProcess(Executor):
    def submit(self, job: Job, data: Dataset) -> Future[Progress]:
        from optrun._engine.job import advance

        future = Future[Progress]()
        future.set_result(advance(_with_gpus(job), data))
        return future


class Processes(Executor):
    def __init__(self, count: int) -> None:
        self.count, self.threads, self.is_closed = count, ThreadPoolExecutor(count), False
        self.started = new_workers(count)
        self.idle = queue.SimpleQueue[Worker]()
        for worker in self.started:
            self.idle.put(worker)

    def slots(self) -> int:
        # One more than there are workers, so that none waits while results are written.
        return self.count + 1

    def submit(self, job: Job, data: Dataset) -> Future[Progress]:
        return self.threads.submit(self._run, _with_gpus(job), data)

    def _run(self, job: Job, data: Dataset) -> Progress:
        worker = self.idle.get()
        if not self.is_closed and worker.has_ended():
            [worker] = new_workers(1)
            self.started.append(worker)
        try:
            return worker.run(job, data)
        finally:
            self.idle.put(worker)

    def close(self) -> None:
        self.is_closed = True
        self.threads.shutdown(wait=False, cancel_futures=True)
        for worker in self.started:
            worker.kill()
