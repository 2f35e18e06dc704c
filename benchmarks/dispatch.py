"""Measures what the client pays for jobs and checkpoints, and how a sweep scales over Dask workers."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest import mock

from measure import MNIST1D, OPTRUN, print_table, rates, run

import optrun
from optrun._launch.driver import Driver
from optrun._store.folder import RunFolder

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
SWEEP = (rates(256), *MNIST1D, "train.log_every=100", "train.steps=1000")


def start_cluster(stack, cores):
    """Start a scheduler, and a worker pinned to each core. Return the override that joins this cluster."""
    file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "scheduler.json")

    def start(module, *arguments):
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.{module}",
            "--scheduler-file",
            file,
            *arguments,
            *LOOPBACK,
        ]
        process = stack.enter_context(subprocess.Popen(command, cwd=file.parent, stderr=subprocess.DEVNULL))
        stack.callback(process.kill)
        return process

    start("dask_scheduler", "--port", "0")
    for core in cores:
        os.sched_setaffinity(start("dask_worker", "--nthreads", "1", "--no-nanny").pid, {core})
    time.sleep(10)
    address = f"cluster.address={json.loads(file.read_text())['address']}"
    run(*OPTRUN, "-m", rates(256), *MNIST1D, "train.steps=2", address)  # the workers load torch
    return address


def counted(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def dask_workers():
    cores = sorted(os.sched_getaffinity(0))[:2]
    with ExitStack() as stack:
        addresses = [start_cluster(stack, cores[:count]) for count in (1, 2)]
        one, two = [run(*OPTRUN, "-m", *SWEEP, address) for address in addresses]
        stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        jobs = stack.enter_context(counted(Driver, "_submit"))
        seconds, drive = {}, Driver.run

        def timed(driver):
            cpu_start, clock_start = time.process_time(), time.perf_counter()
            drive(driver)
            seconds.update(cpu=time.process_time() - cpu_start, clock=time.perf_counter() - clock_start)

        with mock.patch.object(Driver, "run", timed):
            optrun.run(*SWEEP, addresses[1])
    client, worker = seconds["cpu"] / jobs.call_count, 2 * seconds["clock"] / jobs.call_count
    times = (f"{one.seconds:.0f} s", f"{two.seconds:.0f} s", f"{one.seconds / two.seconds:.2f}×")
    costs = (f"{worker:.1f} s", f"{client * 1e3:.0f} ms", f"{worker / client:.0f}")
    print_table(
        "One worker | Two workers | Faster by | A job on a worker | On the client | Workers for a client",
        [times + costs],
    )


def checkpoints():
    """Time the loading and saving of a stack in every job, and the checkpoint written every 30 seconds."""
    from optrun._engine.snapshot import Snapshot
    from optrun._engine.trainer import Trainer
    from optrun._launch import choose_executor
    from optrun._launch.executors import InProcess

    spent = []

    def timing(owner, name):
        function = getattr(owner, name)

        def timed(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            spent.append(time.perf_counter() - start)
            return result

        return mock.patch.object(owner, name, timed)

    with ExitStack() as stack:
        stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.enter_context(mock.patch.object(choose_executor, "executor_for", lambda *_, **__: InProcess()))
        for owner, name in ((Trainer, "__init__"), (Snapshot, "save"), (RunFolder, "save_checkpoint")):
            stack.enter_context(timing(owner, name))
        start = time.perf_counter()
        optrun.run(rates(64), *MNIST1D)
        total = time.perf_counter() - start
    print_table(
        "Sweep | Time on one core | Loading and saving",
        [("64 rates of the default MLP", f"{total:.0f} s", f"{sum(spent) / total:.1%}")],
    )
