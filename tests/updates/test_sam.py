"""`optimizer.sam_rho`."""

import copy

import pytest
import pytorch_optimizer
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from optrun import optim
from optrun._problems.feeds import batch_rows
from tests.support.agreement import assert_graphed_equals_eager
from tests.support.configs import write
from tests.support.datasets import data_of
from tests.support.folders import rows, weights
from tests.support.tasks import IN_TORCH, TASK, TINY, TINY_GPT
from tests.support.trainers import finish, trainer_for

COUNTING = """
import torch
from torch import nn


class Counting(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.norm, self.layer = nn.BatchNorm1d(in_features), nn.Linear(in_features, out_features)
        self.register_buffer("assigned", torch.zeros(()))
        self.register_buffer("expanded", torch.ones(1).expand(in_features), persistent=False)

    def forward(self, x):
        if self.training:
            self.assigned = self.assigned + 1
        return self.layer(self.norm(x) * self.expanded)
"""


def train(net, optimizer, batches, is_peer=False):
    """Return the loss of each step. The peer wants the first gradient before its step."""
    losses = []
    for x, y in batches:

        def closure(x=x, y=y):
            optimizer.zero_grad()
            (loss := cross_entropy(net(x), y)).backward()
            return loss.item()

        first = closure() if is_peer else None
        returned = optimizer.step(closure)
        losses.append(first or returned)
    return losses


def small_net():
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6)).double()


@pytest.mark.parametrize(
    ("name", "base", "options"),
    [("momentum", torch.optim.SGD, {"momentum": 0.9}), ("adamw", torch.optim.AdamW, {"weight_decay": 0.3})],
)
def test_the_library_equals_its_peer_with_one_norm_over_all_groups(name, base, options):
    torch.manual_seed(0)
    batches = [(torch.randn(8, 6).double(), torch.randint(6, (8,))) for _ in range(20)]
    ours, theirs = (net := small_net()), copy.deepcopy(net)
    groups = [{"params": layer.parameters()} for layer in ours[::2]]
    losses = train(ours, optim.create(name, groups, lr=0.05, sam_rho=0.2, **options), batches)
    peer = pytorch_optimizer.SAM(theirs.parameters(), base, rho=0.2, lr=0.05, **options)
    # The peer sums the norm in float32.
    assert losses == pytest.approx(train(theirs, peer, batches, is_peer=True), rel=1e-7)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-7, atol=1e-7)


def test_the_library_asks_for_a_closure_and_puts_the_weights_back_if_it_fails():
    w = torch.ones(3, requires_grad=True)
    optimizer, losses = optim.SGD([w], sam_rho=0.1), iter([w.sum()])
    with pytest.raises(RuntimeError, match=r"call step\(closure\)"):
        optimizer.step()
    with pytest.raises(StopIteration):
        optimizer.step(lambda: next(losses).backward())
    assert w.tolist() == [1, 1, 1]
    optimizer.step(lambda: (0 * w).sum().backward())
    assert w.tolist() == [1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adamw", "lamb", "muon"])
def test_each_trial_of_a_stack_equals_the_library(name):
    task = [*TINY, "model.activation=tanh", "train.precision=float64", "optimizer.clip_norm=0.3"]
    trainer = trainer_for(*task, f"optimizer={name}", "optimizer.sam_rho=0.1,0.5", "seed=0,1")
    for trial, actual in finish(trainer).items():
        spec, net = trainer.specs[trial], small_net()
        net.load_state_dict(trainer.objective.initial_weights(spec.seed))
        x, y = map(torch.from_numpy, data_of(spec).train)
        batches = [(x[batch].double(), y[batch]) for batch in batch_rows(len(y), spec.seed, 32, 0, 20)]
        rho = spec.optimizer.options["sam_rho"]
        train(net, optim.create(name, net, sam_rho=rho, clip_norm=0.3), batches)
        torch.testing.assert_close(actual, dict(net.state_dict()), rtol=1e-7, atol=1e-7)


@pytest.mark.slow
def test_a_graph_equals_eager_steps(monkeypatch):
    assert_graphed_equals_eager(monkeypatch, "optimizer.sam_rho=0.1,0.3")


@pytest.mark.slow
@pytest.mark.parametrize("task", [TINY, TINY_GPT], ids=["mlp", "gpt"])
def test_a_run_equals_the_peer_as_a_torch_optimizer_and_goes_on_exactly(cli, no_figures, task):
    peer = (
        "optimizer=pytorch_optimizer.SAM",
        "+optimizer.base_optimizer=torch.optim.SGD",
        "+optimizer.rho=0.2",
    )
    cli(*task, *peer, "optimizer.lr=0.1", IN_TORCH, "out=peer")
    ours = (*task, "optimizer=sgd", "optimizer.sam_rho=0.2", "optimizer.lr=0.1", "train.keep_at=[7]")
    for compiled in ("true", "false"):
        cli(*ours, f"train.compile={compiled}", f"out={compiled}_")
        torch.testing.assert_close(weights(f"{compiled}_"), weights("peer"), rtol=1e-4, atol=1e-4)
        losses = [
            [float(row["train_loss"]) for row in rows(f"{out}/metrics.csv")]
            for out in (f"{compiled}_", "peer")
        ]
        assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    cli("start_from=true_@7", "out=continued")
    torch.testing.assert_close(weights("continued"), weights("true_"), rtol=0, atol=0)


@pytest.mark.slow
def test_running_statistics_count_each_batch_once(cli, no_figures):
    write("my_code.py", COUNTING)
    cli("-m", *TASK, "model=my_code.Counting", "optimizer.sam_rho=null,0.1", "out=both")
    for trial in ("both/0", "both/1"):
        assert weights(trial)["norm.num_batches_tracked"] == weights(trial)["assigned"] == 20


@pytest.mark.slow
def test_a_speed_up_counts_gradients(cli, no_figures):
    """SAM with so small a radius trains as its baseline does, on twice the gradients."""
    fixed = ("optimizer=sgd", "optimizer.lr=0.05", "optimizer.weight_decay=0", "rank_by=val_loss")
    candidates = ("optimizer.sam_rho=null,1e-6", "compare.baseline=null")
    printed = cli("compare", *TINY, *fixed, *candidates, "out=both").out
    speedups = {row["optimizer.sam_rho"]: float(row["speedup"]) for row in rows("both/comparison.csv")}
    assert sorted(speedups.values()) == pytest.approx([0.5, 1], abs=0.01)
    assert "In gradients" in " ".join(printed.split()) and "not at equal cost" in " ".join(printed.split())


def test_a_group_can_do_without():
    moved, still = (torch.ones(1, requires_grad=True) for _ in range(2))
    optimizer = optim.SGD([{"params": [moved]}, {"params": [still], "sam_rho": None}], lr=1, sam_rho=0.5)
    optimizer.step(lambda: (moved**2 + still**2).backward())
    assert (moved.item(), still.item()) == (1 - 2 * 1.5, 1 - 2 * 1)
