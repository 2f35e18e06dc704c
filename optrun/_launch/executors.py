"""Where jobs run: in this process, or in worker processes on this machine."""

import queue
from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from optrun._base.errors import InputError
from optrun._data.dataset import Dataset
from optrun._engine.protocol import Job, Progress
from optrun._launch import machine
from optrun._launch.process import Worker, new_workers


class ClusterLost(Exception):
    """The cluster cannot go on. The folder can be resumed."""


class Executor(ABC):
    job_seconds = 1.0  # how long a job should run before it reports
    workers = 1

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
    has_broken_gpu = False

    def submit(self, job: Job, data: Dataset) -> Future[Progress]:
        from optrun._engine.job import advance

        if self.has_broken_gpu:  # only code in __main__ keeps a GPU's jobs in this process
            raise InputError(
                "A CUDA error has made the GPU unusable until Python restarts, so no more trials can train. "
                "Move your code from __main__ into a module, and only the trial at fault will fail."
            )
        future = Future[Progress]()
        future.set_result(advance(_with_gpus(job), data))
        self.has_broken_gpu = future.result().broke_gpu
        return future


class Processes(Executor):
    def __init__(self, count: int) -> None:
        self.workers, self.threads, self.is_closed = count, ThreadPoolExecutor(count), False
        self.started = new_workers(count)
        self.idle = queue.SimpleQueue[Worker]()
        for worker in self.started:
            self.idle.put(worker)

    def slots(self) -> int:
        # One more than there are workers, so that none waits while results are written.
        return self.workers + 1

    def submit(self, job: Job, data: Dataset) -> Future[Progress]:
        return self.threads.submit(self._run, _with_gpus(job), data)

    def _run(self, job: Job, data: Dataset) -> Progress:
        worker = self.idle.get()
        if not self.is_closed and worker.has_ended():
            worker = self._new_worker()
        try:
            progress = worker.run(job, data)
            if progress.broke_gpu and not self.is_closed:  # it is ending, but may not have ended yet
                worker = self._new_worker()
            return progress
        finally:
            self.idle.put(worker)

    def _new_worker(self) -> Worker:
        [worker] = new_workers(1)
        self.started.append(worker)
        return worker

    def close(self) -> None:
        self.is_closed = True
        self.threads.shutdown(wait=False, cancel_futures=True)
        for worker in self.started:
            worker.kill()
