"""A rule of the user's computes what it says, however optrun chooses to run it."""

from pathlib import Path

import pytest
import torch
from helpers import TINY, run_trace, weights

import optrun
from optrun import optim
from optrun._updates import kernels

RULES = """
import optrun


@optrun.rule
def decaying(p, weight_decay=0.1):
    return p.grad + weight_decay * p.w


@optrun.rule
def taking_lr(p, lr=0.1):
    p.w.sub_(lr * p.grad)
"""


@pytest.fixture(autouse=True)
def my_rules(empty_folder, no_figures):
    Path("my_rules.py").write_text(RULES)


def after_one_step(rule, **options):
    w = torch.full((2,), 2.0)
    w.grad = torch.full((2,), 5.0)
    optim.create(rule, [("w", w)], lr=1, **options).step()
    return w[0].item()


@pytest.mark.parametrize(
    ("own", "built_in"),
    [
        ([], ["optimizer.weight_decay=0.1"]),
        (
            ["optimizer.weight_decay=0.3", "optimizer.weight_decay_mode=decoupled"],
            ["optimizer.weight_decay=0.3"],
        ),
        (
            ["optimizer.exclude_from_weight_decay=[bias]"],
            ["optimizer.weight_decay=0.1", "optimizer.exclude_from_weight_decay=[bias]"],
        ),
    ],
)
def test_a_rules_own_decay_is_the_only_one(cli, own, built_in):
    cli(*TINY, "optimizer=my_rules.decaying", "optimizer.lr=0.2", *own, "out=own")
    cli(*TINY, "optimizer=sgd", "optimizer.lr=0.2", *built_in, "out=built_in")
    torch.testing.assert_close(weights("own"), weights("built_in"))


def test_any_option_of_a_shared_name_is_the_rules_own():
    @optrun.rule
    def renamed(p, grad_scale=2, clip_value=1.0, average="none", weight_decay=0):
        return grad_scale * p.grad + clip_value + len(average) + weight_decay * p.w

    assert after_one_step(renamed) == 2 - (10 + 1 + 4)
    assert after_one_step(renamed, grad_scale=0.5, average="ema", weight_decay=0.25) == 2 - (
        2.5 + 1 + 3 + 0.5
    )
    assert after_one_step(renamed, clip_norm=50**0.5 / 5, clip_norm_eps=0) == pytest.approx(2 - (2 + 1 + 4))


def test_a_rule_that_names_lr_gets_the_scheduled_rate(cli):
    for name in ("my_rules.taking_lr", "sgd"):
        cli("-m", *TINY, f"optimizer={name}", "optimizer.lr=0.1,0.2", "scheduler=cosine", f"out={name}")
    torch.testing.assert_close(weights("my_rules.taking_lr/1"), weights("sgd/1"))


@pytest.mark.parametrize("is_fused", [False, True])
def test_in_the_library_a_rule_sees_each_tensor_whole_and_alone(monkeypatch, is_fused):
    @optrun.rule(elementwise=True)
    def unit_over_fan_in(p):
        return p.grad / p.grad.norm() / p.shape[-1]

    monkeypatch.setattr(kernels, "load", run_trace)
    params = [torch.zeros(shape) for shape in ((2, 3), (2, 3), (600, 500))]
    optimizer = optim.create(unit_over_fan_in, params, lr=1, fused=is_fused)
    for index, each in enumerate(params, 1):
        each.grad = torch.full_like(each, index)
    optimizer.step()
    for each in params:
        torch.testing.assert_close(each, -each.grad / each.grad.norm() / each.shape[-1], rtol=1e-3, atol=0)
