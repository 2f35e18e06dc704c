"""A taped step against torch's own."""

import gc
import weakref

import pytest
import torch

from optrun._engine import eager
from optrun._engine.tape import Tape
from tests.support.tasks import IN_TORCH, TASK, TINY, TINY_GPT
from tests.support.trainers import finish, trainer_for

ACTIVATIONS = ("tanh", "gelu", "silu", "sigmoid", "elu", "leaky_relu")
PROBLEMS = [
    TINY,
    *((*TINY, f"model.activation={name}") for name in ACTIVATIONS),
    (*TINY, "train.loss=mse", "optimizer=muon"),
    (*TINY, "train.precision=bfloat16", "train.accumulate=2"),
    (*TASK, "model=cnn", "model.channels=[3,3]"),
    TINY_GPT,
    (*TINY_GPT, "model.qk_norm=true", "model.tie_embeddings=false"),
    ("workload=rosenbrock", "train.steps=20", "model.noise=0.1"),
]


@pytest.mark.slow
@pytest.mark.parametrize("trials", ["seed=0", "seed=0,1", "optimizer.lr=0.01,0.02"])
@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem[-1])
def test_a_taped_step_gives_the_same_bits(monkeypatch, problem, trials):
    taped = trainer_for(*problem, trials, IN_TORCH)
    monkeypatch.setattr(eager, "_MOST_TAPED_BYTES", -1)
    plain = trainer_for(*problem, trials, IN_TORCH)
    torch.testing.assert_close(finish(taped), finish(plain), rtol=0, atol=0)
    assert taped.progress.rows == plain.progress.rows
    assert taped.runner.stack.gradients.tape and not hasattr(plain.runner.stack.gradients, "tape")


@pytest.mark.parametrize("problem", [TINY, TINY_GPT])
def test_a_job_frees_its_tape_without_the_garbage_collector(problem):
    gc.disable()
    try:
        trainer = trainer_for(*problem, IN_TORCH)
        finish(trainer)
        tape = weakref.ref(trainer.runner.stack.gradients.tape)
        del trainer
        assert tape() is None
    finally:
        gc.enable()


def read_again_as_a_transpose(x):
    y = x + 1
    return y * y.T


def fill_a_constant(x):
    return torch.zeros(3, 3).add_(x) * 2


def keep_a_view_past_its_base(x):
    row = (x * 2)[1]
    return (x + 3).exp() * (x - 1).sin() + row


def reshape_in_place(x):
    return (x + 1).t_().unsqueeze_(0).cumsum(1)


def return_a_constant(x):
    return torch.ones(3)


@pytest.mark.parametrize(
    "function",
    [
        read_again_as_a_transpose,
        fill_a_constant,
        keep_a_view_past_its_base,
        reshape_in_place,
        return_a_constant,
    ],
)
def test_sharing_memory_changes_no_result(function):
    x = torch.zeros(3, 3)
    tape = Tape(lambda: function(x))
    for seed in range(3):
        x.normal_(generator=torch.Generator().manual_seed(seed))
        assert torch.equal(tape.replay(), function(x))
        tape.result.fill_(7)  # as a rule may change its gradient


def test_a_tape_leaves_out_views_constants_and_unused_work():
    x = torch.ones(3, 3)
    assert len(Tape(lambda: (x.sum(), x.T[:2] * torch.arange(3).exp())[1]).steps) == 1
