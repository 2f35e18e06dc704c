"""Prodigy has one estimate of the rate, however its tensors are grouped."""

import prodigyopt
import pytest
import torch

from optrun import optim
from tests.support.folders import weights
from tests.support.tasks import TINY

SHAPES = {"first": (4, 3), "second": (2, 4), "bias": (4,)}


def tensors():
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randn(shape, generator=generator, dtype=torch.float64) for name, shape in SHAPES.items()
    }


def train(optimizer, steps):
    """Steps towards a point far away, so that the estimate grows."""
    params = [tensor for group in optimizer.param_groups for tensor in group["params"]]
    for step in steps:
        for tensor in params:
            tensor.grad = tensor - 3 + (torch.arange(tensor.numel()).view_as(tensor) + step).sin() / 2
        optimizer.step()
    return params


def two_groups(**second):
    first, other, bias = tensors().values()
    return [{"params": [first, other], "weight_decay": 0.1}, {"params": [bias], **second}]


def estimates(optimizer):
    return {state["d"].item() for state in optimizer.state.values()}


@pytest.mark.parametrize("second", [{}, {"lr": 0.0}])
def test_groups_train_as_in_its_authors_package(second):
    expected = train(prodigyopt.Prodigy(two_groups(**second), d0=1e-3), range(20))
    optimizer = optim.Prodigy(two_groups(**second), d0=1e-3)
    torch.testing.assert_close(train(optimizer, range(20)), expected)
    [estimate] = estimates(optimizer)
    assert estimate > 0.01


def test_a_group_that_is_added_later_takes_over_the_estimate():
    first, second = two_groups()
    train(optimizer := optim.Prodigy([first]), range(10))
    optimizer.add_param_group(second)
    train(optimizer, range(10, 12))
    assert len(estimates(optimizer)) == 1


def test_groups_that_would_estimate_differently_are_refused():
    with pytest.raises(ValueError, match=r"d_coef=2.*share_estimate=False"):
        optim.Prodigy(two_groups(d_coef=2))
    train(optimizer := optim.Prodigy(two_groups(d_coef=2), share_estimate=False), range(10))
    assert len(estimates(optimizer)) == 2


def test_adamw_for_steps_and_decays_at_the_estimate():
    ours, alone, bias = tensors(), tensors(), tensors()["bias"]
    options = {"lr": 0.5, "weight_decay": 0.1, "d0": 1e-3}
    optimizer = optim.Prodigy(ours.items(), adamw_for=["bias"], adamw_lr_ratio=0.25, **options)
    prodigy = prodigyopt.Prodigy([alone["first"], alone["second"]], **options)
    adamw = torch.optim.AdamW([bias], weight_decay=0.1 / 0.25)
    for step in range(20):
        adamw.param_groups[0]["lr"] = 0.5 * 0.25 * prodigy.param_groups[0]["d"]
        expected = [*train(prodigy, [step]), *train(adamw, [step])]
        torch.testing.assert_close(train(optimizer, [step]), expected)
    assert prodigy.param_groups[0]["d"] > 0.01


def test_state_with_an_estimate_for_each_group_goes_on_that_way():
    straight, paused = (optim.Prodigy(two_groups(), share_estimate=False) for _ in range(2))
    expected = train(straight, range(12))
    train(paused, range(6))
    saved = paused.state_dict()
    for group in saved["param_groups"]:
        del group["share_estimate"]
    resumed = optim.Prodigy([{"params": group["params"]} for group in paused.param_groups])
    resumed.load_state_dict(saved)
    torch.testing.assert_close(train(resumed, range(6, 12)), expected, rtol=0, atol=0)
    assert len(estimates(resumed)) == 2


@pytest.mark.parametrize(
    ("warmup", "given", "expected"),
    [(0, {}, [None, None]), (2, {}, [True, True]), (2, {"safeguard_warmup": False}, [True, False])],
)
def test_a_scheduler_with_warmup_turns_on_the_safeguards_that_were_left_open(warmup, given, expected):
    optimizer = optim.Prodigy(two_groups(), **given)
    optim.LRScheduler(optimizer, "constant", warmup_steps=warmup)
    optimizer.add_param_group({"params": [torch.ones(1)]})
    for group in optimizer.param_groups:
        assert [group["use_bias_correction"], group["safeguard_warmup"]] == expected


@pytest.mark.slow
def test_each_trial_of_a_sweep_has_the_safeguards_if_it_has_a_warmup(cli, no_figures):
    task = (*TINY, "optimizer=prodigy", "scheduler=cosine", "train.precision=float64")
    cli("-m", *task, "scheduler.warmup_steps=0%,20%", "out=left")
    for is_on in ("false", "true"):
        safeguards = (f"optimizer.safeguard_warmup={is_on}", f"optimizer.use_bias_correction={is_on}")
        cli("-m", *task, "scheduler.warmup_steps=0%,20%", *safeguards, f"out={is_on}")
    torch.testing.assert_close(
        [weights("left/0"), weights("left/1")], [weights("false/0"), weights("true/1")]
    )
    cli(*task, "optimizer=optrun.optim.Prodigy", "scheduler.warmup_steps=20%", "out=class")
    torch.testing.assert_close(weights("class"), weights("true/1"))
    with pytest.raises(AssertionError):
        torch.testing.assert_close(weights("left/1"), weights("false/1"))
