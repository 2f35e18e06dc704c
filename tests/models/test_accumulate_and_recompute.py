"""Accumulating and recomputing give the same training, and keep fewer activations."""

from pathlib import Path

import pytest
import torch

from optrun._models import size
from tests.support.folders import assert_same_results, column, weights
from tests.support.tasks import IN_TORCH, TASK, TINY, TINY_GPT
from tests.support.trainers import trainer_for

pytestmark = pytest.mark.usefixtures("no_figures")


def most_values_kept(*overrides):
    """The most that autograd holds at once, for the backward pass of one step."""
    trainer, held, peak = trainer_for(*overrides, IN_TORCH), [0], [0]

    class Kept:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            held[0] += tensor.numel()
            peak[0] = max(peak[0], held[0])

        def __del__(self):
            held[0] -= self.tensor.numel()

    objective = trainer.objective
    drawn = torch.from_numpy(objective.draw(0, 0, 1))
    with torch.autograd.graph.saved_tensors_hooks(Kept, lambda kept: kept.tensor):
        objective.gradients(trainer.runner.setup.initial_weights(), objective.constants, drawn)
    return peak[0]


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", "torch.optim.SGD"])
def test_uneven_passes_equal_one_large_batch(cli, monkeypatch, optimizer):
    task = ("-m", *TINY, f"optimizer={optimizer}", "optimizer.lr=0.1", "train.precision=float64", "seed=0,1")
    cli(*task, "train.batch_size=50", "out=large")
    monkeypatch.setattr(size, "_PASS_ACTIVATIONS", 12 * 20)  # two batches of 10
    cli(*task, "train.batch_size=10", "train.accumulate=5", "out=passes")
    torch.testing.assert_close(weights("passes/1"), weights("large/1"), rtol=1e-12, atol=1e-12)
    assert column("passes/1/metrics.csv", "train_loss") == pytest.approx(
        column("large/1/metrics.csv", "train_loss"), rel=1e-6
    )


def test_a_large_joint_batch_keeps_no_more_than_one_batch():
    task = (*TINY, "model.hidden=[2000]", "train.batch_size=400")
    alone = most_values_kept(*task)
    assert most_values_kept(*task, "train.accumulate=8") == alone
    assert most_values_kept(*task, "train.batch_size=3200") > 7 * alone


def test_a_module_gets_one_batch_at_a_time():
    task = (*TASK, "model=torch.nn.Linear")
    assert most_values_kept(*task, "train.accumulate=8") == most_values_kept(*task)


def test_a_module_that_gives_some_batches_no_gradient_accumulates(cli):
    Path("my_model.py").write_text(
        "import torch\n"
        "class Gated(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.a, self.b = torch.nn.Linear(6, 6), torch.nn.Linear(6, 6)\n"
        "    def forward(self, x):\n"
        "        return self.a(x) if x[0, 0] > x[1, 0] else self.b(x)\n"
    )
    task = (*TASK, "model=my_model.Gated", "optimizer=sgd", "train.steps=1", "train.accumulate=16")
    cli("-m", *task, "optimizer.lr=0,1", "out=run")
    assert not any(torch.equal(tensor, weights("run/0")[name]) for name, tensor in weights("run/1").items())


DEEP = {
    "mlp": (*TINY, f"model.hidden={[32] * 15}".replace(" ", "")),
    "gpt": (*TINY_GPT, "model.layers=4", "model.qk_norm=true"),
    "cnn": (*TASK, "model=cnn", "model.stride=1", "model.channels=[8,8,8,8,8,8,8,8]"),
}


@pytest.mark.slow
@pytest.mark.parametrize("task", [*DEEP.values(), (*TASK, "model=linear")], ids=[*DEEP, "linear"])
def test_recomputing_gives_the_same_bytes(cli, task):
    for recompute in ("true", "false"):
        cli(
            "-m",
            *task,
            IN_TORCH,
            "optimizer.lr=0.01,0.02",
            f"train.recompute={recompute}",
            f"out={recompute}",
        )
    assert_same_results("true", "false")


@pytest.mark.slow
@pytest.mark.parametrize("name", DEEP)
def test_recomputing_keeps_fewer_activations(name):
    """One stretch of three or four is held at a time, and the input of each."""
    task = (*DEEP[name], "train.batch_size=1000")
    assert most_values_kept(*task, "train.recompute=true") < most_values_kept(*task) / 2


def test_only_built_in_layers_are_recomputed(refused):
    assert "no layers" in refused("workload=rosenbrock", "train.recompute=true")
    assert "torch.utils.checkpoint" in refused(*TASK, "model=torch.nn.Linear", "train.recompute=true")
