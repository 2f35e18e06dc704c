"""`seconds` is the time that a trial takes alone. The clock here counts work, so nothing is timed."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch

from optrun._engine import devices, job, lone_time
from optrun._engine.eager import Stack
from optrun._launch import runner_choice
from optrun._problems.minibatches import Minibatches
from tests.support.folders import assert_same_results, summary
from tests.support.plans import stacks_in
from tests.support.tasks import TASK, TINY

STEP, REFRESH, SPLIT = 1, 70, 1000
LONG = (*TINY, "train.steps=60", "train.eval_every=20")
EVALUATIONS = (3 + 1) * SPLIT  # three of the validation split, and one of the training split
NET = """
from torch import nn


def net(in_features, out_features):
    return nn.Sequential(nn.Linear(in_features, 4), nn.BatchNorm1d(4), nn.Linear(4, out_features))
"""


@pytest.fixture(autouse=True)
def counting_clock(monkeypatch, no_figures, in_process):
    """A step costs the same however many trials take it, and more if it refreshes a preconditioner."""
    now, full_step, evaluate = [0], Stack.full_step, Minibatches.evaluate

    def counted_step(stack, drawn, options, lr, t):
        period = stack.switches.get("precondition_frequency")
        soap_is_due = stack.rule.after_step and t > 1 and (t - 1) % period == 0
        now[0] += STEP + REFRESH * bool(soap_is_due or stack.rule.is_due(t, stack.switches))
        return full_step(stack, drawn, options, lr, t)

    def counted_evaluation(objective, weights, splits):
        now[0] += SPLIT * len(splits)
        return evaluate(objective, weights, splits)

    monkeypatch.setattr(Stack, "full_step", counted_step)
    monkeypatch.setattr(Minibatches, "evaluate", counted_evaluation)
    monkeypatch.setattr(devices, "clock_for", lambda device: lambda: now[0])


@pytest.fixture
def measured(monkeypatch):
    """Lists the runners that are timed."""
    runners, measure = [], lone_time._measure
    monkeypatch.setattr(lone_time, "_measure", lambda runner: runners.append(runner) or measure(runner))
    return runners


@pytest.mark.parametrize("seeds", ["0", "0,1", "range(5)"])
def test_seconds_do_not_depend_on_the_company(cli, measured, seeds):
    cli("-m", *LONG, f"seed={seeds}", "train.probes=norms", "out=run")
    assert summary("run/0")["seconds"] == 60 * STEP + EVALUATIONS
    assert "timed_among" not in summary("run/0")
    assert len(measured) == (seeds != "0")


@pytest.mark.slow
@pytest.mark.parametrize("period", [1, 2, 3, 4, 10, 30])
@pytest.mark.parametrize("name", ["soap", "shampoo"])
def test_periodic_work_counts_once_in_each_period(cli, name, period):
    cli("-m", *LONG, f"optimizer={name}", f"optimizer.precondition_frequency={period}", "seed=0,1", "out=run")
    assert summary("run/1")["seconds"] == pytest.approx(60 * (STEP + REFRESH / period) + EVALUATIONS)


def test_a_diverged_trial_gets_the_time_of_the_steps_that_it_took(cli):
    cli("-m", *LONG, "optimizer=sgd", "optimizer.lr=1e30,0.1", "out=run")
    diverged = summary("run/0")
    assert diverged["status"] == "diverged" and diverged["seconds"] == diverged["steps"] * STEP
    assert summary("run/1")["seconds"] == 60 * STEP + EVALUATIONS


def test_a_kind_of_stack_is_measured_once_in_each_command(cli, measured):
    for out in ("first", "second"):
        cli("-m", *TINY, "train.steps=5,9", "optimizer=adam,lion", "seed=0,1", f"out={out}")
    assert len(stacks_in("first")) == 4
    assert [runner.setup.specs[0].optimizer.target for runner in measured] == ["adam", "lion"] * 2


@pytest.mark.slow
def test_a_trial_is_timed_with_the_runner_that_it_would_get_alone(cli, measured, monkeypatch):
    monkeypatch.setattr(runner_choice, "_MOST_FLAT_ELEMENTS", 100)
    cli("-m", *TINY, "seed=0,1", "out=wide")
    assert stacks_in("wide")[0].runner == "eager"
    assert [type(runner).__name__ for runner in measured] == ["Flat"]


def test_if_the_measurement_fails_the_summary_says_how_many_shared_the_time(cli, monkeypatch):
    monkeypatch.setattr(lone_time, "_RATE_FACTOR", float("inf"))
    cli("-m", *LONG, "seed=0,1,2,3", "out=run")
    assert summary("run/3")["seconds"] == (60 * STEP + EVALUATIONS) / 4
    assert summary("run/3")["timed_among"] == 4


@pytest.mark.slow
def test_measuring_changes_no_result_and_no_generator(cli, measured, monkeypatch):
    Path("my_net.py").write_text(NET)
    sweep = ("-m", *TASK, "model=my_net.net", "optimizer=sgld", "optimizer.lr=0.001,1e30", "seed=0,1")

    def draws_after(out):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(5)
        cli(*sweep, f"out={out}")
        return torch.rand(1).item(), np.random.random(), random.random()

    draws = draws_after("timed")
    assert len(measured) == 1 and "timed_among" not in summary("timed/0")
    monkeypatch.setattr(job, "time_as_if_alone", lambda *arguments: None)
    assert draws_after("untimed") == draws
    assert_same_results("timed", "untimed")
