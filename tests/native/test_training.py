"""The kernels within a run: when they are chosen, and that they change nothing but rounding."""

import json
from pathlib import Path

import pytest
import torch

from optrun import _data
from optrun._base import limits
from optrun._engine.protocol import Job
from optrun._engine.trainer import Trainer
from optrun._launch import machine, planning
from optrun._store.plan import StackPlan
from tests.support.configs import specs_for
from tests.support.datasets import data_of
from tests.support.folders import assert_same_results, column, summary
from tests.support.tasks import TASK, TINY, TINY_GPT
from tests.support.trainers import finish, trainer_for

pytestmark = pytest.mark.usefixtures("no_figures")
CLASSES = (*TASK, "model.hidden=[9,17]", "model.activation=tanh")
TASKS = {
    "mlp": CLASSES,
    "accumulated": (*CLASSES, "train.batch_size=13", "train.accumulate=3", "train.eval_examples=37"),
    "one-hot": (*TASK, "model=linear", "train.loss=mse"),
    "regression": ("workload=teacher", "train.steps=20", "model.activation=silu"),
    "gpt": (*TINY_GPT, "train.accumulate=2", "train.recompute=true"),
    "untied gpt": (*TINY_GPT, "model.tie_embeddings=false", "model.qk_norm=true", "train.eval_examples=7"),
}
SGD = ("optimizer=momentum", "optimizer.lr=0.02")  # Adam would amplify rounding where a gradient is 0


def without_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")


def assert_same_training(first, second):
    torch.testing.assert_close(finish(first), finish(second), rtol=1e-4, atol=1e-5)
    for trial, outcome in first.progress.outcomes.items():
        other = second.progress.outcomes[trial].summary
        assert outcome.summary.metrics == pytest.approx(other.metrics, rel=1e-5)


@pytest.mark.parametrize("sweep", ["seed=0", "seed=0,1", "optimizer.momentum=0.5,0.9"])
@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_they_train_and_score_as_torch_does(task, sweep):
    native, plain = (trainer_for(*task, *SGD, sweep, f"train.compile={asked}") for asked in ("auto", "false"))
    assert native.objective.is_native and not plain.objective.is_native
    assert_same_training(native, plain)


@pytest.mark.parametrize("optimizer", ["optimizer=lars", "optimizer=torch.optim.SGD"])
def test_they_serve_separate_tensors_and_torch_optimizers(optimizer):
    task = (*CLASSES, optimizer, "optimizer.lr=0.05")
    native, plain = trainer_for(*task), trainer_for(*task, "train.compile=false")
    assert native.objective.is_native
    assert_same_training(native, plain)


@pytest.mark.parametrize("threads", [2, 3, 7])
@pytest.mark.parametrize("task", [(*CLASSES, "train.batch_size=75"), TINY_GPT], ids=["mlp", "gpt"])
def test_threads_share_a_batch_and_repeat_exactly(monkeypatch, task, threads):
    specs = specs_for(*task, *SGD, "train.eval_examples=3")

    def trainer(count):
        monkeypatch.setattr(torch, "get_num_threads", lambda: count)
        plan = StackPlan([0], count, True, 0, "flat", "eager", native=True)
        return Trainer(Job(plan, specs, None, 1), data_of(specs[0]))

    threaded = trainer(threads)
    assert len(threaded.objective.kernels) == min(threads, 4)
    assert_same_training(threaded, trainer(1))
    torch.testing.assert_close(finish(trainer(threads)), finish(threaded), rtol=0, atol=0)


def planned(*overrides):
    specs = specs_for(*overrides)
    return planning.plan_stacks(specs, range(len(specs)), _data.Datasets(), is_local=True)


@pytest.mark.parametrize(
    "overrides",
    [
        (*TASK, "model.hidden=[1024,1024]"),
        (*TASK, "model=linear", "data.features=500"),
        (*TINY_GPT, "data.context=2"),
        # Their scratch would outweigh the batch's activations.
        (*TASK, f"model.hidden={[256] * 200}".replace(" ", "")),
        (*TASK, "model.hidden=[100000]"),
    ],
    ids=["wide", "few outputs", "short context", "deep", "thin"],
)
def test_auto_leaves_them_out_where_they_gain_nothing(overrides):
    assert [planned(*overrides, f"train.compile={asked}")[0][0].native for asked in ("auto", "true")] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (("model=cnn",), "linear, mlp, gpt and llama"),
        (("train.loss=torch.nn.functional.cross_entropy",), "a built-in loss"),
        (("train.precision=float64",), "float32"),
        (("optimizer=torch.optim.SGD", "train.create_graph=true"), "second derivatives"),
    ],
)
def test_true_says_why_there_is_no_kernel(overrides, cause):
    [stack], [note] = planned(*TASK, *overrides, "train.compile=true")
    assert not stack.native and cause in note
    assert planned(*TASK, *overrides)[1] == []


def test_true_is_refused_where_their_scratch_would_not_fit(refused, monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 2**29)
    task = (*TASK, "model.hidden=[1000000]", "train.batch_size=1")
    assert "With train.compile=true, this model needs" in refused(*task, "train.compile=true")
    assert not planned(*task)[0][0].native


def test_a_stack_stays_narrow_enough_for_torch_to_take_over():
    task = ("model=gpt", "data=language", "data.characters=3000", "data.context=128", "model.width=16")
    stacks, _ = planned(*task, "train.batch_size=128", "seed=range(8)")
    assert [(stack.native, len(stack.trials)) for stack in stacks] == [(True, 1)] * 8


def test_a_lone_large_trial_gets_every_core(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 4)
    [stack], _ = planned("workload=language", "data.characters=3000", "model.width=128")
    assert stack.native and stack.threads == 4


def test_the_plan_and_the_summary_say_which_ran(cli):
    for asked, expected in (("auto", True), ("false", False)):
        cli(*TINY, f"train.compile={asked}", f"out={asked}")
        [stack] = json.loads(Path(asked, ".optrun/plan.json").read_text())["stacks"]
        assert stack["native"] is summary(asked)["compiled"] is expected


def test_without_a_compiler_torch_runs_and_true_is_refused(cli, refused, monkeypatch):
    cli(*TINY, "train.compile=false", "out=asked")
    without_compiler(monkeypatch)
    assert "compiler" not in cli(*TINY, "out=absent").out
    assert column("absent/metrics.csv", "train_loss") == column("asked/metrics.csv", "train_loss")
    assert "needs a C compiler, and CC names no program" in refused(*TINY, "train.compile=true")
    assert "With a C compiler" in planned(*TINY, "train.steps=1000000")[1][0]


def test_a_compiler_that_fails_fails_no_trial(cli, monkeypatch):
    monkeypatch.setenv("CC", "false")
    assert "torch computes the gradients: false fails" in cli(*TINY, "train.compile=true", "out=run").out
    assert summary("run")["status"] == "completed" and summary("run")["compiled"] is False


@pytest.mark.parametrize("task", [TINY, TINY_GPT], ids=["mlp", "gpt"])
def test_a_run_resumes_to_the_same_bytes_and_also_without_a_compiler(cli, interrupted, monkeypatch, task):
    sweep = ("-m", *task, *SGD, "seed=0,1", "train.checkpoint_every=5", "train.compile=true")
    cli(*sweep, "out=straight")
    for folder in ("here", "moved"):
        interrupted(*sweep, f"out={folder}")
    cli("resume", "here")
    assert_same_results("straight", "here")
    without_compiler(monkeypatch)
    assert "torch computes the gradients" in cli("resume", "moved").out
    assert summary("here/1")["compiled"] and not summary("moved/1")["compiled"]
    expected = column("straight/1/metrics.csv", "train_loss")
    assert column("moved/1/metrics.csv", "train_loss") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("task", [(*TINY, "train.loss=mse"), TINY_GPT], ids=["mlp", "gpt"])
def test_a_trial_diverges_at_the_same_step_as_in_torch(task):
    sweep = (*task, "optimizer=sgd", "optimizer.lr=0.01,1e6,1e30")
    ends = []
    for asked in ("auto", "false"):
        finish(trainer := trainer_for(*sweep, f"train.compile={asked}"))
        outcomes = trainer.progress.outcomes
        ends.append([(outcomes[trial].summary.status, outcomes[trial].summary.steps) for trial in range(3)])
    assert ends[0] == ends[1] and [status for status, _ in ends[0]][::2] == ["completed", "diverged"]
