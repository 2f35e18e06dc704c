"""An exception in training costs one trial, and nothing that was already trained."""

import math
import sys
from pathlib import Path

import pytest

from optrun._engine import job
from optrun._launch.executors import InProcess
from tests.support.folders import assert_same_results, column, rows, summary
from tests.support.plans import stacks_in
from tests.support.tasks import TINY

CODE = """
import os

import torch

import optrun

if os.path.exists("uninstalled"):
    raise ImportError("a package is missing")
asked = []


def halting(step, at=-1):
    asked.append(step)
    if step == at:
        raise RuntimeError("no schedule today")
    return 1.0


def whitened(g):
    if g.ndim < 3:
        return g
    values, vectors = torch.linalg.eigh(g @ g.mT)
    return vectors @ (vectors.mT @ g)


@optrun.rule
def eigen(p):
    return whitened(p.grad)


@optrun.rule
def factored(p):
    square = p.state("square", 1.0).mul_(1 + p.grad**2)
    return p.grad / torch.linalg.cholesky(square[..., None, None] - square[..., None, None] + 1)[..., 0, 0]


@optrun.rule
def singular(p):
    return p.grad * torch.linalg.inv(torch.zeros(1, 1))


class Eigen(torch.optim.SGD):
    def step(self, closure):
        for param in self.param_groups[0]["params"]:
            param.grad = whitened(param.grad[None])[0]
        super().step()
"""
SWEEP = ("-m", *TINY, "scheduler=my_code.halting", "train.eval_every=5", "optimizer.lr=0.01,0.02")


@pytest.fixture(autouse=True)
def my_code(empty_folder, no_figures):
    Path("my_code.py").write_text(CODE)


def statuses(folder):
    return [row["status"] for row in rows(f"{folder}/results.csv")]


@pytest.mark.slow
def test_a_stack_is_divided_where_it_stopped_and_says_so(cli):
    result = cli(*SWEEP, "scheduler.at=-1,-2,-3,12", "train.checkpoint_every=5", "out=run", status=1)
    assert result.out.count("together stopped after 10 steps") == 1 and "no schedule today" in result.out
    assert statuses("run") == ["completed", "completed", "completed", "failed"] * 2
    stacks = [stack.trials for stack in stacks_in("run")]
    assert [3] in stacks and [7] in stacks and max(map(len, stacks)) > 1  # sound trials stay together
    import my_code

    assert my_code.asked.count(3) == 8  # no trial started again
    cli(*SWEEP, "out=sound")
    assert column("run/4/metrics.csv", "train_loss") == pytest.approx(
        column("sound/1/metrics.csv", "train_loss")
    )
    assert summary("run/3")["steps"] == len(rows("run/3/metrics.csv")) == 10
    assert len(list(Path("run").rglob("*.checkpoint"))) == 2  # those of the failed trials


@pytest.mark.slow
def test_where_a_stack_is_divided_does_not_depend_on_the_clock(cli, monkeypatch):
    arguments = (*SWEEP, "scheduler.at=-1,12", "optimizer=soap")
    cli(*arguments, "out=one_job", status=1)
    monkeypatch.setattr(InProcess, "job_seconds", 0)
    monkeypatch.setattr(job, "_TRAINING_PER_LOADING", 0)
    cli(*arguments, "out=many_jobs", status=1)
    assert_same_results("one_job", "many_jobs")


@pytest.mark.slow
def test_the_parts_of_a_divided_stack_resume(cli, interrupted):
    arguments = (*SWEEP, "scheduler.at=-1,12")
    cli(*arguments, "out=straight", status=1)
    interrupted(*arguments, "out=run", jobs=3)
    assert len(stacks_in("run")) > 1
    assert "start again" not in cli("resume", "run", status=1).out
    assert_same_results("straight", "run")


def test_code_that_no_longer_imports_does_not_fail_its_trials(cli, interrupted):
    interrupted(*SWEEP, "train.checkpoint_every=5", "out=run")
    Path("uninstalled").touch()
    del sys.modules["my_code"]
    assert "a package is missing" in cli("resume", "run", status=2).err
    Path("uninstalled").unlink()
    cli("resume", "run")
    assert statuses("run") == ["completed"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eigen", "factored", "Eigen"])
def test_a_blow_up_inside_a_factorisation_is_divergence(cli, name):
    task = (
        "data=regression",
        "model.hidden=[6]",
        "train.steps=60",
        "train.eval_every=30",
        "train.log_norms=true",
    )
    result = cli("-m", *task, f"optimizer=my_code.{name}", "optimizer.lr=0.01,30,0.02", "out=run")
    assert statuses("run") == ["completed", "diverged", "completed"] and not result.err
    losses = column("run/1/metrics.csv", "train_loss")
    assert all(map(math.isfinite, losses[:-1])) and not math.isfinite(losses[-1])
    assert summary("run/1")["steps"] == len(losses) > 1


def test_a_singular_matrix_is_still_a_failure(cli):
    assert "singular" in cli(*TINY, "optimizer=my_code.singular", "out=run", status=1).err
    assert summary("run")["status"] == "failed"
