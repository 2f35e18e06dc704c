"""Placement without a GPU, and the real thing with one."""

from pathlib import Path

import pytest
import torch

from optrun._engine import devices
from optrun._models import size
from tests.support.folders import assert_same_results, column, probed, summary
from tests.support.optimizers import WRAPPED, create, make_params, take_steps
from tests.support.tasks import CORE, TINY, TINY_GPT, as_overrides
from tests.support.trainers import trainer_for


def tensors_of(runner):
    stack = runner.stack
    state = [tensor for buffers in stack.buffers.values() for tensor in buffers.values()]
    return [*runner.tables, *stack.objective.constants, *stack.weights.values(), *state, *runner.noise]


@pytest.mark.slow
@pytest.mark.parametrize("name", CORE)
def test_step_stays_on_its_device_and_reads_nothing_back(monkeypatch, name):
    # A meta tensor has no values, so reading one raises, as does mixing it with a CPU tensor.
    monkeypatch.setattr(devices, "resolve", lambda name: torch.device("meta"))
    trainer = trainer_for(
        *TINY, f"optimizer={name}", *as_overrides(WRAPPED), "seed=0,1", "train.log_norms=true", graphed=True
    )
    runner, stack = trainer.runner, trainer.runner.stack
    stack.step(stack.operands(1), runner.tables.drawn[0], runner.options, runner.tables.rates[0], 1)
    runner.step(runner.tables, stack.operands(2))
    assert all(tensor.is_meta for tensor in tensors_of(runner))


@pytest.mark.cuda
@pytest.mark.parametrize("name", CORE)
def test_cuda_graph_equals_cpu(cli, no_figures, name):
    task = ("-m", *TINY, f"optimizer={name}", "train.precision=float64", "model.activation=tanh", "seed=0,1")
    task += ("optimizer.max_dimension=6", "data.classes=7") * (name == "soap")
    for device in ("cuda", "cpu"):
        cli(*task, f"device={device}", f"out={device}")
    assert summary("cuda/0")["device"].startswith("cuda")
    assert column("cuda/1/metrics.csv", "train_loss") == pytest.approx(
        column("cpu/1/metrics.csv", "train_loss"), abs=1e-6
    )


@pytest.mark.cuda
def test_probes_on_cuda_equal_cpu(cli, no_figures):
    task = ("-m", *TINY, "train.precision=float64", "seed=0,1", "train.probes=[norms,sharpness,noise]")
    for device in ("cuda", "cpu"):
        cli(*task, "train.probe_every=10", f"device={device}", f"out={device}")
    assert probed("cpu/1") and probed("cuda/1") == pytest.approx(probed("cpu/1"), rel=0.01)


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_second_gpu_equals_the_first(cli, no_figures):
    result = cli("-m", *TINY, "device=cuda:0,cuda:1", "out=run")
    assert "eagerly" not in result.out
    assert column("run/1/metrics.csv", "train_loss") == pytest.approx(
        column("run/0/metrics.csv", "train_loss")
    )


GPT_STEPS = [(), ("model.qk_norm=true", "train.recompute=true", "train.accumulate=2", "optimizer=muon")]


@pytest.mark.slow
@pytest.mark.parametrize("overrides", GPT_STEPS)
def test_the_transformer_stays_on_its_device(monkeypatch, overrides):
    monkeypatch.setattr(devices, "resolve", lambda name: torch.device("meta"))
    monkeypatch.setattr(size, "_PASS_ACTIVATIONS", 1)
    runner = trainer_for(*TINY_GPT, *overrides, "seed=0,1", graphed=True).runner
    stack = runner.stack
    stack.step(stack.operands(1), runner.tables.drawn[0], runner.options, runner.tables.rates[0], 1)
    runner.step(runner.tables, stack.operands(2))
    feed = stack.objective.feed
    [batch] = feed.evaluation_batches("val", feed.evaluated("val"), 100)
    assert all(tensor.is_meta for tensor in (*tensors_of(runner), *batch))


@pytest.mark.cuda
@pytest.mark.parametrize("overrides", GPT_STEPS)
def test_the_transformer_on_cuda_equals_cpu_and_repeats(cli, no_figures, overrides):
    task = ("-m", *TINY_GPT, *overrides, "seed=0,1")
    for device in ("cuda", "cpu"):
        cli(*task, "train.precision=float64", f"device={device}", f"out={device}")
    assert column("cuda/1/metrics.csv", "train_loss") == pytest.approx(
        column("cpu/1/metrics.csv", "train_loss"), abs=1e-6
    )
    for out in ("first", "second"):
        cli(*task, "device=cuda", f"out={out}")
    assert_same_results("first", "second")


@pytest.mark.cuda
@pytest.mark.parametrize("fused", [False, True])
def test_library_on_cuda_equals_cpu(fused):
    results = []
    for device in ("cuda", "cpu"):
        params = {
            name: tensor.to(device)
            for name, tensor in make_params(torch.float32, {"w": (700, 500), "b": (7,)}).items()
        }
        results.append(
            [
                tensor.cpu()
                for tensor in take_steps(create("lamb", params, fused=fused and device == "cuda"), range(4))
            ]
        )
    torch.testing.assert_close(*results)


@pytest.mark.cuda
def test_a_fused_step_on_cuda_reaches_a_weight_that_is_not_aligned():
    results = [
        take_steps(create("adam", {"w": torch.ones(10_000, device="cuda")[1:]}, fused=is_fused), range(4))
        for is_fused in (True, False)
    ]
    torch.testing.assert_close(*results)


@pytest.mark.cuda
def test_auto_takes_a_gpu(cli, no_figures):
    cli(*TINY, "out=run")
    assert summary("run")["device"].startswith("cuda")


@pytest.mark.cuda
def test_a_transformer_with_a_large_batch_repeats_as_a_graph(cli, no_figures):
    # An embedding's backward pass turns to atomics when a batch has thousands of tokens, but few kinds.
    for out in ("first", "second"):
        result = cli("-m", *TINY_GPT, "train.batch_size=2048", "seed=0,1", "device=cuda", f"out={out}")
        assert "eagerly" not in result.out
    assert_same_results("first", "second")


ASSERTING_MODULE = """
import torch

class Net(torch.nn.Linear):
    def __init__(self, index=0):
        super().__init__(6, 6)
        self.index = index

    def forward(self, x):
        index = torch.tensor([self.index if x.is_cuda else 0], device=x.device)
        return super().forward(x) + x.index_select(1, index)
"""


@pytest.mark.cuda
@pytest.mark.parametrize("cluster", ["local", "dask"])
def test_a_device_side_assert_spares_the_other_trials(cli, no_figures, cluster):
    Path("my_net.py").write_text(ASSERTING_MODULE)
    task = ("data=blobs", "data.features=6", "data.classes=6", "train.steps=5", "model=my_net.Net")
    cli("-m", *task, "+model.index=99,0", f"cluster={cluster}", "out=run", status=None)
    assert [summary(f"run/{trial}")["status"] for trial in (0, 1)] == ["failed", "completed"]
