"""Whatever the user's code draws follows the trial's seed, and nothing else."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch

import optrun
from optrun._launch.executors import InProcess
from tests.support.folders import weights
from tests.support.tasks import TASK

CODE = """
import random

import numpy as np
import torch
from torch import nn

import optrun


def jitter():
    return 1 + (torch.rand(()).item() + np.random.rand() + random.random()) / 3


@optrun.rule
def noisy(p):
    return p.grad * jitter() + 0.1 * torch.randn_like(p.grad)


class Shaky(torch.optim.SGD):
    def __init__(self, params, lr):
        super().__init__(params, lr, momentum=jitter() / 3)

    def step(self, closure):
        self.param_groups[0]["lr"] *= jitter()
        super().step(closure)


def wobbly(step):
    return jitter()


class Dropping(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.layer, self.scale = nn.Linear(in_features, out_features), nn.Parameter(torch.tensor(jitter()))

    def forward(self, x):
        return self.layer(nn.functional.dropout(x, 0.5)) * self.scale * jitter()  # in evaluation too
"""
CHOICES = [
    "optimizer=my_code.noisy",
    "optimizer=my_code.Shaky",
    "scheduler=my_code.wobbly",
    "model=my_code.Dropping",
]


@pytest.fixture(autouse=True)
def my_code(empty_folder, no_figures):
    Path("my_code.py").write_text(CODE)


@pytest.mark.slow
@pytest.mark.parametrize("choice", CHOICES)
def test_it_does_not_follow_the_clock_evaluations_or_pauses(monkeypatch, choice):
    task = (*TASK, "model=linear", choice, "optimizer.lr=0.1", "seed=3")
    [first] = optrun.run(*task, "train.eval_every=20", "out=first")
    monkeypatch.setattr(InProcess, "job_seconds", 0)
    torch.rand(1), np.random.rand(), random.random()
    [second] = optrun.run(*task, "train.eval_every=3", "out=second")
    assert first == second and first["status"] == "completed"
    torch.testing.assert_close(weights("first/0"), weights("second/0"), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("choice", CHOICES)
def test_the_callers_generators_are_left_alone(choice):
    def draws(between):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        between()
        return torch.rand(1).item(), np.random.rand(), random.random()

    assert draws(lambda: optrun.run(*TASK, choice, "train.steps=2", "seed=0,1")) == draws(lambda: None)


@pytest.mark.slow
@pytest.mark.parametrize("choice", CHOICES)
def test_a_trial_draws_the_same_in_a_sweep_and_alone(choice):
    task = (*TASK, "model=linear", choice, "optimizer.lr=0.1")
    optrun.run(*task, "seed=2,3", "out=sweep")
    optrun.run(*task, "seed=3", "out=alone")
    torch.testing.assert_close(weights("sweep/1"), weights("alone/0"))
