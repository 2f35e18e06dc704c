"""Optimizers, rules, schedules and models that the user brings."""

import os
import sys
from pathlib import Path

import pytest
import torch

from optrun import optim
from optrun._launch.executors import InProcess
from tests.support.folders import assert_same_results, column, rows, summary, weights
from tests.support.own_code import CODE
from tests.support.plans import stacks_in
from tests.support.processes import launch
from tests.support.tasks import TASK, TINY


@pytest.fixture(autouse=True)
def my_code(empty_folder, no_figures):
    Path("my_code.py").write_text(CODE)


def losses(folder):
    return column(f"{folder}/metrics.csv", "train_loss")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            ["optimizer=torch.optim.AdamW", "+optimizer.betas=[0.8,0.9]"],
            ["optimizer.beta1=0.8", "optimizer.beta2=0.9"],
        ),
        (["optimizer=pytorch_optimizer.Lion"], ["optimizer=lion"]),
        (["optimizer=optrun.optim.ScheduleFree"], ["optimizer=schedule_free"]),
        (
            [
                "optimizer=optrun.optim.LAMB",
                "+optimizer.average=ema",
                "+optimizer.lr_multipliers=[[bias,0.1]]",
            ],
            ["optimizer=lamb", "optimizer.average=ema", "optimizer.lr_multipliers=[[bias,0.1]]"],
        ),
        (
            ["optimizer=my_code.heavy_ball", "optimizer.momentum=0.5"],
            ["optimizer=sgd", "optimizer.momentum=0.5"],
        ),
        (
            ["scheduler=my_code.halving", "scheduler.every=4"],
            ["scheduler=step", "scheduler.step_size=4", "scheduler.gamma=0.5"],
        ),
    ],
)
def test_own_code_equals_the_built_in(cli, theirs, ours):
    for name, choice in (("theirs", theirs), ("ours", ours)):
        cli(
            "-m",
            *TINY,
            "scheduler=cosine",
            *choice,
            "optimizer.lr=0.01,0.02",
            "train.log_norms=true",
            f"out={name}",
        )
    for name in ("train_loss", "val_loss", "update_norm"):
        assert column("theirs/1/metrics.csv", name) == pytest.approx(
            column("ours/1/metrics.csv", name), abs=1e-4
        )


def test_a_module_is_stacked_and_equals_the_built_in(cli):
    cli("-m", *TASK, "model=my_code.plain", "+model.width=5", "seed=0,1", "out=theirs")
    assert [stack.trials for stack in stacks_in("theirs")] == [[0, 1]]
    cli(*TASK, "model.hidden=[5]", "seed=1", "out=ours")
    torch.testing.assert_close(weights("theirs/1"), weights("ours"))


@pytest.mark.slow
def test_a_module_that_cannot_stack_trains_a_trial_at_a_time(cli):
    assert "one at a time" in cli("-m", *TASK, "model=my_code.noisy", "seed=0,1", "out=sweep").out
    cli(*TASK, "model=my_code.noisy", "seed=1", "out=alone")
    assert_same_results("sweep/1", "alone")
    assert weights("alone")["0.num_batches_tracked"] == 20


def test_lbfgs(cli):
    cli(
        *TINY,
        "optimizer=torch.optim.LBFGS",
        "optimizer.lr=1",
        "+optimizer.line_search_fn=strong_wolfe",
        "train.batch_size=3600",
        "train.steps=3",
        "out=run",
    )
    assert summary("run")["train_loss"] < 0.7 * losses("run")[0]


def test_where_training_pauses_does_not_matter(cli, monkeypatch):
    Path("conf/optimizer").mkdir(parents=True)
    Path("conf/optimizer/mine.yaml").write_text("_target_: my_code.Counting\nlr: 0.1\nboost: 2\n")
    cli(*TINY, "optimizer=mine", "out=straight")
    monkeypatch.setattr(InProcess, "job_seconds", 0)
    cli(*TINY, "optimizer=mine", "out=paused")
    assert_same_results("straight", "paused")


def test_a_rule_is_a_torch_optimizer_too(monkeypatch):
    monkeypatch.syspath_prepend(".")
    import my_code

    w = torch.zeros(1)
    optimizer, w.grad = optim.create(my_code.heavy_ball, [w], lr=1, momentum=0.5), torch.ones(1)
    optimizer.step()
    optimizer.step()
    assert w.item() == -2.5
    assert optim.create(params=[w], **optimizer.get_config()).get_config()["momentum"] == 0.5


def test_a_failing_trial_fails_alone(cli):
    result = cli("-m", *TINY, "scheduler=my_code.halving", "scheduler.every=5,0,7", "out=run", status=1)
    assert [row["status"] for row in rows("run/results.csv")] == ["completed", "failed", "completed"]
    assert "Trial 1 failed: RuntimeError: no schedule today" in result.err and "in halving" in result.err
    trace = Path("run/1/traceback.txt").read_text()
    assert "my_code.py" in trace and "_engine" not in trace
    assert len(losses("run/2")) == 20


@pytest.mark.slow
def test_a_module_that_fails_to_import_fails_only_its_trials(cli, all_workers):
    Path("my_broken.py").write_text("import torch\n1 / 0\n")
    result = cli(
        "compare",
        *TINY,
        "optimizer=adam,my_broken.Optimizer",
        "search.trials=2",
        "compare.seeds=2",
        "out=run",
        status=1,
    )
    assert "ZeroDivisionError" in result.err and 'my_broken.py", line 2' in result.err
    assert [row["verdict"] for row in rows("run/comparison.csv")] == ["inconclusive"] * 2


@pytest.mark.slow
def test_a_crashing_worker_fails_only_its_trial():
    arguments = (
        "-m",
        *TINY,
        "scheduler=my_code.halving",
        "scheduler.every=5",
        "optimizer=sgd,adam",
        "only.adam.scheduler.every=-1",
    )
    process = launch(
        *arguments,
        "train.steps=5000",
        "train.compile=false",
        "out=run",
        env=os.environ | {"OMP_NUM_THREADS": "2"},
    )
    assert "ended with status 3" in process.communicate()[0] and process.returncode == 1
    assert [row["status"] for row in rows("run/results.csv")] == ["completed", "failed"]


def test_arguments_of_a_foreign_class_need_a_plus(refused):
    assert "+optimizer.momentum=0.9" in refused("optimizer=torch.optim.SGD", "optimizer.momentum=0.9")


def test_report_imports_nothing_and_resume_says_what_it_imports(cli):
    cli(*TINY, "optimizer=my_code.heavy_ball", "out=run")
    Path("run/.optrun/done").unlink()
    del sys.modules["my_code"]
    cli("report", "run")
    cli("plot", "plot.metrics=run/metrics.csv")
    assert "my_code" not in sys.modules
    assert "Importing my_code.heavy_ball" in cli("resume", "run").out


def test_a_target_in_an_experiment_gets_nothing_of_the_default_preset(cli):
    Path("experiments").mkdir()
    Path("experiments/mine.yaml").write_text("optimizer:\n  _target_: torch.optim.SGD\n  lr: 0.1\n")
    cli(*TINY, "experiment=mine", "out=file")
    cli(*TINY, "optimizer._target_=torch.optim.SGD", "optimizer.lr=0.1", "out=typed")
    assert_same_results("file", "typed")
