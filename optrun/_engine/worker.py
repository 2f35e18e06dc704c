"""A worker process: reads jobs from standard input, and writes their results to standard output."""

import gc
import os
import pickle
import queue
import signal
import sys
import threading
from typing import Any, BinaryIO

from optrun._streams import Outliving


def _read_jobs(source: BinaryIO, jobs: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            jobs.put(pickle.load(source))
    finally:
        # The input ends when the parent does, even by kill -9. Take any compiler along.
        if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(0)


def main() -> None:
    source, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the user's code prints must not mix with the results
    sys.stdout = sys.stderr = Outliving(sys.stderr)
    gc.disable()  # collecting while torch loads finds nothing, and takes a fifth of the time
    import optrun._engine.protocol  # noqa: F401  # before the thread, whose unpickling would race to import it

    jobs = queue.SimpleQueue[Any]()
    threading.Thread(target=_read_jobs, args=(source, jobs), daemon=True).start()
    from optrun._engine.job import advance

    gc.freeze()
    gc.enable()
    data: Any = None
    while True:
        job, new_data = jobs.get()
        data = new_data or data
        pickle.dump(advance(job, data, is_worker=True), results, protocol=5)
        results.flush()


if __name__ == "__main__":
    main()
