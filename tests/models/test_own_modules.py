"""A module of the user's trains as it would in a torch loop."""

from pathlib import Path

import pytest
import torch

from optrun._problems import minibatches
from tests.support.configs import specs_for
from tests.support.datasets import data_of
from tests.support.folders import column, summary, weights
from tests.support.plans import first_spec_in
from tests.support.tasks import TASK

MODULES = """
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Recomputing(nn.Module):
    def __init__(self, in_features, out_features, reentrant=None, stem=True):
        super().__init__()
        self.stem = nn.Linear(in_features, in_features) if stem else nn.Identity()
        self.body = nn.Sequential(nn.Linear(in_features, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh())
        self.head, self.reentrant = nn.Linear(8, out_features), reentrant

    def forward(self, x):
        if self.reentrant is None or not self.training:
            return self.head(self.body(self.stem(x)))
        return self.head(checkpoint(self.body, self.stem(x), use_reentrant=self.reentrant))


def sized(in_features, out_features):
    return nn.Sequential(nn.Linear(in_features, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, out_features))


def lazy(out_features):
    return nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.Tanh(), nn.LazyLinear(out_features))


class Growing(nn.Sequential):
    def forward(self, x):
        if not len(self):
            self.extend(sized(x.shape[1], 6))
        return super().forward(x)


def complex_valued(in_features, out_features):
    return nn.Linear(in_features, out_features, dtype=torch.cfloat)


def frozen(in_features, out_features):
    return nn.Linear(in_features, out_features).requires_grad_(False)


class Thawing(nn.Linear):
    calls = 0

    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features)
        self.bias.requires_grad_(False)

    def forward(self, x):
        self.calls += self.training
        self.bias.requires_grad_(self.calls > 10)
        return super().forward(x)


STEP = 0


class CountingOutside(nn.Linear):
    calls = 0

    def __init__(self, in_features, out_features, uses=None):
        super().__init__(in_features, out_features)
        self.uses = uses

    def forward(self, x):
        global STEP
        STEP += self.training
        type(self).calls += self.training
        count = {"STEP": STEP, "calls": self.calls}.get(self.uses, 0)
        return super().forward(x) * (0.5 if count > 1000 else 1)


class Centring(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(0))


def fixed(in_features, width):
    return nn.Linear(in_features, width)
"""


@pytest.fixture(autouse=True)
def my_modules(empty_folder, no_figures):
    Path("my_modules.py").write_text(MODULES)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "torch.optim.Adam"])
@pytest.mark.parametrize("reentrant", ["true", "false"])
def test_recomputing_layers_does_not_change_training(cli, optimizer, reentrant):
    task = ("-m", *TASK, "model=my_modules.Recomputing", f"optimizer={optimizer}", "seed=1,2")
    cli(*task, "out=plain")
    output = cli(*task, f"+model.reentrant={reentrant}", "out=recomputed").out
    assert ("one at a time" in output) == (optimizer == "adam") and "stopped" not in output
    torch.testing.assert_close(weights("recomputed/1"), weights("plain/1"))


def test_a_checkpoint_that_would_give_no_gradients_is_named(cli):
    result = cli(
        *TASK, "model=my_modules.Recomputing", "+model.reentrant=true", "+model.stem=false", status=1
    )
    assert "use_reentrant=False" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lazy", "Growing"])
def test_layers_may_take_their_size_from_the_first_batch(cli, name):
    for maker in (name, "sized"):
        cli("-m", *TASK, f"model=my_modules.{maker}", "seed=1,2", f"out={maker}")
    assert column(f"{name}/1/metrics.csv", "train_loss") == column("sized/1/metrics.csv", "train_loss")
    assert torch.equal(weights(f"{name}/1")["0.weight"], weights("sized/1")["0.weight"])


def test_outputs_must_fit_the_data(cli, refused):
    model = ("model=my_modules.fixed", "train.steps=2")
    assert "5 outputs, and the data has 6 classes" in refused(*TASK, *model, "+model.width=5")
    assert "2 outputs, and the target has 1" in refused("data=regression", *model, "+model.width=2")
    cli(*TASK, *model, "+model.width=7")


def test_weights_that_cannot_be_trained_are_named(cli, refused):
    assert "weight is complex" in refused(*TASK, "model=my_modules.complex_valued")
    assert "no parameters to train" in refused(*TASK, "model=my_modules.frozen")
    assert "bias has a gradient, and it was frozen" in cli(*TASK, "model=my_modules.Thawing", status=1).err


def test_a_counter_outside_the_instance_is_refused_if_it_changes_the_scores(refused):
    task = (*TASK, "model=my_modules.CountingOutside")
    assert "it changes my_modules.STEP" in refused(*task, "+model.uses=STEP")
    assert "it changes CountingOutside.calls" in refused(*task, "+model.uses=calls")
    assert specs_for(*task)


@pytest.mark.slow
def test_a_module_that_mixes_examples_scores_the_same_in_any_stack(cli, monkeypatch):
    monkeypatch.setattr(minibatches, "_CHUNK_ACTIVATIONS", 3000)
    cli(*TASK, "model=my_modules.Centring", "out=alone")
    cli("-m", *TASK, "model=my_modules.Centring", "seed=range(8)", "out=sweep")
    assert summary("sweep/0")["test_loss"] == pytest.approx(summary("alone")["test_loss"], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "averaging",
    [
        ["optimizer.average=ema"],
        ["optimizer=schedule_free"],
        ["optimizer=pytorch_optimizer.ScheduleFreeAdamW"],
        ["optimizer=optrun.optim.Adam", "+optimizer.average=window"],
    ],
)
def test_averaged_weights_get_batch_statistics_of_their_own(cli, averaging):
    task = (*TASK, "model=my_modules.sized", "train.batch_size=100", "optimizer.lr=0.1")
    cli("-m", *task, *averaging, "seed=0,1", "out=run")
    saved, data = weights("run/1"), data_of(first_spec_in("run"))
    inputs = torch.from_numpy(data.train.x) @ saved["0.weight"].T + saved["0.bias"]
    torch.testing.assert_close(saved["1.running_mean"], inputs.mean(0), rtol=0, atol=1e-4)
    torch.testing.assert_close(saved["1.running_var"], inputs.var(0), rtol=0.02, atol=0)
    assert saved["1.num_batches_tracked"] == 20
    from my_modules import sized

    (net := sized(6, 6).eval()).load_state_dict(saved)
    x, y = map(torch.from_numpy, data.test)
    assert summary("run/1")["test_loss"] == pytest.approx(torch.nn.functional.cross_entropy(net(x), y).item())


def test_measuring_statistics_afresh_does_not_change_training(cli):
    for name, average in (("plain", "null"), ("averaged", "ema")):
        cli(*TASK, "model=my_modules.sized", f"optimizer.average={average}", f"out={name}")
    assert column("averaged/metrics.csv", "train_loss") == column("plain/metrics.csv", "train_loss")


UNUSUAL = """
import torch
from torch import nn


class Spare(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.head, self.stem = nn.Linear(5, out_features), nn.Linear(in_features, 5)
        self.spare = nn.Linear(5, 2)

    def forward(self, x):
        return self.head(self.stem(x).relu())


class Counting(nn.Linear):
    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features)
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x):
        if self.training:
            self.count = self.count + 1
        return super().forward(x)
"""


def test_a_layer_that_is_never_called_takes_no_others_role():
    Path("my_unusual.py").write_text(UNUSUAL)
    roles = specs_for(*TASK, "model=my_unusual.Spare")[0].problem.size.roles
    assert [roles[f"{name}.weight"] for name in ("stem", "head", "spare")] == ["input", "output", "hidden"]


def test_a_buffer_that_is_assigned_anew_is_carried_on(cli, no_figures):
    Path("my_unusual.py").write_text(UNUSUAL)
    assert "Update that in place" in cli("-m", *TASK, "model=my_unusual.Counting", "seed=0,1", "out=run").out
    assert weights("run/1")["count"] == 20
