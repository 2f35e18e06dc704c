"""What this machine has: cores and GPUs."""

import json
import math
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from optrun._base import container
from optrun._base.errors import InputError
from optrun._engine.protocol import Gpu
from optrun._launch.process import environment_for_children

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/nvmap", "/dev/kfd")  # NVIDIA's, Jetson's and AMD's


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (quota := container.cpu_quota()) < count:
        count = math.ceil(quota)
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(count, int(limit)) if limit.isdecimal() and int(limit) else count


def gpus(device: str) -> int:
    """Return how many usable GPUs `device` stands for here. If it names GPUs, none is an error."""
    tried = tried_gpus(device)
    usable = sum(not gpu.fault for gpu in tried)
    if usable or device in ("auto", "cpu"):
        return usable
    if tried:
        raise InputError(f"device={device}: torch cannot use it, so use device=cpu. {tried[0].fault}")
    raise InputError(f"device={device}: this machine has no such device. Use device=cpu or device=auto.")


def tried_gpus(device: str) -> list[Gpu]:
    """Return the GPUs that `device` stands for here. The planner and the workers all go by this answer."""
    is_hidden = device != "mps" and os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    # Without a driver there is no need to load torch and ask.
    if device == "cpu" or is_hidden or (device == "auto" and not _has_driver()):
        return []
    return _try_gpus("cuda" if device == "auto" else device)


@cache
def _has_driver() -> bool:
    return bool(shutil.which("nvidia-smi")) or any(Path(file).exists() for file in _DRIVER_FILES)


@cache
def _try_gpus(device: str) -> list[Gpu]:
    """Try them in another process. This one would keep a context on each, of some hundred megabytes."""
    command = [sys.executable, "-P", "-m", "optrun._engine.devices", device]
    attempt = subprocess.run(command, capture_output=True, env=environment_for_children())
    if attempt.returncode:
        return [Gpu(device, fault=f"The process that tried it ended with status {attempt.returncode}.")]
    return [Gpu(*fields) for fields in json.loads(attempt.stdout.splitlines()[-1])]
