"""A rule of the user's computes what it says, however optrun chooses to run it."""

from pathlib import Path

import pytest
import torch

import optrun
from optrun import optim
from optrun._updates import kernels
from tests.support.folders import weights
from tests.support.plans import stacks_in
from tests.support.tasks import TINY
from tests.support.trainers import finish, run_trace, trainer_for

RULES = """
import math

import torch

import optrun


@optrun.rule
def decaying(p, weight_decay=0.1):
    return p.grad + weight_decay * p.w


@optrun.rule
def taking_lr(p, lr=0.1):
    p.w.sub_(lr * p.grad)


@optrun.rule
def with_alpha(p, beta=0.9):
    return p.state("m").mul_(beta).add_(p.grad, alpha=1 - beta)


@optrun.rule
def with_math(p, beta=0.9):
    return p.grad * math.sqrt(beta)


@optrun.rule
def by_table(p):
    return p.grad * [1, 0.5][p.t % 2]


@optrun.rule
def by_norm(p):
    return p.grad / p.grad.norm()


@optrun.rule
def by_count(p):
    return p.grad / p.norm(p.grad) * math.sqrt(p.grad.numel()) / 10


@optrun.rule
def when_small(p):
    return p.grad * (1 + (p.grad.abs().max() < 0.05))


@optrun.rule
def now_and_then(p):
    return p.grad - p.grad.mean() if p.t % 10 == 0 else p.grad


@optrun.rule
def by_first_trial(p):
    return p.grad * p.w[0].abs()


@optrun.rule
def branching(p, beta=0.5):
    return p.grad * 2 if beta > 0.6 else p.grad


@optrun.rule
def noisy(p):
    return p.grad + 0.1 * torch.randn_like(p.grad)


@optrun.rule
def careful(p, beta=0.5):
    return p.state("m").lerp_(p.grad / p.norm(p.grad), 1 - beta)


@optrun.rule
def in_an_eigenbasis(p, beta=0.5):
    if len(p.shape) < 2:
        return p.grad
    m = p.state("m").lerp_(p.grad, 1 - beta)
    basis = torch.linalg.eigh(m @ m.mT).eigenvectors  # partly arbitrary, if m has more rows than columns
    return basis @ (basis.mT @ p.grad).sign()


def fan_in(p):
    return p.grad / p.shape[-1] + (0.1 * p.w if p.w.ndim > 2 else 0)


@optrun.rule
def whole(p):
    return fan_in(p)


@optrun.rule(elementwise=True)
def declared_elementwise(p):
    return fan_in(p)


@optrun.rule(elementwise=True)
def truly_elementwise(p):
    return p.grad.tanh()
"""


@pytest.fixture(autouse=True)
def my_rules(empty_folder, no_figures):
    Path("my_rules.py").write_text(RULES)


def after_one_step(rule, **options):
    w = torch.full((2,), 2.0)
    w.grad = torch.full((2,), 5.0)
    optim.create(rule, [("w", w)], lr=1, **options).step()
    return w[0].item()


@pytest.mark.slow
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
    for index, param in enumerate(params, 1):
        param.grad = torch.full_like(param, index)
    optimizer.step()
    for param in params:
        torch.testing.assert_close(
            param, -param.grad / param.grad.norm() / param.shape[-1], rtol=1e-3, atol=0
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "said"),
    [
        *(
            (name, "use p.norm(x)")
            for name in ("by_norm", "by_count", "when_small", "now_and_then", "by_first_trial")
        ),
        ("branching", "p.where"),
        ("noisy", "draws random numbers"),
    ],
)
def test_a_rule_that_cannot_be_stacked_trains_its_trials_alone(cli, name, said):
    task = (*TINY, f"optimizer=my_rules.{name}", "optimizer.lr=0.1")
    key = "optimizer.beta" if name == "branching" else "optimizer.lr"
    output = cli("-m", *task, f"{key}=0.1,0.7", "seed=0,1", "out=sweep").out
    assert said in output and "one at a time" in output
    assert [len(stack.trials) for stack in stacks_in("sweep")] == [1] * 4
    assert "one at a time" not in cli(*task, f"{key}=0.7", "seed=1", "out=alone").out
    torch.testing.assert_close(weights("sweep/3"), weights("alone"), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["careful", "in_an_eigenbasis"])
def test_a_sound_rule_is_stacked(cli, name):
    cli("-m", *TINY, "model.hidden=[20]", f"optimizer=my_rules.{name}", "optimizer.beta=0.5,0.9", "out=sweep")
    assert [stack.trials for stack in stacks_in("sweep")] == [[0, 1]]


def test_declaring_a_rule_elementwise_changes_only_its_speed(cli):
    rules = "optimizer=my_rules.whole,my_rules.declared_elementwise,my_rules.truly_elementwise"
    cli("-m", *TINY, rules, "optimizer.lr=0.3", "out=run")
    torch.testing.assert_close(weights("run/1"), weights("run/0"), rtol=0, atol=0)
    assert [stack.runner for stack in stacks_in("run")] == ["eager", "eager", "flat"]


def test_a_rule_that_draws_is_not_graphed(cli):
    cli(*TINY, "optimizer=my_rules.noisy", "out=run")
    assert [(stack.runner, stack.cuda_runner) for stack in stacks_in("run")] == [("eager", "eager")]


SOMETIMES_UNSAFE = """
import optrun


@optrun.rule
def blend(p, share=0.0):
    return (1 - share) * p.grad + share * p.grad / p.grad.norm()


@optrun.rule(elementwise=True)
def decay_matrices(p, share=0.0):
    return p.grad + share * p.w if len(p.shape) > 1 else p.grad


@optrun.rule
def weekly(p, share=0.0):
    return p.grad / p.grad.norm() if p.t % 7 == 0 else p.grad
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["blend", "decay_matrices", "weekly"])
def test_a_sweep_that_starts_with_the_unsafe_part_off_equals_its_trials_alone(cli, no_figures, name):
    Path("my_rules.py").write_text(SOMETIMES_UNSAFE)
    task = (*TINY, f"optimizer=my_rules.{name}", "optimizer.lr=0.1")
    cli("-m", *task, "optimizer.share=0,0.5", "out=sweep")
    cli(*task, "optimizer.share=0.5", "out=alone")
    torch.testing.assert_close(weights("sweep/1"), weights("alone"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "seeds"), [("with_alpha", "0"), ("with_alpha", "0,1"), ("with_math", "0,1"), ("by_table", "0")]
)
def test_a_rule_that_needs_floats_gets_them_on_a_gpu_too(cli, name, seeds):
    assert "stopped" not in cli("-m", *TINY, f"optimizer=my_rules.{name}", f"seed={seeds}", "out=run").out
    assert {(stack.runner, stack.cuda_runner) for stack in stacks_in("run")} == {("eager", "eager")}


REPLACES_DATA = """
import optrun


def shrink(p):
    p.w.data = p.w * 0.9


@optrun.rule(elementwise=True)
def joined(p):
    p.w.data = p.w - p.lr * p.grad


@optrun.rule(after_step=shrink)
def apart(p):
    p.w.data = p.w - p.lr * p.grad


@optrun.rule
def keeps_weights(p):
    before = p.state("before", p.w)
    after = p.w - p.lr * p.grad + 0.5 * (p.w - before)
    before.data, p.w.data = p.w.data, after


@optrun.rule
def keeps_gradient(p):
    before = p.state("before")
    direction = 2 * p.grad - before
    before.set_(p.grad)
    return direction


@optrun.rule
def replaces_gradient(p):
    p.grad.data = 0.5 * p.grad
    return p.grad


@optrun.rule
def plain(p, factor=1.0, momentum=0.0, optimism=0.0, scale=1.0):
    before = p.state("before")
    m = p.state("m").mul_(momentum).add_(scale * p.grad + optimism * (p.grad - before))
    before.copy_(p.grad)
    p.w.sub_(p.lr * m).mul_(factor)
"""


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [True, False], ids=["kernels", "tape"])
@pytest.mark.parametrize(
    ("name", "equivalent"),
    [
        ("joined", "factor=1"),
        ("apart", "factor=0.9"),
        ("keeps_weights", "momentum=0.5"),
        ("keeps_gradient", "optimism=1"),
        ("replaces_gradient", "scale=0.5"),
    ],
)
def test_a_rule_may_replace_the_data_of_a_tensor(name, equivalent, compiled):
    Path("my_data.py").write_text(REPLACES_DATA)
    task = (*TINY, "optimizer.lr=0.1", "seed=0,1", f"train.compile={compiled}")
    replacing = trainer_for(*task, f"optimizer=my_data.{name}")
    plain = trainer_for(*task, "optimizer=my_data.plain", f"optimizer.{equivalent}")
    torch.testing.assert_close(finish(replacing), finish(plain))
