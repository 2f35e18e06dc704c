"""What this machine has: cores and GPUs."""

import math
import os
import shutil
from functools import cache
from pathlib import Path

from optrun._base import container
from optrun._base.errors import InputError


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (quota := container.cpu_quota()) < count:
        count = math.ceil(quota)
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(count, int(limit)) if limit.isdecimal() and int(limit) else count


@cache
def gpus(device: str) -> int:
    """Return how many GPUs `device` stands for here. A device that is named and absent is an error."""
    # Without a driver there is no need to load torch and ask.
    has_driver = shutil.which("nvidia-smi") or Path("/dev/kfd").exists()
    if device == "cpu" or (device == "auto" and not has_driver):
        return 0
    from optrun._engine.devices import available

    if device != "auto" and not available(device):
        raise InputError(f"device={device}: this machine has no such device. Use device=cpu or device=auto.")
    return available("cuda" if device == "auto" else device)
