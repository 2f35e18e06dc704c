"""probes.csv: when it is written, and that writing it changes nothing else."""

from pathlib import Path

import pytest
import torch

from optrun._engine import probes
from optrun._schema.metrics import PROBES
from tests.support.configs import specs_for
from tests.support.folders import assert_same_results, probed, rows, summary, weights
from tests.support.plans import stacks_in
from tests.support.tasks import TINY, TINY_GPT
from tests.support.trainers import plan_as_for_a_gpu

pytestmark = pytest.mark.usefixtures("no_figures")
EVERY_PROBE = (f"train.probes=[{','.join(PROBES)}]", "train.probe_every=7", "train.probe_examples=32")
MY_CODE = """
import torch
from torch import nn

def restless(in_features, out_features):
    layers = nn.Linear(in_features, 5), nn.BatchNorm1d(5), Shaken(), nn.Dropout(), nn.Linear(5, out_features)
    return nn.Sequential(*layers)

class Shaken(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x + torch.randn_like(x) / self.calls
"""
WAYS = {
    "flat": (*TINY, "optimizer.lr=0.01,1e30,0.03"),
    "eager": (*TINY, "optimizer=soap", "seed=0,1", "optimizer.average=ema", "train.log_norms=true"),
    "graphed": (*TINY, "optimizer=sgld", "seed=0,1"),
    "graphed with a period": (*TINY, "optimizer=shampoo", "optimizer.vary.beta1=0.5"),
    "foreign": (*TINY, "optimizer=torch.optim.LBFGS", "+optimizer.max_iter=2"),
    "gpt": (*TINY_GPT, "optimizer=muon", "train.recompute=true", "seed=0,1"),
    "bfloat16": (*TINY, "train.precision=bfloat16", "train.accumulate=2"),
    "surface": ("workload=rosenbrock", "train.steps=20", "model.noise=0.1", "seed=0,1"),
    "random module": (*(word for word in TINY if "hidden" not in word), "model=my_code.restless"),
}


@pytest.fixture(autouse=True)
def in_this_process(empty_folder, in_process):
    Path("my_code.py").write_text(MY_CODE)


@pytest.fixture
def way(request, monkeypatch):
    if request.param.startswith("graphed"):
        plan_as_for_a_gpu(monkeypatch)
    return request.param


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS, indirect=True)
def test_probing_changes_no_byte_of_training(cli, way):
    task = ("-m", *WAYS[way], "train.eval_every=10")
    cli(*task, "out=plain")
    assert "fails" not in cli(*task, *EVERY_PROBE, "out=probed").out
    if (runner := way.split()[0]) in ("flat", "eager", "graphed", "foreign"):
        assert [stack.runner for stack in stacks_in("probed")] == [runner]
    for log in Path("plain").glob("*/metrics.csv"):
        plain, other = log.parent, Path("probed", log.parent.name)
        assert log.read_bytes() == (other / "metrics.csv").read_bytes()
        assert not (plain / "probes.csv").exists()
        if summary(plain)["status"] == "completed":
            assert (plain / "model.pt").read_bytes() == (other / "model.pt").read_bytes()
            names = {name for written in PROBES.values() for name in written}
            if way == "surface":  # it has no layers
                names.remove("activation_rms")
            assert {key[:2] for key in probed(other)} == {(step, x) for step in (6, 13, 19) for x in names}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "optimizer"),
    [("flat", "sgd"), ("graphed", "sgd"), ("foreign", "torch.optim.SGD")],
    indirect=["way"],
)
def test_norms_are_those_of_each_tensor(cli, way, optimizer):
    task = (*TINY, f"optimizer={optimizer}", "optimizer.lr=0.25", "train.precision=float64")
    cli(*task, "train.steps=4", "out=before")
    cli(*task, "train.steps=5", "train.probes=norms", "out=after")
    found, before = probed("after"), weights("before")
    for name, weight in weights("after").items():
        moved = (weight - before[name]).norm().item()
        assert found[4, "weight_norm", name] == pytest.approx(weight.norm().item())
        assert found[4, "update_norm", name] == pytest.approx(moved)
        assert found[4, "grad_norm", name] == pytest.approx(moved / 0.25)


def test_the_gradient_is_measured_before_clipping_as_the_log_does(cli):
    cli(*TINY, "optimizer.clip_norm=0.001", "train.log_norms=true", "train.probes=norms", "out=run")
    for name in PROBES["norms"]:
        parts = [value for key, value in probed("run").items() if key[:2] == (19, name)]
        assert torch.tensor(parts).norm().item() == pytest.approx(float(rows("run/metrics.csv")[-1][name]))


def test_by_default_the_evaluated_steps_are_probed(cli):
    cli(*TINY, "train.eval_every=8", "train.probes=[norms]", "out=run")
    assert list(rows("run/probes.csv")[0]) == ["step", "name", "tensor", "value"]
    assert sorted({step for step, _, _ in probed("run")}) == [7, 15, 19]


def test_a_trial_has_no_rows_after_it_diverged(cli):
    task = (*TINY, "optimizer=sgd", "train.eval_every=20", "train.probes=norms", "train.probe_every=1")
    cli("-m", *task, "optimizer.lr=0.1,1e30", "out=sweep")
    cli(*task, "optimizer.lr=1e30", "out=alone", status=1)
    for folder in ("sweep/1", "alone"):
        assert max(probed(folder))[0] == summary(folder)["steps"] - 1 < 5
    assert max(probed("sweep/0"))[0] == 19


def test_a_probe_that_fails_leaves_training_alone(cli, monkeypatch):
    monkeypatch.setattr(probes, "measure_norms", lambda moment: 1 / 0)
    assert cli(*TINY, "train.probes=norms", "out=run").out.count("The probe norms fails") == 1
    assert summary("run")["status"] == "completed"


@pytest.mark.slow
@pytest.mark.parametrize("way", ["flat", "graphed", "foreign", "random module"], indirect=True)
def test_probes_resume(cli, interrupted, way):
    task = ("-m", *WAYS[way], *EVERY_PROBE, "train.checkpoint_every=4")
    cli(*task, "out=straight")
    interrupted(*task, "out=resumed", jobs=4)
    with Path("resumed/0/probes.csv").open("a") as file:
        file.write("13,weight_norm,0.bias,1\n13,wei")  # written after the checkpoint
    assert "again" not in cli("resume", "resumed").out
    assert_same_results("straight", "resumed")


@pytest.mark.slow
@pytest.mark.parametrize("is_finished", [True, False])
def test_a_log_of_probes_that_was_cut_is_made_again(cli, interrupted, is_finished):
    task = (*TINY, *EVERY_PROBE, "train.checkpoint_every=4")
    cli(*task, "out=straight")
    (cli if is_finished else interrupted)(*task, "out=cut")
    log = Path("cut/probes.csv")
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    assert "probes.csv" in cli("resume", "cut").out
    assert_same_results("straight", "cut")


def test_a_reused_trial_brings_its_probes(cli):
    cli(*TINY, *EVERY_PROBE, "out=first")
    assert "1 of 1 trials" in cli(*TINY, *EVERY_PROBE, "reuse=first", "out=second").out
    assert probed("second") == probed("first") != {}


def test_an_unknown_probe_is_refused(refused):
    assert "Did you mean norms?" in refused("train.probes=[norm]")


def test_sharpness_that_dwarfs_training_is_pointed_out():
    slow, quick = specs_for("workload=language", "train.probes=sharpness", "train.probe_examples=1024,64")
    assert "Sharpness takes roughly 20 times" in slow.notes[0] and not quick.notes
