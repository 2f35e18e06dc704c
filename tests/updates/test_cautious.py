"""`cautious` and `cautious_decay`, around every rule."""

import copy

import pytest
import torch

import optrun
from optrun import optim
from optrun._updates import kernels, pieces
from tests.support.agreement import assert_graphed_equals_eager, assert_stack_equals_library
from tests.support.folders import weights
from tests.support.optimizers import create, make_params, take_steps
from tests.support.tasks import CORE, TINY, as_overrides
from tests.support.trainers import run_trace

DECAY = {"weight_decay": 0.3, "weight_decay_mode": "decoupled"}
BOTH = {"cautious": True, "cautious_decay": True, **DECAY}


def next_update(optimizer, **options):
    """The weights, their gradients, and what a further step with these options subtracts from them."""
    optimizer = copy.deepcopy(optimizer)
    [group] = optimizer.param_groups
    group.update(options)
    before, generator = [param.clone() for param in group["params"]], torch.Generator().manual_seed(9)
    for param in group["params"]:
        param.grad = torch.randn(param.shape, generator=generator, dtype=param.dtype) / 20
    optimizer.step()
    return [(old, new.grad, old - new) for old, new in zip(before, group["params"], strict=True)]


@pytest.fixture(params=CORE)
def under_way(request):
    optimizer = create(request.param, make_params(), lr=0.05, weight_decay=0, weight_decay_mode="decoupled")
    take_steps(optimizer, range(4))
    return optimizer


@pytest.mark.slow
def test_cautious_masks_and_rescales_the_plain_update(under_way):
    plain, cautious = next_update(under_way), next_update(under_way, cautious=True)
    for (_, grad, update), (_, _, actual) in zip(plain, cautious, strict=True):
        is_kept = update * grad > 0
        torch.testing.assert_close(actual, update * is_kept / is_kept.double().mean().clamp(min=1e-3))


def test_cautious_decay_acts_where_weight_and_update_agree(under_way):
    if under_way.defaults["optrun_rule"] == "prodigy":
        rate = 0.05 * next(iter(under_way.state.values()))["d"].item()
    else:
        rate = 0.05
    plain, decayed = next_update(under_way), next_update(under_way, cautious_decay=True, weight_decay=0.3)
    for (w, _, update), (_, _, actual) in zip(plain, decayed, strict=True):
        torch.testing.assert_close(actual, update + rate * 0.3 * w * (w * update >= 0), rtol=0, atol=1e-13)


@optrun.rule
def returning(p):
    return p.w.new_tensor([1.0, 1, -1, 0])


@optrun.rule
def in_place(p):
    p.w.sub_(p.lr * returning.update(p))


@pytest.mark.parametrize("rule", [returning, in_place])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"cautious": True}, [1 - 2, -1, 1, -1]),
        ({"cautious_decay": True}, [1 - 0.5, -2 - 0.5, 2 + 0.5, -1]),
        ({"cautious": True, "cautious_decay": True}, [1 - 2, -1, 1, -1]),
    ],
)
def test_worked_example(rule, options, expected):
    w = torch.tensor([2.0, -2, 2, -2])
    w.grad = torch.tensor([1.0, -1, 1, 1])
    optim.create(rule, [w], lr=0.5, weight_decay=1, weight_decay_mode="decoupled", **options).step()
    assert w.tolist() == expected


def test_the_share_kept_is_at_least_a_thousandth():
    w = torch.zeros(4000)
    w.grad = (torch.arange(4000) == 0).float()
    optim.SGD([w], lr=1, cautious=True).step()
    assert w[0].item() == pytest.approx(-1000) and not w[1:].any()


def test_an_update_too_small_to_move_its_weight_still_counts_as_kept():
    w = torch.tensor([0.0, 1e6])
    w.grad = torch.ones(2)
    optim.Adam([w], lr=1e-3, cautious=True).step()
    assert w[0].item() == pytest.approx(-1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", CORE)
def test_stack_equals_library(name):
    assert_stack_equals_library(name, BOTH)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adamw", "lamb", "rmsprop", "muon"])
def test_every_path_gives_one_result(monkeypatch, name):
    task = (f"optimizer={name}", *as_overrides(BOTH), "model.activation=tanh", "optimizer.lr=0.01,0.02")
    assert_graphed_equals_eager(monkeypatch, *task)
    monkeypatch.setattr(kernels, "load", run_trace)
    monkeypatch.setattr(pieces, "_built", {})

    def result(block=1000, small=0, **options):
        monkeypatch.setattr(pieces, "BLOCK", block)
        monkeypatch.setattr(pieces, "SMALL", small)
        params = make_params(shapes={"a": (5, 5), "b": (5, 5)})
        return take_steps(create(name, params, **BOTH, **options), range(6))

    for other in (result(block=7), result(small=100), result(fused=True)):
        torch.testing.assert_close(other, result())


def test_cautious_decay_is_refused_with_other_decay(refused):
    for name in ("adam", "lamb"):
        message = refused(f"optimizer={name}", "optimizer.cautious_decay=true")
        assert "optimizer.weight_decay_mode=decoupled" in message
    with pytest.raises(ValueError, match="applies it itself"):
        optim.create(optrun.rule(lambda p, weight_decay=0: p.grad), [torch.ones(1)], cautious_decay=True)


def test_a_rules_own_option_of_that_name_stays_its_own():
    w = torch.zeros(1)
    w.grad = torch.ones(1)
    optim.create(optrun.rule(lambda p, cautious=True: -p.grad * cautious), [w], lr=1).step()
    assert w.item() == 1


def test_caution_changes_a_run(cli, no_figures):
    for value in ("true", "false"):
        cli(*TINY, f"optimizer.cautious={value}", f"out={value}")
    assert not torch.equal(weights("true")["0.weight"], weights("false")["0.weight"])


def test_a_torch_optimizer_without_the_option_is_refused(refused):
    assert "option of rules" in refused("optimizer=torch.optim.SGD", "+optimizer.cautious=true")
