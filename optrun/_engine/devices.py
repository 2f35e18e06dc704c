"""Which GPUs torch can use, which one a job takes, and which clock times the work on a device.

As a program, it prints the result of `try_gpus` for the device that it is given.
"""

import hashlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.utils.deterministic
from filelock import BaseFileLock, FileLock, Timeout

from optrun._base.errors import InputError, first_line
from optrun._engine.protocol import Gpu, Job

_TAKEN_BY_OTHERS = ("out of memory", "busy")  # in CUDA's messages


def try_gpus(name: str) -> list[Gpu]:
    """Run a kernel on each GPU that the name stands for. That opens a context, which lasts until exit."""
    device = torch.device(name)
    if device.type == "mps":
        return [Gpu("mps")] if torch.backends.mps.is_available() else []
    # The count comes from the driver, which also lists GPUs that this build of torch cannot use.
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [_try_gpu(f"cuda:{index}") for index in range(count) if device.index in (None, index)]


def _try_gpu(name: str) -> Gpu:
    try:
        torch.ones(1, device=name).add(1).item()
    except Exception as error:
        # That may have passed by the time it trains. If not, its trials say so.
        if not any(words in first_line(error) for words in _TAKEN_BY_OTHERS):
            return Gpu(name, fault=first_line(error))
    return Gpu(name)


def placed(job: Job) -> Job:
    """Return the job with one of its usable GPUs for a device. Without any, `auto` stays on the CPU."""
    asked, usable = job.specs[0].device, [gpu.name for gpu in job.gpus if not gpu.fault]
    if not usable:
        if asked in ("auto", "cpu"):
            return job
        raise InputError(f"device={asked}: the worker's machine has no such device that torch can use.")
    place = _place_among_workers()[0] if len(usable) > 1 else 0
    return replace(job, specs=[replace(spec, device=usable[place % len(usable)]) for spec in job.specs])


def resolve(name: str) -> torch.device:
    """Return the device of a spec. `placed` has replaced `auto` wherever there is a GPU for it."""
    return torch.device("cpu" if name == "auto" else name)


def is_broken(name: str) -> bool:
    """Return whether this process has lost the GPU. After a device-side assert, every call to CUDA fails."""
    if name.startswith("cuda") and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize(name)
        except RuntimeError:
            return True
    return False


def clock_for(device: torch.device) -> Callable[[], float]:
    """Return this thread's CPU clock if it does all the work, since that leaves out other programs' turns."""
    is_fine = len({time.thread_time() for _ in range(8)}) > 2  # on Windows it ticks only every 16 ms
    is_one_thread = device.type == "cpu" and torch.get_num_threads() == 1
    return time.thread_time if is_fine and is_one_thread else time.perf_counter


@contextmanager
def borrowed(name: str) -> Iterator[None]:
    """Set a GPU up for a job, and leave its generator and torch's flags as they were."""
    device = resolve(name)
    if device.type == "cpu":
        yield
        return
    is_cuda = device.type == "cuda"
    gpus = torch.cuda.device_count() if is_cuda else 1
    with (
        torch.cuda.device(device) if is_cuda else nullcontext(),
        _repeatable_kernels() if is_cuda else nullcontext(),
        torch.random.fork_rng(range(gpus), device_type=device.type),  # seeding reaches every GPU
    ):
        yield


@contextmanager
def _repeatable_kernels() -> Iterator[None]:
    """Avoid kernels that sum with atomics, whose order varies. An embedding's backward pass is one."""
    cudnn = torch.backends.cudnn
    memory: Any = torch.utils.deterministic
    flags = cudnn.deterministic, cudnn.benchmark, memory.fill_uninitialized_memory
    mode = torch.get_deterministic_debug_mode()
    # Filling costs a kernel for each new tensor, and serves only code that reads what it never wrote.
    cudnn.deterministic, cudnn.benchmark, memory.fill_uninitialized_memory = True, False, False
    # An operator with no such kernel only warns. `use_deterministic_algorithms` would import Inductor.
    torch.set_deterministic_debug_mode(mode or "warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        cudnn.deterministic, cudnn.benchmark, memory.fill_uninitialized_memory = flags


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


if __name__ == "__main__":
    print(json.dumps(try_gpus(sys.argv[1])))
