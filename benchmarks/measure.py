"""Times whole processes, and prints Markdown tables."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from optrun._base.files import cache_folder

PEERS = Path(__file__).parent.absolute() / "peers"
OPTRUN = (sys.executable, "-m", "optrun")
# The peers have the sizes of the published set, so optrun uses that.
MNIST1D = ("data.examples=5000",)
SPIRALS = ("data=spirals", "model.hidden=[32,32]", "train.batch_size=64")


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the resident memory of the process and its children, summed


def run(*command: str, cold: bool = False, sampling: float = 0.5) -> Cost:
    """Run a command in an empty folder, and read its memory every `sampling` seconds.

    `cold` gives it empty caches of compiled code. Its input is one line, at which a JAX peer trains once.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cache").mkdir()
        Path(folder, "cache", "data").symlink_to(cache_folder("data"))
        caches = {
            "OPTRUN_CACHE": f"{folder}/cache",
            "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
            "TMPDIR": folder,
        }
        start, sizes, ended = time.perf_counter(), [0], threading.Event()
        process = psutil.Popen(
            command,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | (caches if cold else {}),
        )

        def watch() -> None:
            while not ended.wait(sampling):
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    sizes.append(sum(member.memory_info().rss for member in family))

        threading.Thread(target=watch, daemon=True).start()
        process.communicate(b"\n")
        seconds = time.perf_counter() - start
        ended.set()
        if process.returncode:
            raise RuntimeError(f"{command} ended with status {process.returncode}")
        return Cost(seconds, max(sizes) / 1e6)


def in_turns(rounds: int, *measures):
    """Return each measure's median. They take turns, so that a slow spell of the machine hits them all."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median_low(column) for column in zip(*results, strict=True)]


def rates(count: int, key: str = "optimizer.lr") -> str:
    """Return an override that sweeps `count` rates, evenly in log from 1e-4 to 1e-2."""
    return f"{key}=" + ",".join(f"{1e-4 * 100 ** (index / max(1, count - 1)):.5g}" for index in range(count))


def print_table(header: str, rows) -> None:
    print(f"\n| {header} |\n|{'---|' * (header.count('|') + 1)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
