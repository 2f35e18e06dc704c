"""optrun's scheduler inside code that was written for torch's."""

import copy

import pytest
import torch
from torch.optim import lr_scheduler

from optrun import optim, schedules
from tests.support.tasks import SCHEDULES

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def sgd(*rates):
    return optim.SGD([{"params": [torch.ones(1)], "lr": lr} for lr in rates])


def rates_of(optimizer, scheduler, count, *metric):
    seen = []
    for _ in range(count):
        seen.append(optimizer.param_groups[-1]["lr"])
        optimizer.step()
        scheduler.step(*metric)
    return seen


def sequence(place):
    """Three schedulers in turn. The one at `place` is ours, and gives the rates of torch's."""
    optimizer = sgd(0.1)
    torchs = [
        lambda: lr_scheduler.LinearLR(optimizer, 0.25, total_iters=3),
        lambda: lr_scheduler.CosineAnnealingLR(optimizer, 5),
        lambda: lr_scheduler.ExponentialLR(optimizer, 0.5),
    ]
    ours = [
        lambda: optim.LRScheduler(optimizer, "constant", warmup_steps=3, warmup_start_lr=0.025),
        lambda: optim.LRScheduler(optimizer, "cosine", total_steps=5),
        lambda: optim.LRScheduler(optimizer, "exponential", gamma=0.5),
    ]
    parts = [(ours if place in (index, "all") else torchs)[index]() for index in range(3)]
    return optimizer, lr_scheduler.SequentialLR(optimizer, parts, [3, 7])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("place", [0, 1, 2, "all"])
def test_nested_in_a_sequence_and_resumed_at_any_step(place, order):
    expected = rates_of(*sequence(None), 10)
    for pause in range(10):
        first, second = sequence(place), sequence(place)
        seen = rates_of(*first, pause)
        for source, target in list(zip(first, second, strict=True))[::order]:
            target.load_state_dict(copy.deepcopy(source.state_dict()))
        assert seen + rates_of(*second, 10 - pause) == pytest.approx(expected), pause


def our_cosine(optimizer):
    return optim.LRScheduler(optimizer, "cosine", total_steps=12)


def torchs_cosine(optimizer):
    return lr_scheduler.CosineAnnealingLR(optimizer, 12)


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_rate_that_is_set_from_outside_is_followed(name):
    def rates(factor):
        optimizer = sgd(0.1, 0.1)
        scheduler = optim.LRScheduler(optimizer, name, total_steps=1000, warmup_steps=3)
        rates_of(optimizer, scheduler, 2)
        optimizer.param_groups[1]["lr"] *= factor
        return rates_of(optimizer, scheduler, 4), optimizer.get_lr()

    (cut, other), (uncut, other_uncut) = rates(0.01), rates(1)
    assert cut == pytest.approx([rate / 100 for rate in uncut]) and other == other_uncut


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("place", [0, 1])
def test_chained_with_torchs_and_resumed_at_any_step(place, order):
    def chain(cosine):
        optimizer = sgd(0.1)
        makers = [lambda optimizer: lr_scheduler.LinearLR(optimizer, 0.25, total_iters=3)]
        makers.insert(place, cosine)
        return optimizer, lr_scheduler.ChainedScheduler([make(optimizer) for make in makers])

    expected = rates_of(*chain(torchs_cosine), 8)
    for pause in range(8):
        first, second = chain(our_cosine), chain(our_cosine)
        seen = rates_of(*first, pause)
        for source, target in list(zip(first, second, strict=True))[::order]:
            target.load_state_dict(copy.deepcopy(source.state_dict()))
        assert seen + rates_of(*second, 8 - pause) == pytest.approx(expected), pause


def test_a_rate_that_is_set_along_with_its_peak_counts_once():
    scheduler = optim.LRScheduler(optimizer := sgd(1), "constant")
    optimizer.param_groups[0]["lr"] = scheduler.base_lrs[0] = 0.5
    assert rates_of(optimizer, scheduler, 2) == [0.5, 0.5]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("pause", [0, 2])
@pytest.mark.parametrize("keeps_all_keys", [True, False])
def test_a_rate_from_outside_outlasts_a_resume(keeps_all_keys, pause, order):
    first, second = ((optimizer, our_cosine(optimizer)) for optimizer in (sgd(0.1), sgd(0.1)))
    rates_of(*first, 2)
    first[0].param_groups[0]["lr"] /= 7
    rates_of(*first, pause)
    for source, target in list(zip(first, second, strict=True))[::order]:
        saved = copy.deepcopy(source.state_dict())
        # torch.distributed.checkpoint fills in the keys of the new object's state.
        target.load_state_dict(saved if keeps_all_keys else {key: saved[key] for key in target.state_dict()})
    assert rates_of(*second, 5) == pytest.approx(
        rates_of(*first, 5), rel=0 if keeps_all_keys else 1e-12, abs=0
    )


def test_a_loaded_rate_is_not_one_from_outside():
    first, second = sgd(0.1), sgd(0.1)
    rates_of(first, our_cosine(first), 5)
    scheduler = our_cosine(second)
    second.load_state_dict(first.state_dict())
    rates_of(second, scheduler, 5)
    assert second.get_lr() == first.get_lr()


def test_a_group_may_be_frozen_and_thawed():
    optimizer = sgd(1, 0)
    scheduler, group = optim.LRScheduler(optimizer, "linear", total_steps=10), optimizer.param_groups[1]
    rates_of(optimizer, scheduler, 2)
    for rate, expected in [(0.8, [0.8, 0.7]), (0, [0, 0]), (4, [4, 3, 2, 1])]:
        group["lr"] = rate
        assert rates_of(optimizer, scheduler, len(expected)) == pytest.approx(expected)
    group["lr"] = 1
    with pytest.raises(RuntimeError, match="linear is at 0"):
        scheduler.step()


def test_a_plateau_cuts_from_a_rate_that_was_set():
    scheduler = optim.LRScheduler(optimizer := sgd(1), "plateau", patience=0)
    scheduler.step(1.0)
    optimizer.param_groups[0]["lr"] = 0.5
    scheduler.observe(1.0)
    assert rates_of(optimizer, scheduler, 3, 1.0) == pytest.approx([0.05, 0.005, 0.0005])


def test_two_of_ours_at_once_are_refused():
    optimizer = sgd(1)
    chain = [optim.LRScheduler(optimizer, "constant", warmup_steps=5), our_cosine(optimizer)]
    with pytest.raises(RuntimeError, match="replace each other's rates"):
        rates_of(optimizer, lr_scheduler.ChainedScheduler(chain), 2)


@pytest.mark.parametrize("name", ["piecewise", "table"])
def test_absolute_rates_for_frozen_groups_alone_are_refused(name):
    optimizer = sgd(0, 0)
    with pytest.raises(ValueError, match="would train nothing"):
        optim.LRScheduler(optimizer, name, total_steps=1000)
    assert "initial_lr" not in optimizer.param_groups[0]


def test_base_lrs_and_last_epoch_are_followed():
    optimizer = sgd(1)
    scheduler = optim.LRScheduler(optimizer, "linear", total_steps=10, last_epoch=2)
    assert optimizer.get_lr() == pytest.approx(0.7)
    optimizer.add_param_group({"params": [torch.ones(1)]})
    scheduler.base_lrs[:] = [2, 3]
    scheduler.step()
    assert scheduler.get_last_lr() == pytest.approx([1.2, 1.8])
    fewer = optim.LRScheduler(alone := sgd(1), "linear", total_steps=10)
    fewer.load_state_dict(scheduler.state_dict())
    assert alone.get_lr() == pytest.approx(1.2)


def test_a_plateau_keeps_its_cuts_under_a_new_peak():
    scheduler = optim.LRScheduler(optimizer := sgd(1), "plateau", patience=0)
    rates_of(optimizer, scheduler, 2, 1.0)
    scheduler.base_lrs[0] = 5
    scheduler.step(0.0)
    assert optimizer.get_lr() == pytest.approx(0.5)


def test_a_rate_may_be_a_tensor():
    optimizer = torch.optim.SGD([torch.ones(1)], lr=torch.tensor(0.1))
    rates_of(optimizer, optim.LRScheduler(optimizer, "linear", total_steps=10), 3)
    assert optimizer.param_groups[0]["lr"].item() == pytest.approx(0.07)


def test_a_position_is_followed_by_name_and_refused_otherwise():
    optimizer = sgd(1)
    scheduler = optim.LRScheduler(optimizer, "linear", total_steps=10)
    scheduler.step(epoch=5)
    scheduler.step(metric=3.0)
    assert optimizer.get_lr() == pytest.approx(0.4)
    with pytest.raises(ValueError, match="whole number"):
        scheduler.step(epoch=0.25)
    with pytest.raises(ValueError, match=r"step\(epoch=N\)"):
        scheduler.step(0.25)
    assert optimizer.get_lr() == pytest.approx(0.4)


def test_a_plateau_that_gets_no_metric_says_so():
    optimizer = sgd(1)
    with pytest.warns(UserWarning, match="plateau has had no metric"):
        rates_of(optimizer, optim.LRScheduler(optimizer, "plateau", patience=1), 5)
    by_epoch = optim.LRScheduler(optimizer, "plateau", patience=1, steps_per_epoch=50)
    for _ in range(3):
        rates_of(optimizer, by_epoch, 50)
        by_epoch.observe(1.0)
    assert optimizer.get_lr() == 0.1


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_frozen_group_stays_frozen(name):
    optimizer = sgd(0.1, 0)
    scheduler = optim.LRScheduler(optimizer, name, total_steps=1000, warmup_steps=3, warmup_start_lr=0.002)
    assert optimizer.get_lr() == 0.002
    for _ in range(10):
        assert optimizer.param_groups[1]["lr"] == 0
        scheduler.step(metric=1.0)


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("level", [2.0, -2.0])
def test_plateau_needs_a_real_improvement_on_a_metric_of_either_sign(mode, level):
    def last_rate(change):
        rate = schedules.create("plateau", lr=1, mode=mode, patience=1, threshold=0.1)
        for step in range(3):
            rate.observe(step, level + (1 if mode == "max" else -1) * change * step)
        return rate(3)

    assert [last_rate(change) for change in (-0.01, 0, 0.01, 0.5)] == [0.1, 0.1, 0.1, 1]
