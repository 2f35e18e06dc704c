"""A worker process: reads jobs from standard input, and writes their results to standard output.

Its argument, if it has one, is a socket on which the parent asks for forks that work likewise.
"""

import gc
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import warnings
from typing import Any, BinaryIO

from optrun._base.streams import PipeSafeStream


def _read_jobs(source: BinaryIO, jobs: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            jobs.put(pickle.load(source))
    finally:
        # The input ends when the parent does, even by kill -9. Take any compiler along.
        if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(0)


def _fork_as_ordered(orders: socket.socket, pipes: list[int]) -> list[int]:
    """Fork once for each pair of pipes that the parent sends. Every process returns its own pair."""
    # Python warns of forking beside threads, but the only ones here are NumPy's, which are idle.
    with orders, warnings.catch_warnings(action="ignore"):
        while new_pipes := socket.recv_fds(orders, 1, 2)[1]:
            is_fork = os.fork() == 0
            for pipe in pipes if is_fork else new_pipes:
                os.close(pipe)
            if is_fork:
                for pipe in new_pipes:
                    os.set_inheritable(pipe, False)
                return new_pipes
    return pipes


def main() -> None:
    pipes = [os.dup(0), os.dup(1)]
    # On Windows, a library that looks at standard input as it loads would wait for the thread that reads it.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the user's code prints must not mix with the results
    sys.stdout = sys.stderr = PipeSafeStream(sys.stderr)
    gc.disable()  # collecting while torch loads finds nothing, and takes a fifth of the time
    from optrun._engine.job import advance
    from optrun._user_code.watching import Watch

    gc.freeze()
    gc.enable()
    if sys.argv[1:]:
        pipes = _fork_as_ordered(socket.socket(fileno=int(sys.argv[1])), pipes)
    source, results = os.fdopen(pipes[0], "rb"), os.fdopen(pipes[1], "wb")
    jobs = queue.SimpleQueue[Any]()
    threading.Thread(target=_read_jobs, args=(source, jobs), daemon=True).start()
    data: Any = None
    with Watch().active() as watch:
        while True:
            job, new_data = jobs.get()
            data = new_data or data
            progress = advance(job, data)
            progress.inputs = watch.take_inputs()
            pickle.dump(progress, results, protocol=5)
            results.flush()
            if progress.broke_gpu:
                sys.stderr.flush()
                os._exit(0)  # the parent starts another, and this one's forks go on


if __name__ == "__main__":
    main()
