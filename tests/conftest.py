import compileall
import gc
import os
import sys
from dataclasses import dataclass
from itertools import count

import pytest
import torch

from optrun._cli.main import main
from optrun._figures import style, training
from optrun._launch import where
from optrun._launch.driver import Driver
from optrun._launch.executors import InProcess
from optrun._launch.where import _workers_wanted


def pytest_configure(config):
    # Not the user's cache; but kept between runs, because a build takes most of a minute.
    os.environ["OPTRUN_CACHE"] = str(config.rootpath / ".pytest_cache" / "optrun")
    torch.set_num_threads(1)
    # Tests start hundreds of processes, and Python may have been told to keep no bytecode.
    compileall.compile_dir(config.rootpath / "optrun", quiet=1)
    gc.set_threshold(100_000)  # as in the program


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all of torch


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Each test starts in a folder of its own, and its modules are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    """Tests fill the cores already, and workers take longer to start than a small comparison to train."""
    monkeypatch.setattr(where, "_workers_wanted", lambda plan, gpus: 1)


@pytest.fixture
def all_workers(one_worker, monkeypatch):
    """`cli` starts as many workers as the real command."""
    monkeypatch.setattr(where, "_workers_wanted", _workers_wanted)


@pytest.fixture
def in_process(monkeypatch):
    """No worker even for a compiled step. It would miss a test's stand-ins, and load the compiler again."""
    monkeypatch.setattr(where, "executor_for", lambda *arguments: InProcess())


@pytest.fixture
def no_figures(monkeypatch):
    """For tests that train many times: a figure takes longer than their training."""
    monkeypatch.setattr(training, "overview", lambda *arguments: None)
    monkeypatch.setattr(training, "probes", lambda *arguments: {})
    monkeypatch.setattr(style, "render", lambda *arguments: b"")


@pytest.fixture
def saved(monkeypatch):
    """Keeps figures by the names of their files, in place of writing them."""
    figures = {}
    monkeypatch.setattr(style, "save", lambda figure, path: figures.update({path.name: figure}))
    return figures


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run(*arguments, status=0):
        result = Result(main([str(each) for each in arguments]), *capsys.readouterr())
        assert status in (result.status, None), result.out + result.err
        return result

    return run


@pytest.fixture
def refused(cli, tmp_path):
    """Checks that bad input exits 2 with one line and writes nothing. Returns the message."""

    def run(*arguments):
        before = set(tmp_path.rglob("*"))
        message = cli(*arguments, status=2).err
        assert message.count("\n") == 1, message
        assert {path for path in tmp_path.rglob("*") if "__pycache__" not in path.parts} <= before
        return message

    return run


@pytest.fixture
def interrupted(cli, monkeypatch):
    """Runs a command, and presses Ctrl-C when its job number `jobs` is submitted."""

    def run(*arguments, jobs=3):
        submit, calls = Driver._submit, count(1)

        def submit_or_stop(driver, stack):
            if next(calls) == jobs:
                raise KeyboardInterrupt
            submit(driver, stack)

        with monkeypatch.context() as patch:
            patch.setattr(Driver, "_submit", submit_or_stop)
            return cli(*arguments, status=130)

    return run


@pytest.fixture
def workers_for(cli, all_workers, monkeypatch):
    """How many processes would train a sweep. It stops before they start."""

    def count_workers(*arguments):
        counts = []

        def record(count=1):
            counts.append(count)
            raise KeyboardInterrupt

        for executor in ("Processes", "InProcess"):
            monkeypatch.setattr(where, executor, record)
        cli("-m", *arguments, status=130)
        return counts[0]

    return count_workers
