"""The limits that Linux's control groups put on this process, as Docker, Kubernetes and SLURM set them."""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


@cache
def cpu_quota() -> float:
    """Return the cores that this process may use, or infinity where no quota is set."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        words = _words(group, "cpu.max") or _words(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if words and words[0].isdecimal():  # no limit is written as max or -1
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


@cache
def memory_limit() -> float:
    """Return the bytes that this process may use, or infinity where no limit is set."""
    limits = [math.inf]
    for group in _groups("memory"):
        words = _words(group, "memory.max") or _words(group, "memory.limit_in_bytes")
        if words and words[0].isdecimal():
            limits.append(int(words[0]))
    return min(limits)


def _groups(controller: str) -> list[Path]:
    """Return this process's group and its parents. A container may see only the outermost, as its own."""
    groups = []
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            # Version 1 has a tree for each controller, and version 2 one tree that names none.
            if controller in controllers.split(",") or not controllers:
                top = _GROUPS / controller if controllers else _GROUPS
                own = Path(name.lstrip("/"))
                groups += [top / path for path in (own, *own.parents)]
    return groups


def _words(group: Path, *files: str) -> list[str]:
    try:
        return [word for file in files for word in (group / file).read_text().split()]
    except OSError:
        return []
