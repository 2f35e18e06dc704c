"""A container's limits, on files as Linux shows them."""

import os
from pathlib import Path

import pytest

from optrun._base import container, limits
from optrun._launch import machine

MIB = 2**20
SYSTEMS = {
    "version 2, own namespace": ("0::/", {"cpu.max": "250000 100000", "memory.max": 900 * MIB}),
    "version 2, a job in a slice": (
        "0::/slice/job",
        {
            "slice/cpu.max": "300000 100000",
            "slice/memory.max": "max",
            "slice/job/cpu.max": "max 100000",
            "slice/job/memory.max": 900 * MIB,
        },
    ),
    "version 1, own group mounted as the top": (
        "5:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab\n2:cpuset:/other\n0::/",
        {
            "cpu/cpu.cfs_quota_us": 150000,
            "cpu/cpu.cfs_period_us": 50000,
            "memory/memory.limit_in_bytes": 900 * MIB,
        },
    ),
}


@pytest.fixture
def contained(monkeypatch):
    def forget():
        container.cpu_quota.cache_clear()
        container.memory_limit.cache_clear()

    def enter(memberships, files):
        for name, content in (files | {"memberships": memberships}).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{content}\n")
        forget()

    monkeypatch.setattr(container, "_GROUPS", Path.cwd())
    monkeypatch.setattr(container, "_MEMBERSHIPS", Path("memberships"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    forget()
    yield enter
    forget()


@pytest.mark.parametrize("system", SYSTEMS)
def test_cores_and_memory_are_the_containers(contained, system):
    contained(*SYSTEMS[system])
    assert (machine.cores(), limits.installed_memory()) == (3, 900 * MIB)


def test_without_limits_they_are_the_machines(contained):
    whole = machine.cores(), limits.installed_memory()
    unlimited = {
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2**63,
    }
    contained("2:cpu:/\n1:memory:/", unlimited)
    assert (machine.cores(), limits.installed_memory()) == whole and whole[0] == 64


def test_workers_and_models_fit_the_memory(contained, workers_for, refused):
    contained("0::/", {"memory.max": 1300 * MIB})
    assert workers_for("seed=range(64)") == 3
    assert "the limit is 0.6 GiB" in refused("model.hidden=[8000,8000]")
