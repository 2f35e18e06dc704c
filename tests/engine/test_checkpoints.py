"""A checkpoint holds tensors by name, so that any runner goes on from any other's."""

import io
from itertools import product
from pathlib import Path

import pytest
import torch

from optrun._engine.protocol import Job
from optrun._engine.snapshot import to_bytes
from optrun._engine.trainer import Trainer
from optrun._launch.runner_choice import suits_flat
from optrun._store.plan import StackPlan
from tests.support.configs import specs_for
from tests.support.datasets import data_of
from tests.support.plans import stacks_in
from tests.support.tasks import OPTIMIZERS, TINY
from tests.support.trainers import capture_by_tracing, finish

RUNNERS = ("eager", "flat", "graphed")
TASK = (*TINY, "train.precision=float64", "train.eval_every=5")
WITH_HISTORY = """
import optrun


@optrun.rule(elementwise=True)
def two_back(p):
    history = p.state("history", shape=(2, *p.shape))
    history[:, 1] = history[:, 0]
    history[:, 0] = p.grad
    return history.mean(1)
"""


@pytest.fixture(autouse=True)
def graphs_without_a_gpu(monkeypatch):
    capture_by_tracing(monkeypatch)


def trained(runner, specs, until, checkpoint=None):
    plan = StackPlan(list(range(len(specs))), 1, False, 0, runner, runner)
    trainer = Trainer(Job(plan, specs, checkpoint, 1), data_of(specs[0]))
    while trainer.step < until:
        trainer.runner.prepare(trainer.step)
        trainer.run_segment()
    return trainer


def stored(trainer):
    return torch.load(io.BytesIO(trainer.snapshot().save()), weights_only=True)


def in_format_1(trainer, state):
    fields = {"live": trainer.live, "step": trainer.step, "compile": "no", "seconds": {}, "plateaus": {}}
    return to_bytes(fields | {"stack": state})


@pytest.mark.slow
@pytest.mark.parametrize("seeds", ["0", "0,1"])
@pytest.mark.parametrize(("writer", "reader"), list(product(RUNNERS, RUNNERS)))
def test_any_runner_goes_on_from_any_other(writer, reader, seeds):
    # NAdam keeps a scalar beside its moments.
    specs = specs_for(*TASK, "optimizer=nadam", "optimizer.average=ema", f"seed={seeds}")
    resumed = trained(reader, specs, 20, trained(writer, specs, 10).snapshot().save())
    assert type(resumed.runner).__name__.lower() == reader
    tolerance = 0 if reader == writer else 1e-10
    torch.testing.assert_close(finish(resumed), finish(trained(reader, specs, 20)), rtol=0, atol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_flat_stack_stores_what_an_eager_one_does_and_goes_on_exactly(name):
    specs = specs_for(*TASK, f"optimizer={name}", "optimizer.lookahead_steps=3", "seed=0,1")
    if not suits_flat(specs[0], trials=2):
        pytest.skip("it never runs flat")
    flat, eager = trained("flat", specs, 5), trained("eager", specs, 5)
    assert stored(flat)["format"] == 2
    for part in ("weights", "buffers"):
        torch.testing.assert_close(stored(flat)["state"][part], stored(eager)["state"][part])
    resumed = trained("flat", specs, 20, flat.snapshot().save())
    torch.testing.assert_close(finish(resumed), finish(flat), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["adamw", "lamb"])
@pytest.mark.parametrize(
    "option",
    [
        "clip_norm_type=inf",
        "exclude_from_weight_decay=['role:bias']",
        "lr_multipliers=[['^2',0.3],[bias,2]]",
        "weight_decay_multipliers=[['0.weight',5]]",
    ],
)
def test_a_flat_stack_clips_and_follows_patterns_as_an_eager_one_does(name, option):
    task = (*TASK, f"optimizer={name}", "optimizer.clip_norm=0.1", "train.precision=float64", "seed=0,1")
    specs = specs_for(*task, f"optimizer.{option}")
    assert suits_flat(specs[0], trials=2)
    flat = trained("flat", specs, 20, trained("flat", specs, 5).snapshot().save())
    torch.testing.assert_close(finish(flat), finish(trained("eager", specs, 20)), rtol=0, atol=1e-10)


def test_a_flat_stack_hands_over_views_of_its_vectors():
    runner = trained("flat", specs_for(*TASK, "optimizer=adam", "seed=0,1"), 1).runner
    state = runner.state()
    tensors = [*state.weights.values(), *(x for kept in state.buffers.values() for x in kept.values())]
    assert len(tensors) == 12 and len({x.untyped_storage().data_ptr() for x in tensors}) == 3


def test_a_rule_whose_state_cannot_be_split_keeps_its_tensors_apart(cli, no_figures):
    Path("my_rule.py").write_text(WITH_HISTORY)
    cli("-m", *TASK, "optimizer=my_rule.two_back", "seed=0,1", "out=run")
    assert [(stack.runner, len(stack.trials)) for stack in stacks_in("run")] == [("eager", 2)]


def test_such_a_rule_goes_on_from_a_flat_checkpoint_of_format_1():
    Path("my_rule.py").write_text(WITH_HISTORY)
    specs = specs_for(*TASK, "optimizer=my_rule.two_back", "seed=0,1")
    flat = trained("flat", specs, 5)
    [vector], [buffers] = flat.runner.stack.weights.values(), flat.runner.stack.buffers.values()
    old = in_format_1(flat, {"weights": {"all": vector}, "buffers": {"all": buffers}})
    torch.testing.assert_close(finish(trained("flat", specs, 20, old)), finish(flat), rtol=0, atol=0)


def test_in_format_1_a_tensor_with_only_muons_moment_stays_with_muon():
    task = (*TASK, "optimizer=muon")
    straight = trained("eager", specs_for(*task, "optimizer.adamw_for=['role:bias']"), 5)
    state = straight.runner.state()
    old = in_format_1(straight, {"weights": state.weights, "buffers": state.buffers})
    specs = specs_for(*task, "optimizer.adamw_for=['role:bias','role:output']")
    resumed = trained("eager", specs, 20, trained("eager", specs, 10, old).snapshot().save())
    torch.testing.assert_close(finish(resumed), finish(straight), rtol=0, atol=0)
