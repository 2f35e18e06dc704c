"""With as many workers as the real command starts, every kind of run writes what one worker writes."""

from pathlib import Path

import pytest

from optrun._launch import machine
from optrun._launch.process import Worker
from tests.support.folders import assert_same_results, rows, summary
from tests.support.own_code import CODE
from tests.support.plans import untimed_verdict
from tests.support.tasks import TASK, TINY

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(machine.cores() < 2, reason="one core gets one worker"),
    pytest.mark.usefixtures("no_figures"),
]
# A sweep gets several workers only if it is expected to take over a second.
LONG_TASK = (*TASK, "train.batch_size=512", "train.steps=400")


@pytest.fixture
def workers(monkeypatch):
    """Return a set that collects the worker processes which finish a job."""
    finished_a_job, run = set(), Worker.run

    def run_and_record(worker, job, data):
        progress = run(worker, job, data)
        finished_a_job.add(worker)
        return progress

    monkeypatch.setattr(Worker, "run", run_and_record)
    return finished_a_job


@pytest.fixture
def assert_workers_agree(cli, workers, request):
    """Return a function that runs a command into the folders `one` and `several`, and compares them."""

    def check(*arguments):
        cli(*arguments, "out=one")
        assert len(workers) <= 1
        workers.clear()
        request.getfixturevalue("all_workers")
        cli(*arguments, "out=several")
        assert len(workers) > 1
        assert_same_files("one", "several")

    return check


def file_names(folder):
    return {path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file()}


def assert_same_files(folder, other):
    assert file_names(folder) == file_names(other)
    assert_same_results(folder, other)
    assert Path(folder, "results.csv").read_bytes() == Path(other, "results.csv").read_bytes()


@pytest.mark.slow
def test_a_sweep_over_optimizers_straight_and_resumed(assert_workers_agree, workers, interrupted, cli):
    axes = ("optimizer=sgd,adamw,lion", "seed=range(4)")
    sweep = ("-m", *LONG_TASK, "model.hidden=[256,64]", *axes, "train.checkpoint_every=50")
    assert_workers_agree(*sweep)

    workers.clear()
    interrupted(*sweep, "out=resumed", jobs=8)
    assert len(workers) > 1
    summaries = [summary(f"resumed/{row['trial']}") for row in rows("one/results.csv")]
    assert any(trial["status"] == "interrupted" and trial["steps"] > 0 for trial in summaries)

    workers.clear()
    cli("resume", "resumed")
    assert len(workers) > 1
    assert_same_files("one", "resumed")


@pytest.mark.slow
def test_a_comparison_with_a_baseline(assert_workers_agree):
    budget = ("search.trials=4", "compare.seeds=2")
    assert_workers_agree("compare", *TINY, "optimizer=adamw,sgd", "compare.baseline=sgd", *budget)
    assert untimed_verdict("one") == untimed_verdict("several")
    assert all(row["speedup"] for row in untimed_verdict("several"))


@pytest.mark.slow
def test_a_bayesian_search(assert_workers_agree):
    search = ("optimizer.lr=tag(log,interval(1e-4,1))", "search.method=bayes", "search.trials=12")
    assert_workers_agree("-m", *TINY, "optimizer=adamw,sgd", *search)


@pytest.mark.slow
def test_a_sweep_of_the_users_code(assert_workers_agree):
    Path("my_code.py").write_text(CODE)
    own = ("model=my_code.plain", "optimizer=my_code.heavy_ball", "scheduler=my_code.halving")
    sweep = ("+model.width=256", "+scheduler.every=200", "seed=range(8)")
    assert_workers_agree("-m", *LONG_TASK, *own, *sweep)
