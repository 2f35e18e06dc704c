"""The settings of a test session, and the fixtures that every test may ask for."""

import compileall
import gc
import os
import sys
from dataclasses import dataclass
from itertools import count

import pytest
import torch

from optrun._cli.main import main
from optrun._figures import standard, style
from optrun._launch import choose_executor
from optrun._launch.choose_executor import _workers_wanted
from optrun._launch.driver import Driver
from optrun._launch.executors import InProcess

pytest.register_assert_rewrite("tests.support")

# CUDA reads the variable once in a process, so ask now, before a test has hidden the GPUs.
HAS_CUDA = torch.cuda.is_available()


def pytest_configure(config):
    # Tests leave the user's cache alone. Theirs outlasts the session, since a build takes most of a minute.
    os.environ["OPTRUN_CACHE"] = str(config.rootpath / ".pytest_cache" / "optrun")
    torch.set_num_threads(1)
    # Tests start hundreds of processes, and Python may have been told to keep no bytecode.
    compileall.compile_dir(config.rootpath / "optrun", quiet=1)
    gc.set_threshold(100_000)  # as the command does


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all of torch


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Hide the GPUs from a test that is not marked `cuda`, and from its fixtures and its processes."""
    with pytest.MonkeyPatch.context() as environment:
        if not item.get_closest_marker("cuda"):
            environment.setenv("CUDA_VISIBLE_DEVICES", "-1")  # Windows would drop an empty value
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not HAS_CUDA:
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Start the test in a folder of its own, and afterwards forget the `my_*` modules that it wrote."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    """Train with one worker, because starting several takes longer than most tests train.

    launch/test_several_workers.py covers the real default.
    """
    monkeypatch.setattr(choose_executor, "_workers_wanted", lambda plan, gpus: 1)


@pytest.fixture
def all_workers(one_worker, monkeypatch):
    """Let `cli` start as many workers as the real command does."""
    monkeypatch.setattr(choose_executor, "_workers_wanted", _workers_wanted)


@pytest.fixture
def in_process(monkeypatch):
    """Train in this process, because a worker would miss the test's patches."""
    monkeypatch.setattr(choose_executor, "executor_for", lambda *arguments: InProcess())


@pytest.fixture
def no_figures(monkeypatch):
    """Skip drawing, which takes longer than a tiny run trains."""
    monkeypatch.setattr(standard, "overview", lambda *arguments: None)
    monkeypatch.setattr(standard, "probes", lambda *arguments: {})
    monkeypatch.setattr(style, "render", lambda *arguments: b"")


@pytest.fixture
def saved(monkeypatch):
    """Return a dict that collects figures by file name. They are not written."""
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
    """Return a function that runs a command in this process. `status=None` accepts any exit status."""

    def run(*arguments, status=0):
        actual_status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        result = Result(actual_status, printed.out, printed.err)
        assert status in (result.status, None), result.out + result.err
        return result

    return run


@pytest.fixture
def refused(cli, tmp_path):
    """Return a function that runs a bad command and gives its one-line message. Nothing may be written."""

    def run(*arguments):
        before = set(tmp_path.rglob("*"))
        message = cli(*arguments, status=2).err
        assert message.count("\n") == 1, message
        assert {path for path in tmp_path.rglob("*") if "__pycache__" not in path.parts} <= before
        return message

    return run


@pytest.fixture
def interrupted(cli, monkeypatch):
    """Return a function that runs a command, and presses Ctrl-C as job number `jobs` is submitted."""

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
    """Return a function that counts the workers that a sweep asks for, and stops before they start."""

    def count_workers(*arguments):
        counts = []

        def record(count=1):
            counts.append(count)
            raise KeyboardInterrupt

        for executor in ("Processes", "InProcess"):
            monkeypatch.setattr(choose_executor, executor, record)
        cli("-m", *arguments, status=130)
        return counts[0]

    return count_workers
