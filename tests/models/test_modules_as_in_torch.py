"""A range of modules, each against a plain torch loop: alone, in a sweep, across jobs and after a resume."""

import copy
import shutil
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
import torch

from optrun import optim
from optrun._engine.snapshot import Snapshot
from optrun._launch.executors import InProcess
from tests.support.folders import assert_same_results
from tests.support.paths import SUPPORT
from tests.support.plain_loop import PlainLoop
from tests.support.plans import first_spec_in, stacks_in
from tests.support.tasks import SMALL_TEXT, TASK
from tests.support.trainers import trainer_for

STACKED = [
    "normed",
    "convolutional",
    "weight_normed",
    "tied",
    "with_a_forward_hook",
    "HalvesItsInput",
    "CachesAMask",
    "Biased",
    "padded",
    "scaled_by_frequency",
    "llama",
    "mixtral",
    "gemma",
]
ALONE = {
    "pruned": "hooks on its gradients",
    "hooked_after_accumulating": "hooks on its gradients",
    "with_a_backward_hook": "hooks on its gradients",
    "hooked_inside": "hooks on its gradients",
    "hooked_on_a_node": "hooks on its gradients",
    "forgetful_when_pickled": "changes a plain attribute",
    "with_a_numpy_view": "one at a time",
    "sharing_storage": "gives other",
    "weights_in_a_list": "when trained together",
    "view_of_a_weight": "when trained together",
    "counting": "changes a plain attribute",
    "counting_in_a_closure": "changes a plain attribute",
    "unpicklable": "cannot be compared",
    "adapted": "gives other",
    "assigning_data": "cannot run under",
    "clamping_data": "cannot run under",
    "growing_a_buffer": "assigns its buffer",
    "random_attribute": "gives other",
    "initialized_by_data": "gives other",
    "joining_late": "changes a plain attribute",
    "spectrally_normed": "one at a time",
    "Recurrent": "one at a time",
    "with_dropout": "draws random numbers",
    "gpt2": "draws random numbers",
}
WITHOUT_CHECKPOINTS = ("unpicklable", "with_a_numpy_view")
ON_TEXT = ("padded", "scaled_by_frequency", "llama", "gemma", "gpt2", "mixtral")
# With this eps, Adam does not blow up a gradient that is nothing but rounding.
ADAM = {"lr": 0.02, "eps": 1e-3}
JOB_EVERY_FIVE_STEPS = "train.checkpoint_every=5"


@pytest.fixture(autouse=True)
def zoo(empty_folder, no_figures):
    shutil.copy(SUPPORT / "module_zoo.py", "my_zoo.py")


def task_for(name, optimizer="adam"):
    plus = "+" if "." in optimizer else ""
    settings = (f"optimizer={optimizer}", f"optimizer.lr={ADAM['lr']}", f"{plus}optimizer.eps={ADAM['eps']}")
    return (
        *(SMALL_TEXT if name in ON_TEXT else TASK),
        f"model=my_zoo.{name}",
        *settings,
        "train.eval_every=5",
        JOB_EVERY_FIVE_STEPS,
    )


def plain_loop(name, folder, seed, **more):
    spec = replace(first_spec_in(folder), seed=seed)
    torch.manual_seed(seed)
    model = getattr(import_module("my_zoo"), name)(*([spec.problem.outputs] if name in ON_TEXT else []))
    return PlainLoop(spec, model, **more).train(torch.optim.Adam(model.parameters(), **ADAM))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*STACKED, *ALONE])
def test_each_trial_of_a_sweep_equals_a_plain_loop(cli, name):
    output = " ".join(cli("-m", *task_for(name), "seed=3,4", "out=run").out.split())
    assert len(stacks_in("run")) == (1 if name in STACKED else 2), output
    assert ALONE.get(name, "") in output and "stopped" not in output
    assert ("no checkpoints" in output) == (name in WITHOUT_CHECKPOINTS), output
    for trial, seed in enumerate((3, 4)):
        plain_loop(name, "run", seed).assert_equals(f"run/{trial}")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in (*STACKED, *ALONE) if name not in WITHOUT_CHECKPOINTS])
def test_a_torch_optimizer_equals_a_plain_loop_after_a_resume(cli, interrupted, name):
    interrupted(*task_for(name, "torch.optim.Adam"), "out=run")
    assert "start again" not in cli("resume", "run").out
    plain_loop(name, "run", seed=0).assert_equals("run")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["counting_in_a_closure", "pruned", "joining_late", "adapted", "normed"])
def test_pausing_resuming_and_probing_change_no_byte(cli, interrupted, monkeypatch, name):
    task = (*task_for(name), "optimizer.average=ema")
    probes = ("train.probes=[norms,sharpness,noise]", "train.probe_examples=64", "train.probe_every=10")
    interrupted(*task, *probes, "out=resumed")
    assert "fails" not in cli("resume", "resumed").out
    monkeypatch.setattr(InProcess, "job_seconds", 100)
    cli(*task, "train.checkpoint_every=null", *probes, "out=straight")
    assert_same_results("resumed", "straight")
    cli(*task, "train.checkpoint_every=null", "out=unprobed")
    assert Path("unprobed/metrics.csv").read_bytes() == Path("straight/metrics.csv").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adapted", "joining_late", "weights_in_a_list"])
def test_an_average_is_that_of_the_library(cli, name):
    cli(*task_for(name), "optimizer.average=ema", "optimizer.average_decay=0.8", "out=run")
    torch.manual_seed(0)
    model = getattr(import_module("my_zoo"), name)()
    optimizer = optim.Adam(model.parameters(), **ADAM, average="ema", average_decay=0.8)
    loop = PlainLoop(first_spec_in("run"), model).train(optimizer)
    optimizer.eval()
    loop.assert_equals("run")


@pytest.mark.slow
@pytest.mark.parametrize(("optimizer", "seeds"), [("muon", "0"), ("muon", "0,1"), ("optrun.optim.Muon", "0")])
def test_muon_takes_a_bank_of_experts_as_the_library_does(cli, optimizer, seeds):
    settings = (f"optimizer={optimizer}", "optimizer.lr=0.02", "train.precision=float64", f"seed={seeds}")
    cli("-m", *TASK, "model=my_zoo.with_experts", *settings, "out=run")
    torch.manual_seed(0)
    model = import_module("my_zoo").with_experts().double()
    PlainLoop(first_spec_in("run"), model).train(optim.Muon(model, lr=0.02)).assert_equals("run/0", 1e-6)


def test_a_tensor_that_muon_began_with_stays_with_it_when_its_role_is_seen_otherwise():
    task = (*TASK, "model=my_zoo.with_experts", "optimizer=muon")
    straight = trainer_for(*task, "optimizer.adamw_for=['role:bias']")
    straight.run_segment()
    resumed = trainer_for(*task, "optimizer.adamw_for=['role:bias','role:output']")
    saved = straight.snapshot().save()
    resumed._go_on_from(Snapshot.load(saved, torch.device("cpu"), is_pickle=True, upgrade=None))
    for trainer in (straight, resumed):
        trainer.run_segment()
    torch.testing.assert_close(resumed.runner.weights(), straight.runner.weights(), rtol=0, atol=0)


@pytest.mark.slow
def test_a_function_that_gives_the_same_module_again_trains_copies(cli):
    cli("-m", *task_for("made_once"), "seed=0,1", "out=stacked")
    cli("-m", *task_for("made_once", "torch.optim.Adam"), "seed=0,1", "out=alone")
    model = copy.deepcopy(import_module("my_zoo").made_once())
    loop = PlainLoop(replace(first_spec_in("alone"), seed=1), model)
    loop.train(torch.optim.Adam(model.parameters(), **ADAM))
    loop.assert_equals("stacked/1")
    loop.assert_equals("alone/1")


@pytest.mark.slow
def test_a_loss_may_reach_the_module_through_a_global(cli):
    task = (*task_for("kept_in_a_global"), "train.loss=my_zoo.with_a_penalty")
    assert "keeps a reference to the module" in " ".join(cli("-m", *task, "seed=0,1", "out=run").out.split())
    plain_loop("kept_in_a_global", "run", 1, loss=import_module("my_zoo").with_a_penalty).assert_equals(
        "run/1"
    )
