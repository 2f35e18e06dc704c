"""Core names against torch.optim, its schedulers, and pytorch_optimizer."""

import random

import pytest
import pytorch_optimizer
import torch
from torch.optim import lr_scheduler

from optrun import optim, schedules
from tests.support.optimizers import adam_options, trajectory


def sgd_options(r):
    extra = r.choice([{"nesterov": True}, {"dampening": r.random()}])
    return {"momentum": r.uniform(0.1, 0.95), **extra}


TORCH_CASES = {
    "SGD": sgd_options,
    "Adam": lambda r: adam_options(r) | {"amsgrad": r.random() < 0.5},
    "AdamW": lambda r: adam_options(r) | {"amsgrad": r.random() < 0.5},
    "Adamax": adam_options,
    "NAdam": lambda r: adam_options(r) | {"momentum_decay": r.uniform(0, 0.5)},
    "RAdam": adam_options,
    "Adagrad": lambda r: {"lr_decay": r.random(), "initial_accumulator": r.random(), "eps": r.random() / 10},
    "Adadelta": lambda r: {"rho": r.uniform(0.5, 0.99), "eps": r.uniform(1e-6, 0.1)},
    "RMSprop": lambda r: {
        "rho": r.uniform(0.5, 0.99),
        "momentum": r.choice([0, 0.8]),
        "centered": r.random() < 0.5,
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", TORCH_CASES)
def test_optimizer_equals_torch(name, seed):
    r = random.Random(seed)
    options = TORCH_CASES[name](r) | {
        "lr": 10 ** r.uniform(-3, -1),
        "weight_decay": r.choice([0, r.random()]),
    }
    options = options if seed else {}  # the defaults must agree too
    renamed = {
        "initial_accumulator": "initial_accumulator_value",
        **({"rho": "alpha"} if name == "RMSprop" else {}),
    }
    theirs = {renamed.get(key, key): value for key, value in options.items()}
    expected = trajectory(lambda params: getattr(torch.optim, name)(params, **theirs))
    # torch's NAdam keeps its product of momenta in float32.
    tolerance = 1e-6 if name == "NAdam" else 1e-10
    actual = trajectory(lambda params: getattr(optim, name)(params, **options))
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("momentum", lambda params: torch.optim.SGD(params, 0.01, momentum=0.9)),
        ("nag", lambda params: torch.optim.SGD(params, 0.01, momentum=0.9, nesterov=True)),
        ("amsgrad", lambda params: torch.optim.Adam(params, 0.01, amsgrad=True)),
        ("lion", lambda params: pytorch_optimizer.Lion(params, 0.01)),
        ("ademamix", lambda params: pytorch_optimizer.AdEMAMix(params, 0.01)),
    ],
)
def test_preset_equals_its_peer(name, peer):
    torch.testing.assert_close(
        trajectory(lambda params: optim.create(name, params, lr=0.01)), trajectory(peer)
    )


def test_ademamix_ramp_equals_its_peer():
    actual = trajectory(lambda params: optim.AdEMAMix(params, 0.01, ramp_steps=12, weight_decay=0.1))
    options = {"t_alpha_beta3": 12, "weight_decay": 0.1, "weight_decouple": True}
    torch.testing.assert_close(
        actual, trajectory(lambda params: pytorch_optimizer.AdEMAMix(params, 0.01, **options))
    )


def test_soap_equals_its_peer():
    options = {"lr": 0.01, "weight_decay": 0, "precondition_frequency": 4}
    actual = trajectory(lambda params: optim.SOAP(params, **options))
    expected = trajectory(lambda params: pytorch_optimizer.SOAP(params, **options))
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)  # the peer's QR is in float32


def test_schedule_free_equals_its_peer_at_the_averaged_weights():
    def ours(optimizer, params):
        with optimizer.averaged():
            return [param.clone() for param in params]

    def theirs(optimizer, params):
        optimizer.eval()
        return params

    options = {"lr": 0.01, "weight_decay": 0.1, "eps": 1e-12}
    actual = trajectory(lambda params: optim.ScheduleFree(params, **options), finish=ours)
    expected = trajectory(
        lambda params: pytorch_optimizer.ScheduleFreeAdamW(params, **options), finish=theirs
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("scaling", ["original", "match_rms_adamw"])
@pytest.mark.parametrize("nesterov", [True, False])
def test_muon_equals_torch_within_its_bfloat16(scaling, nesterov):
    shapes, options = ((12, 5), (5, 12)), {"lr": 0.02, "nesterov": nesterov}
    start = trajectory(optim.SGD, shapes, steps=0)
    actual = trajectory(lambda params: optim.Muon(params, lr_scaling=scaling, **options), shapes)
    expected = trajectory(lambda params: torch.optim.Muon(params, adjust_lr_fn=scaling, **options), shapes)
    for ours, theirs, first in zip(actual, expected, start, strict=True):
        assert (ours - theirs).norm() < 0.02 * (theirs - first).norm()


def test_muon_gives_vectors_adamw():
    expected = trajectory(lambda params: torch.optim.AdamW(params, weight_decay=0.1), [(5,)])
    torch.testing.assert_close(trajectory(optim.Muon, [(5,)]), expected)


def test_clipping_equals_torch():
    class Clipped(torch.optim.SGD):
        def step(self):
            torch.nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 0.5, 3)
            super().step()

    actual = trajectory(lambda params: optim.SGD(params, clip_norm=0.5, clip_norm_type=3))
    torch.testing.assert_close(actual, trajectory(Clipped))


def test_lars_gives_mindspores_published_value():
    w = torch.tensor([0.5, 0.8, 0.2, 0.6, 0.4, 0.2], dtype=torch.float64)
    before, w.grad = w.clone(), torch.tensor([0.4, 0.4, 0.5, 0.2, 0.4, 0.3], dtype=torch.float64)
    optim.create("mindspore_lars", [("w", w)], lr=1).step()
    assert (before - w)[1:3].tolist() == pytest.approx([0.0005265, 0.00065813], rel=1e-3)


def test_dgc_sends_the_largest_and_keeps_the_rest():
    w = torch.zeros(4)
    optimizer = optim.DGC([w], lr=1, momentum=0.5, sparsity=[0.75], min_size=0, rampup_begin_step=1)
    expected = ([-1, -2, -3, -4], [-1, -2, -3, -10], [-1, -2, -12.75, -10])
    for values in expected:
        w.grad = torch.tensor([1.0, 2, 3, 4])
        optimizer.step()
        assert w.tolist() == values


def test_sgld_samples_a_gaussian():
    x = torch.zeros(20_000)
    optimizer = optim.SGLD([x], lr=0.04, seed=0)
    for _ in range(1500):
        x.grad = (x - 3) / 4
        optimizer.step()
    assert (x.mean().item(), x.std().item()) == pytest.approx((3, 2), abs=0.05)


def schedule_cases(r, total):
    gamma, floor, size, share = (
        r.uniform(0.3, 0.99),
        r.uniform(0, 0.05),
        r.randint(1, 12),
        r.uniform(0.1, 0.45),
    )
    milestones, power, multiplier = sorted(r.sample(range(total), 3)), r.uniform(0.5, 3), r.randint(1, 3)
    cycle = {
        "pct_start": share,
        "anneal_strategy": r.choice(["cos", "linear"]),
        "three_phase": r.random() < 0.5,
    }
    wave = {"step_size_up": size, "step_size_down": r.randint(1, 9), "gamma": gamma}
    wave["mode"] = r.choice(["triangular", "triangular2", "exp_range"])
    return {
        "cosine": ({"min_lr": floor}, lambda o: lr_scheduler.CosineAnnealingLR(o, total, floor)),
        "step": ({"step_size": size, "gamma": gamma}, lambda o: lr_scheduler.StepLR(o, size, gamma)),
        "multistep": ({"milestones": milestones}, lambda o: lr_scheduler.MultiStepLR(o, milestones)),
        "exponential": ({"gamma": gamma}, lambda o: lr_scheduler.ExponentialLR(o, gamma)),
        "polynomial": ({"power": power}, lambda o: lr_scheduler.PolynomialLR(o, total, power)),
        "linear": ({"min_ratio": floor}, lambda o: lr_scheduler.LinearLR(o, 1, floor, total)),
        "cosine_restarts": (
            {"period": size, "period_multiplier": multiplier, "min_lr": floor},
            lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, size, multiplier, floor),
        ),
        "one_cycle": (cycle, lambda o: lr_scheduler.OneCycleLR(o, 0.1, total, cycle_momentum=False, **cycle)),
        "cyclic": (
            wave | {"min_lr": floor},
            lambda o: lr_scheduler.CyclicLR(o, floor, 0.1, cycle_momentum=False, **wave),
        ),
    }


@pytest.mark.parametrize("seed", range(12))
def test_schedules_equal_torch(seed):
    r = random.Random(seed)
    total = r.randint(15, 70)
    for name, (options, make) in schedule_cases(r, total).items():
        rate, optimizer = (
            schedules.create(name, 0.1, total_steps=total, **options),
            torch.optim.SGD([torch.zeros(1)], 0.1),
        )
        peer = make(optimizer)
        for step in range(total):
            assert rate(step) == pytest.approx(optimizer.param_groups[0]["lr"], rel=1e-9, abs=1e-15), (
                name,
                step,
            )
            optimizer.step()
            peer.step()


@pytest.mark.parametrize("seed", range(12))
def test_plateau_equals_torch(seed):
    r = random.Random(seed)
    options = {"mode": r.choice(["min", "max"]), "threshold_mode": r.choice(["rel", "abs"]), "factor": 0.6}
    options |= {
        "patience": r.randint(0, 3),
        "cooldown": r.randint(0, 3),
        "threshold": r.random() / 5,
        "min_lr": 0.002,
    }
    ours, theirs = (torch.optim.SGD([torch.zeros(1)], 0.1) for _ in range(2))
    scheduler, peer = (
        optim.LRScheduler(ours, "plateau", **options),
        lr_scheduler.ReduceLROnPlateau(theirs, **options),
    )
    for _ in range(60):
        # Below 0, torch's relative threshold counts a worse metric as better. test_scheduler.py has ours.
        metric = abs(r.gauss(0, 1)) if options["threshold_mode"] == "rel" else r.gauss(0, 1)
        scheduler.step(metric)
        peer.step(metric)
        assert ours.param_groups[0]["lr"] == theirs.param_groups[0]["lr"]
    assert ours.param_groups[0]["lr"] < 0.1
