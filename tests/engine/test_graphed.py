"""The step of a CUDA graph trains as the eager one does. On a CPU, a trace stands in for the capture."""

from pathlib import Path

import pytest
import torch

from tests.support.agreement import assert_graphed_equals_eager
from tests.support.optimizers import WRAPPED
from tests.support.tasks import OPTIMIZERS, TASK, TINY, as_overrides
from tests.support.trainers import capture_by_tracing, finish, trainer_for


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer(monkeypatch, name):
    options = (
        {"min_size": 8, "sparsity": [0.5, 0.8], "rampup_step": 8, "rampup_begin_step": 3}
        if "dgc" in name
        else {}
    )
    options |= {"ramp_steps": 9} if name == "ademamix" else {"max_dimension": 6} if name == "soap" else {}
    task = (f"optimizer={name}", "optimizer.lr=0.01", "model.activation=tanh", "data.classes=7")
    assert_graphed_equals_eager(monkeypatch, *task, *as_overrides(options))


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["optimizer=lamb", *as_overrides(WRAPPED), "seed=0,1", "train.log_norms=true"],
        [
            "optimizer=muon",
            "optimizer.average=window",
            "optimizer.average_window=3",
            "optimizer.lr=0.01,0.02",
        ],
        ["optimizer=dgc", "optimizer.min_size=0", "model.activation=gelu", "seed=0,1"],
        ["optimizer=sgd", "optimizer.lr=0.1,1e300,0.2"],  # the step is captured again without the second
    ],
)
def test_a_stack(monkeypatch, overrides):
    assert_graphed_equals_eager(monkeypatch, *overrides)


@pytest.mark.slow
def test_the_cnn(monkeypatch):
    assert_graphed_equals_eager(
        monkeypatch, "model=cnn", "model.channels=[3,4]", "optimizer.lr=0.01,0.02", task=TASK
    )


def test_a_rule_that_reads_a_tensor_back_trains_eagerly(monkeypatch):
    capture_by_tracing(monkeypatch)
    Path("my_branch.py").write_text(
        "import optrun\n@optrun.rule\ndef rule(p):\n    return p.grad if p.grad.sum() > 0 else p.grad / 2\n"
    )
    task = (*TINY, "optimizer=my_branch.rule", "train.precision=float64")
    graphed = trainer_for(*task, graphed=True)
    torch.testing.assert_close(finish(graphed), finish(trainer_for(*task)))
    assert "eagerly" in graphed.runner.note
