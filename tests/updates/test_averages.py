"""Averaged weights, and switching to and from them."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch

from optrun import optim
from tests.support.folders import weights
from tests.support.small_net import assert_equal, small_net, train
from tests.support.tasks import TASK

AVERAGES = [{"average": "ema", "average_decay": 0.8}, {"average": "window", "average_window": 3}]
SOMETIMES = """
import torch


class Net(torch.nn.Linear):
    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += self.training
        return super().forward(x) if 3 <= self.calls <= 5 else x @ self.weight.T
"""


def average_of(history, average, average_decay=None, average_window=None):
    if average == "ema":
        return np.average(history, 0, average_decay ** np.arange(len(history))[::-1])
    return np.mean(history[-(average_window + len(history) % average_window) :], 0)


@pytest.mark.parametrize("options", AVERAGES)
@pytest.mark.parametrize("has_gradient", ["1100000", "0000101", "0101001", "0000000"])
def test_an_average_goes_on_while_a_tensor_has_no_gradient(options, has_gradient):
    w = torch.full((1,), 5.0, dtype=torch.float64)
    optimizer, history = optim.SGD([w], lr=1, **options), []
    for flag in has_gradient:
        w.grad = torch.ones_like(w) if flag == "1" else None
        optimizer.step()
        history.append(w.item())
        with optimizer.averaged():
            assert w.item() == pytest.approx(average_of(history, **options))


@pytest.mark.slow
@pytest.mark.parametrize("options", AVERAGES)
def test_it_goes_on_in_a_run_too(cli, no_figures, options):
    Path("my_net.py").write_text(SOMETIMES)
    task = (*TASK, "model=my_net.Net", "optimizer=sgd")
    cli("-m", *task, "train.steps=range(1,8)", "out=plain")
    cli(*task, "train.steps=7", *(f"optimizer.{key}={value}" for key, value in options.items()), "out=run")
    history = [weights(f"plain/{trial}")["bias"].numpy() for trial in range(7)]
    assert weights("run")["bias"].numpy() == pytest.approx(average_of(history, **options), abs=1e-6)


AVERAGING = [("schedule_free", {}), ("adamw", AVERAGES[0]), ("lamb", AVERAGES[1])]


@pytest.mark.parametrize(("name", "options"), AVERAGING)
def test_eval_and_train_switch_weights_and_change_no_result(name, options):
    net, plain = small_net(), small_net()
    optimizer = optim.create(name, net, **options)
    optimizer.eval()
    training = train(net, optimizer, range(5))
    with optimizer.averaged():
        averaged = [param.clone() for param in net.parameters()]
    assert not torch.equal(averaged[0], training["0.weight"])
    for _ in range(2):
        optimizer.eval()
        with optimizer.averaged():
            pass
        assert_equal(list(net.parameters()), averaged)
    with pytest.raises(RuntimeError, match=r"Call train\(\)"):
        optimizer.step()
    for _ in range(2):
        optimizer.train()
    assert_equal(
        train(net, optimizer, range(5, 8)), train(plain, optim.create(name, plain, **options), range(8))
    )


@pytest.mark.parametrize(("name", "options"), AVERAGING)
def test_a_checkpoint_that_is_saved_after_eval_resumes(name, options):
    net, resumed, plain = small_net(), small_net(), small_net()
    train(net, first := optim.create(name, net, **options), range(5))
    first.eval()
    torch.save([net.state_dict(), first.state_dict()], file := io.BytesIO())
    second = optim.create(name, resumed, **options)
    for part, saved in zip((resumed, second), torch.load(io.BytesIO(file.getvalue())), strict=True):
        part.load_state_dict(saved)
    second.train()
    assert_equal(
        train(resumed, second, range(5, 8)), train(plain, optim.create(name, plain, **options), range(8))
    )


def test_without_an_average_eval_changes_nothing():
    net, plain = small_net(), small_net()
    train(net, optimizer := optim.AdamW(net), range(2))
    optimizer.eval()
    assert_equal(train(net, optimizer, range(2, 4)), train(plain, optim.AdamW(plain), range(4)))
