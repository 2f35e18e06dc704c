"""Starting the real command, and waiting for processes."""

import subprocess
import sys
import time
from pathlib import Path

import psutil


def launch(*arguments, **options):
    """Start the real command in a process of its own."""
    command = [sys.executable, "-P", "-m", "optrun", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def logged_bytes(folder):
    return sum(path.stat().st_size for path in Path(folder).glob("*/metrics.csv"))


def wait_for_logs(process, folder, size):
    """Wait until the folder's logs exceed `size` bytes, or the process has ended."""
    wait_until(lambda: logged_bytes(folder) > size or process.poll() is not None)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
