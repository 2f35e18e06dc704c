"""The compiled step and the fused kernels. Every rule is traced, and a few are built."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from optrun._base.files import cache_folder
from optrun._data import Datasets
from optrun._launch.planning import plan_stacks
from optrun._updates import kernels, pieces
from tests.support.agreement import assert_trace_equals_eager
from tests.support.configs import specs_for
from tests.support.folders import assert_same_results, column, probed, summary, weights
from tests.support.optimizers import WRAPPED, create, make_params, rule_of, take_steps
from tests.support.paths import ROOT
from tests.support.processes import launch
from tests.support.tasks import CORE, OPTIMIZERS, TASK, TINY, as_overrides
from tests.support.trainers import run_trace, trainer_for


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_traced_step_equals_eager(monkeypatch, name):
    options = (
        {"min_size": 8, "sparsity": [0.5, 0.8], "rampup_step": 8, "rampup_begin_step": 3}
        if "dgc" in name
        else {}
    )
    options |= {"ramp_steps": 9} if name == "ademamix" else {"max_dimension": 6} if name == "soap" else {}
    task = (f"optimizer={name}", "optimizer.lr=0.01", "model.activation=tanh", "data.classes=7")
    assert_trace_equals_eager(monkeypatch, *task, *as_overrides(options))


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
    ],
)
def test_traced_stack_of_any_width_equals_eager(monkeypatch, overrides):
    assert_trace_equals_eager(monkeypatch, *overrides)


@pytest.mark.slow
def test_traced_cnn_equals_eager(monkeypatch):
    assert_trace_equals_eager(
        monkeypatch, "model=cnn", "model.channels=[3,4]", "optimizer.lr=0.01,0.02", task=TASK
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CORE if not rule_of(name).sums_over_tensors])
def test_traced_fused_kernel_equals_eager(monkeypatch, name):
    monkeypatch.setattr(kernels, "load", run_trace)
    monkeypatch.setattr(pieces, "_built", {})
    monkeypatch.setattr(pieces, "_TRACED_LENGTH", 13)
    monkeypatch.setattr(pieces, "SMALL", 0)
    shapes = {"fc.weight": (5, 5), "second.weight": (5, 5)}
    options = WRAPPED | {"lr_multipliers": [["second", 0.5]]}
    results = [
        take_steps(create(name, make_params(shapes=shapes), fused=is_fused, **options), range(6))
        for is_fused in (True, False)
    ]
    torch.testing.assert_close(*results)
    assert pieces._built


@pytest.mark.slow
def test_fused_lamb_equals_eager_and_continues_exactly():
    shapes = {"large": (700, 500), "medium": (101, 99), "bias": (7,)}

    def make(is_fused):
        params = make_params(torch.float32, shapes)
        params["medium"] = params["medium"].T
        return create("lamb", params, fused=is_fused, exclude_from_weight_decay=["bias"])

    expected = take_steps(make(True), range(6))
    torch.testing.assert_close(expected, take_steps(make(False), range(6)))
    take_steps(paused := make(True), range(3))
    resumed = create("lamb", dict(zip(shapes, paused.param_groups[0]["params"], strict=True)), fused=True)
    resumed.load_state_dict(paused.state_dict())
    torch.testing.assert_close(take_steps(resumed, range(3, 6)), expected, rtol=0, atol=0)


@pytest.mark.slow
def test_compiled_sweep_and_its_cache(cli, no_figures, in_process, tmp_path, monkeypatch):
    monkeypatch.setenv("OPTRUN_CACHE", str(tmp_path / "cache"))
    task = ("-m", *TINY, "optimizer=lamb", "scheduler=plateau", "optimizer.lr=0.01,1e30,0.03")
    racing = [launch(*task, "train.compile=true", f"out=race{index}") for index in range(2)]
    outputs = [process.communicate()[0] for process in racing]
    assert all("Compiling" in output for output in outputs), outputs
    assert_same_results("race0", "race1")
    cli(*task, "train.compile=false", "out=eager")
    for trial in (0, 2):
        assert column(f"race0/{trial}/metrics.csv", "train_loss") == pytest.approx(
            column(f"eager/{trial}/metrics.csv", "train_loss"), abs=1e-4
        )
    assert summary("race0/0")["compiled"] and not summary("eager/0")["compiled"]
    assert summary("race0/1")["status"] == "diverged"

    # Other rates, numbers, steps and widths use the same entry, and load it without dynamo.
    program = f"""
import sys; sys.path.insert(0, {str(ROOT)!r})
import torch; torch.set_num_threads(1)
from tests.support.tasks import TINY
from tests.support.trainers import trainer_for
trainer = trainer_for(*TINY, "optimizer=lamb", "optimizer.beta1=0.5,0.6", "train.steps=77", compiled=True)
trainer.run_segment()
assert trainer.runner.prepare(1, may_build=False) and trainer.runner.call
trainer.run_segment()
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    [entry] = cache_folder("kernels").glob("*.pt2")
    entry.write_bytes(entry.read_bytes()[:-9] + b"123456789")
    assert "Compiling" in cli(*task, "train.compile=true", "out=rebuilt").out
    assert_same_results("race0", "rebuilt")


@pytest.mark.slow
def test_compiled_single_run_equals_eager(cli, no_figures, in_process):
    for mode in ("true", "false"):
        cli(*TINY, "model.hidden=[8]", "train.steps=50", f"train.compile={mode}", f"out={mode}")
    assert column("true/metrics.csv", "train_loss") == pytest.approx(
        column("false/metrics.csv", "train_loss"), abs=1e-4
    )
    assert summary("true")["compiled"]
    cli(*TINY, "model.hidden=[8]", "train.steps=50", "train.compile=true", "train.probes=norms", "out=probed")
    assert (
        probed("probed") and Path("probed/metrics.csv").read_bytes() == Path("true/metrics.csv").read_bytes()
    )


@pytest.mark.slow
def test_a_step_that_inductors_loop_fusion_fails_on_still_builds(cli, no_figures, in_process):
    task = (
        "-m",
        "optimizer=normuon",
        "optimizer.cautious=true",
        "model.hidden=[16]",
        "model.activation=tanh",
    )
    for mode in ("true", "false"):
        cli(
            *task,
            "train.precision=float64",
            "train.steps=10",
            "seed=0,1,2",
            f"train.compile={mode}",
            f"out={mode}",
        )
    assert summary("true/2")["compiled"]
    torch.testing.assert_close(weights("true/2"), weights("false/2"))


def planned(*overrides):
    specs = specs_for(*overrides)
    return plan_stacks(specs, range(len(specs)), Datasets(), is_local=True)


def test_auto_compiles_only_long_work_and_needs_a_compiler(monkeypatch, refused):
    assert planned()[0][0].runner == "flat"
    assert planned("train.steps=1e6")[0][0].runner == "compiled"
    assert planned("seed=range(64)", "train.steps=1e5")[0][0].runner == "compiled"
    monkeypatch.setattr(shutil, "which", lambda name: None)
    stacks, notes = planned("train.steps=1e6", "optimizer=adam,sgd")
    assert (
        [stack.runner for stack in stacks] == ["flat", "flat"] and len(notes) == 1 and "compiler" in notes[0]
    )
    assert "C++ compiler" in refused("train.compile=true")


def test_stacks_are_sized_by_bytes():
    small, large = (planned("seed=range(64)", f"model.hidden=[{width}]")[0] for width in (4, 2000))
    assert len(small) < len(large)
    assert sorted(trial for stack in large for trial in stack.trials) == list(range(64))


def test_a_diverged_trial_leaves_its_stack():
    trainer = trainer_for(*TINY, "optimizer=sgd", "optimizer.lr=0.1,1e30,0.2")
    while trainer.step < 10:
        trainer.run_segment()
    assert trainer.live == [0, 2] and all(len(w) == 2 for w in trainer.runner.stack.weights.values())


def test_whatever_shapes_a_step_changes_its_cache_key():
    x, y = np.random.default_rng(0).normal(size=(100, 54)), np.arange(100) % 2
    for rows in (9, 6):
        np.savez(f"{rows}.npz", x=x.reshape(100, rows, -1), y=y)

    def key(*changes):
        task = ("data=npz", "data.path=9.npz", "model=cnn", "model.stride=1", "train.batch_size=8")
        trainer = trainer_for(*task, *changes, compiled=True)
        trainer.run_segment()
        return trainer.runner.program().name(torch.device("cpu"))

    shaping = (
        *("data.path=6.npz", "model.activation=tanh", "train.log_norms=true", "train.precision=float64"),
        *("optimizer.amsgrad=true", "optimizer.exclude_from_weight_decay=[bias]", "optimizer.clip_norm=1"),
    )
    assert len({key(), *map(key, shaping)}) == 1 + len(shaping)
    assert key("data.seed=1", "seed=1", "optimizer.beta1=0.5", "scheduler=cosine", "train.steps=9") == key()
