"""Which devices torch can use, which GPU a worker takes, and which clock times the work on a device."""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch
from filelock import BaseFileLock, FileLock, Timeout


def available(name: str) -> int:
    """Return how many devices the name stands for on this machine. `cuda` stands for every GPU."""
    device = torch.device(name)
    if device.type != "cuda":
        return int(device.type == "cpu" or torch.backends.mps.is_available())
    # The count comes from the driver, which also lists GPUs that this build of torch cannot use.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return gpus if device.index is None else int(device.index < gpus)


def resolve(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.device(name)


def clock_for(device: torch.device) -> Callable[[], float]:
    """Return this thread's CPU clock if it does all the work, since that leaves out other programs' turns."""
    is_fine = len({time.thread_time() for _ in range(8)}) > 2  # on Windows it ticks only every 16 ms
    is_one_thread = device.type == "cpu" and torch.get_num_threads() == 1
    return time.thread_time if is_fine and is_one_thread else time.perf_counter


@contextmanager
def borrowed(name: str, is_worker: bool) -> Iterator[None]:
    """Set a GPU up for a job, and leave its generator and cuDNN's flags as they were."""
    device = resolve(name)
    if device.type == "cpu":
        yield
        return
    gpus = available(device.type)
    if is_worker and device.index is None and gpus > 1:
        place, _ = _place_among_workers()
        torch.cuda.set_device(place % gpus)
    cudnn = torch.backends.cudnn
    flags = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        with torch.random.fork_rng(range(gpus), device_type=device.type):  # seeding reaches every GPU
            yield
    finally:
        cudnn.deterministic, cudnn.benchmark = flags


@cache
def _place_among_workers() -> tuple[int, BaseFileLock]:
    """Return the lowest number that no other worker on this machine holds, and the lock that holds it.

    Dask's workers know nothing of each other, hence the locks. Workers that see other GPUs are counted apart.
    """
    peers = f"{Path.home()} {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    stem = Path(tempfile.gettempdir(), f"optrun-{hashlib.sha256(peers.encode()).hexdigest()[:16]}")
    place = 0
    while True:
        lock = FileLock(f"{stem}-{place}.lock", thread_local=False)
        with suppress(Timeout):
            lock.acquire(timeout=0)
            return place, lock
        place += 1
