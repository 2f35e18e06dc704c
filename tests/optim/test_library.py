"""The library as torch code uses it."""

import inspect
import io

import pytest
import torch

from optrun import optim
from tests.support.paths import FIXTURES
from tests.support.small_net import backward, small_net
from tests.support.tasks import CORE, WITH_HYPERBALL


def test_each_core_preset_has_a_class():
    classes = [getattr(optim, name) for name in optim.__all__[2:]]
    assert len(classes) == len(CORE + WITH_HYPERBALL) and all(
        issubclass(made, torch.optim.Optimizer) for made in classes
    )
    assert inspect.signature(optim.LAMB).parameters["eps"].default == 1e-6
    assert optim.LAMB(small_net().parameters()).get_lr() == 1e-3
    assert optim.create("lamb", small_net().parameters()).get_lr() == 0.01


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"beta2": 1}, "beta2"),
        ({"betas": (0.9, 1.0)}, "beta2"),
        ({"betas": (0.9,)}, "betas"),
        ({"betas": (0.9, 0.99), "beta1": 0.8}, "beta1"),
        ({"lr": -1}, "lr"),
        ({"lr": float("nan")}, "lr"),
        ({"momentum": 0.9}, "momentum"),
        ({"amsgrad": "yes"}, "amsgrad"),
        ({"weight_decay_mode": "in_rule"}, "weight_decay_mode"),
        ({"exclude_from_weight_decay": ["("]}, "exclude_from_weight_decay"),
        ({"exclude_from_weight_decay": ["bias"]}, "named_parameters"),
    ],
)
def test_bad_option_is_named(options, named):
    with pytest.raises(ValueError, match=named):
        optim.Adam(small_net().parameters(), **options)
    with pytest.raises(ValueError, match=named):
        optim.Adam([{"params": small_net().parameters(), **options}])


def test_groups_have_their_own_options_and_clip_apart():
    a, b, c = torch.zeros(1), torch.zeros(1), torch.zeros(1)
    optimizer = optim.SGD([{"params": [a, b], "clip_norm": 1}], lr=1, clip_norm_eps=0)
    optimizer.add_param_group({"params": c, "lr": 0.5})
    a.grad, b.grad, c.grad = torch.tensor([3.0]), torch.tensor([4.0]), torch.tensor([10.0])
    optimizer.step()
    assert [a.item(), b.item(), c.item()] == pytest.approx([-0.6, -0.8, -5])
    assert a.grad.item() == 3


def test_closure_and_torchs_scheduler_that_cycles_betas():
    results = []
    for make in (optim.AdamW, torch.optim.AdamW):
        net = small_net().double()
        optimizer = make(net.parameters())
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
        for step in range(9):
            loss = optimizer.step(lambda net=net, step=step: backward(net, step))
            scheduler.step()
        results.append((loss, net.state_dict()))
    torch.testing.assert_close(*results)


def test_grad_scaler_unscales_and_skips_overflow():
    net, plain = small_net(), small_net()
    optimizer, scaler = optim.LAMB(net.parameters()), torch.amp.GradScaler("cpu", init_scale=1024)
    for factor in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(net(torch.ones(3)).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    plain(torch.ones(3)).sum().backward()
    optim.LAMB(plain.parameters()).step()
    torch.testing.assert_close(net.state_dict(), plain.state_dict())


def test_tied_weight_is_stepped_once_in_shared_memory():
    w = torch.ones(2).share_memory_()
    w.grad = torch.ones(2)
    optim.SGD([("a", w), ("b", w)], lr=0.25).step()
    assert w.tolist() == [0.75, 0.75] and w.is_shared()


def test_model_may_move_before_the_first_step():
    net = small_net()
    optimizer = optim.Adam(net.parameters(), master_weights=True)
    backward(net.to(torch.bfloat16))
    optimizer.step()
    state = optimizer.state[net[0].weight]
    assert state["m"].dtype == state["master"].dtype == torch.float32
    assert torch.equal(state["master"].bfloat16(), net[0].weight)


def test_lookahead_and_averages_follow_their_formulas():
    def run(**options):
        w = torch.zeros(1, dtype=torch.float64)
        optimizer = optim.SGD([w], lr=1, **options)
        for _ in range(5):
            w.grad = -torch.ones_like(w)
            optimizer.step()
        with optimizer.averaged():
            inside = w.item()
        return inside, w.item()

    assert run(lookahead_steps=2, lookahead_alpha=0.25) == (2, 2)
    assert run(average="window", average_window=2) == (4, 5)  # of steps 3, 4 and 5
    ema = sum(0.5 ** (6 - t) * t for t in range(1, 6)) / (1 - 0.5**5)
    assert run(average="ema", average_decay=0.5) == pytest.approx((ema, 5))


def test_scheduler_takes_each_groups_rate_as_its_peak():
    net = small_net()
    optimizer = torch.optim.SGD([{"params": net[0].parameters(), "lr": 2}], lr=1)
    scheduler = optim.LRScheduler(optimizer, "linear", total_steps=10, warmup_steps="20%")
    assert scheduler.get_last_lr() == [pytest.approx(2 / 3)]
    optimizer.add_param_group({"params": net[2].parameters()})
    for _ in range(6):
        scheduler.step()
    assert [group["lr"] for group in optimizer.param_groups] == [1, 0.5]


def test_set_lr_raises_under_a_scheduler():
    optimizer = optim.Adam(small_net().parameters())
    optimizer.set_lr(0.5)
    optim.LRScheduler(optimizer, "constant")
    with pytest.raises(RuntimeError, match="LRScheduler"):
        optimizer.set_lr(0.1)
    assert optimizer.get_lr() == 0.5


def test_observe_cuts_without_advancing():
    optimizer = optim.SGD(small_net().parameters(), lr=1)
    scheduler = optim.LRScheduler(optimizer, "plateau", patience=1)
    for _ in range(3):
        scheduler.observe(torch.tensor(1.0))
    assert (scheduler.last_epoch, optimizer.get_lr()) == (0, 0.1)


def train_with_plateau(net, optimizer, scheduler, steps):
    for step in steps:
        backward(net, step)
        optimizer.step()
        scheduler.step(1.0)
    return net.state_dict()


def plateau_setup(lr=0.1):
    net = small_net()
    optimizer = optim.LAMB(net.parameters(), lr=lr)
    return net, optimizer, optim.LRScheduler(optimizer, "plateau", patience=2, factor=0.5, warmup_steps=3)


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
@pytest.mark.parametrize("pause", [0, 2, 8])
def test_optimizer_and_scheduler_load_in_either_order(order, pause):
    expected = train_with_plateau(*plateau_setup(), range(14))
    train_with_plateau(*(first := plateau_setup()), range(pause))
    torch.save([part.state_dict() for part in first], file := io.BytesIO())
    saved, second = torch.load(io.BytesIO(file.getvalue()), weights_only=True), plateau_setup(lr=9)
    for index in order:
        second[index].load_state_dict(saved[index])
    torch.testing.assert_close(train_with_plateau(*second, range(pause, 14)), expected, rtol=0, atol=0)


def test_format_1_state_dicts_still_continue():
    saved = torch.load(FIXTURES / "state_dicts_format_1.pt", weights_only=True)
    setup = plateau_setup(lr=9)
    for part, state in zip(setup, saved, strict=True):
        part.load_state_dict(state)
    torch.testing.assert_close(
        train_with_plateau(*setup, range(8, 14)), train_with_plateau(*plateau_setup(), range(14))
    )


def test_foreign_state_dict_is_refused():
    with pytest.raises(ValueError, match="from lion"):
        optim.Adam(small_net().parameters()).load_state_dict(
            optim.Lion(small_net().parameters()).state_dict()
        )


def test_state_of_other_shapes_is_refused():
    with pytest.raises(ValueError, match="other shapes"):
        optim.Adam([torch.ones(2)]).load_state_dict(optim.Adam([torch.ones(3)]).state_dict())


def test_training_cannot_go_on_from_averaged_weights():
    optimizer = optim.ScheduleFree(small_net().parameters())
    for method in (optimizer.step, optimizer.state_dict):
        with optimizer.averaged(), pytest.raises(RuntimeError, match="outside averaged"):
            method()


def test_master_weights_follow_outside_changes():
    w = torch.ones(2, dtype=torch.bfloat16)
    optimizer, w.grad = optim.SGD([w], lr=1e-3, master_weights=True), torch.ones_like(w)
    optimizer.step()
    w[0] = 5
    optimizer.step()
    assert optimizer.state[w]["master"].tolist() == pytest.approx([4.999, 0.998])


def test_a_frozen_group_stays_frozen_under_a_floor():
    optimizer = optim.SGD(small_net().parameters(), lr=0)
    optim.LRScheduler(optimizer, "cosine", total_steps=1, min_lr=0.01).step()
    assert optimizer.get_lr() == 0


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (12, 2, 3)])
@pytest.mark.parametrize("lr_scaling", ["original", "match_rms_adamw"])
def test_muon_treats_a_kernel_as_the_matrix_of_its_outputs(shape, lr_scaling):
    kernel, matrix = torch.zeros(shape), torch.zeros(shape).flatten(1)
    optimizer = optim.Muon([kernel, matrix], lr=1, lr_scaling=lr_scaling)
    for step in range(3):
        kernel.grad = torch.randn(shape, generator=torch.Generator().manual_seed(step))
        matrix.grad = kernel.grad.flatten(1)
        optimizer.step()
    torch.testing.assert_close(kernel.flatten(1), matrix)
