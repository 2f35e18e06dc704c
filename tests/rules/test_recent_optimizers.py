"""Recent optimizers against their authors' code, torch or pytorch_optimizer, and on awkward gradients."""

import math
import random
from functools import partial

import adopt
import prodigyopt
import pytest
import pytorch_optimizer
import torch
from pytorch_optimizer.optimizer.muon import normuon
from pytorch_optimizer.optimizer.shampoo.utils import PreConditioner

from optrun import optim
from tests.support.folders import rows
from tests.support.optimizers import adam_options, trajectory
from tests.support.tasks import TINY

SHAPES = ((5, 5), (7, 3), (4, 2, 3), (5,), ())
SEEDS = range(5)


def drawn(seed, draw):
    """Seed 0 compares the defaults."""
    r = random.Random(seed)
    return draw(r) | {"weight_decay": r.choice([0.05, 0.5])} if seed else {}


def assert_same_path(ours, theirs, shapes=SHAPES, tolerance=1e-10):
    actual, expected = trajectory(ours, shapes), trajectory(theirs, shapes)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("is_decoupled", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.filterwarnings("ignore:.*(is_compiling|health_check)")
def test_adopt_equals_its_authors(seed, is_decoupled):
    options = drawn(seed, lambda r: adam_options(r) | {"lr": r.uniform(0.01, 0.1)})
    ours = {"weight_decay_mode": "decoupled", "clip_power": None} if is_decoupled else {}
    theirs = {"decouple": True, "clip_lambda": None} if is_decoupled else {}
    assert_same_path(
        lambda params: optim.ADOPT(params, **options, **ours),
        lambda params: adopt.ADOPT(params, **options, **theirs),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_mars_equals_its_peer(seed):
    # The peer adds eps before the bias correction, and 1e-15 under the root.
    options = drawn(seed, lambda r: adam_options(r) | {"gamma": r.random() / 2}) | {"eps": 1e-14}
    assert_same_path(
        lambda params: optim.MARS(params, **options),
        lambda params: pytorch_optimizer.MARS(params, optimize_1d=True, **options),
        tolerance=1e-8,
    )


def test_mars_without_its_correction_is_adamw_on_clipped_gradients():
    options = {"lr": 0.01, "betas": (0.8, 0.9), "eps": 0.1, "weight_decay": 0.2}
    assert_same_path(
        lambda params: optim.MARS(params, gamma=0, **options),
        lambda params: optim.AdamW(params, clip_norm_per_tensor=1, clip_norm_eps=0, **options),
    )


def test_mars_keeps_its_own_copy_of_a_gradient_that_is_overwritten():
    def path(is_overwritten):
        w = torch.zeros(2)
        optimizer, w.grad = optim.MARS([w], gamma=0.5), torch.zeros(2)
        for value in (0.01, -0.02, 0.03):
            w.grad = w.grad.fill_(value) if is_overwritten else torch.full((2,), value)
            optimizer.step()
        return w

    assert torch.equal(path(True), path(False))


@pytest.mark.parametrize("seed", range(8))
def test_adafactor_equals_torch(seed):
    def draw(r):
        eps = (r.choice([None, 0.7]), r.choice([1e-3, 1.0]))
        return {"lr": r.uniform(0.01, 0.6), "beta2_decay": -r.random(), "eps": eps, "d": r.uniform(1, 1.2)}

    options = drawn(seed, draw)
    assert_same_path(
        lambda params: optim.Adafactor(params, **options),
        lambda params: torch.optim.Adafactor(params, **options),
    )


def test_adafactor_takes_the_papers_eps_on_a_zero_row():
    w = torch.ones(2, 2)
    w.grad = torch.tensor([[0.0, 0], [1, 1]])
    optim.Adafactor([w], eps=(1e-30, 1e-3)).step()
    torch.testing.assert_close(w, torch.tensor([[1, 1], [0.99, 0.99]]))


@pytest.mark.parametrize("is_the_papers", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_normuon_equals_its_peer(monkeypatch, seed, is_the_papers):
    in_float64 = partial(normuon.zero_power_via_newton_schulz_5, dtype=torch.float64)
    monkeypatch.setattr(normuon, "zero_power_via_newton_schulz_5", in_float64)
    options = drawn(seed, lambda r: {"lr": r.random() / 10, "momentum": r.random(), "beta2": r.random()})
    ours = {"nesterov": False, "lr_scaling": "match_rms_adamw"} if is_the_papers else {}
    theirs = {"nesterov": False, "update_scale": "match_rms"} if is_the_papers else {}
    assert_same_path(
        lambda params: optim.NorMuon(params, **options, **ours),
        lambda params: pytorch_optimizer.NorMuon(
            [{"params": params, "use_muon": True}], foreach=False, **options, **theirs
        ),
        shapes=((5, 5), (7, 3), (3, 7), (4, 2, 3)),
        tolerance=1e-6,
    )


def test_normuon_gives_vectors_adamw():
    assert_same_path(
        lambda params: optim.NorMuon(params, weight_decay=0.1),
        lambda params: torch.optim.AdamW(params, 0.02, betas=(0.9, 0.95), weight_decay=0.1),
        shapes=[(5,)],
    )


def prodigy_path(make, rates=(1,), is_idle=lambda step, index: False):
    """Towards a point far away, so that the estimate grows."""
    generator = torch.Generator().manual_seed(0)
    params = [torch.randn(shape, generator=generator, dtype=torch.float64) for shape in SHAPES]
    optimizer = make(params)
    for step in range(40):
        optimizer.param_groups[0]["lr"] = rates[step % len(rates)]
        for index, param in enumerate(params):
            noise = torch.randn(param.shape, generator=generator, dtype=torch.float64)
            param.grad = None if is_idle(step, index) else (param - 3 + noise / 2) * (step > 0)
        optimizer.step()
    return params, optimizer


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_prodigy_equals_its_authors(seed):
    def draw(r):
        return {
            "betas": (r.choice([0, 0.8]), r.uniform(0.9, 0.999)),
            "beta3": r.choice([None, 0.9]),
            "eps": 10 ** r.uniform(-8, -1),
            "d0": 1e-3,
            "d_coef": r.uniform(1, 2),
            "growth_rate": r.choice([float("inf"), 1.2]),
            "use_bias_correction": r.random() < 0.5,
            "safeguard_warmup": r.random() < 0.5,
        }

    options = drawn(seed, draw)
    setting = (
        {"rates": (1, 0.8, 0, 1), "is_idle": lambda step, index: step % 7 < 2 * index} if seed % 2 else {}
    )
    expected, theirs = prodigy_path(lambda params: prodigyopt.Prodigy(params, **options), **setting)
    actual, _ = prodigy_path(lambda params: optim.Prodigy(params, **options), **setting)
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)
    assert theirs.param_groups[0]["d"] > 2 * theirs.param_groups[0]["d0"]


@pytest.mark.slow
@pytest.mark.parametrize("task", [TINY, ("workload=rosenbrock", "train.steps=20")])
def test_prodigy_is_compared_at_its_rate_of_one(cli, no_figures, task):
    cli("compare", *task, "optimizer=adamw,prodigy", "search.trials=2", "compare.seeds=2", "out=run")
    trials = [row["trial"] for row in rows("run/results.csv") if row["optimizer"] == "prodigy"]
    assert {rows(f"run/{trial}/metrics.csv")[0]["lr"] for trial in trials} == {"1.0"}


def preconditioner(w, beta2):
    """The peer skips vectors. A column's second factor is a mere number, which grafting cancels."""
    matrix = w if w.ndim > 1 else w[:, None]
    return PreConditioner(matrix, beta2, 2 * w.ndim, 100, 0, 100, False, 0, matrix_eps=0, use_svd=True)


class ShampooOfParts(torch.optim.Adam):
    """torch's Adam gives the momentum and the size of a step, and pytorch_optimizer the preconditioner."""

    def __init__(self, params, frequency, beta2, **options):
        super().__init__(params, **options)
        self.frequency, self.parts = frequency, {param: preconditioner(param, beta2) for param in params}

    @torch.no_grad()
    def step(self):
        before = {param: param.clone() for param in self.parts}
        super().step()
        for w, part in self.parts.items():
            part.add_statistics(w.grad)
            if self.state[w]["step"] % self.frequency == 0:
                part.compute_pre_conditioners()
            if self.state[w]["step"] >= self.frequency:
                direction = part.preconditioned_grad(self.state[w]["exp_avg"].unsqueeze(-1)).view_as(w)
                w.copy_(before[w] - direction / direction.norm() * (before[w] - w).norm())


def test_shampoo_equals_adam_grafted_on_its_peers_preconditioner():
    options = {"betas": (0.8, 0.9), "grafting_beta2": 0.99, "grafting_eps": 0.01, "precondition_frequency": 6}
    assert_same_path(
        lambda params: optim.Shampoo(params, 0.05, **options),
        lambda params: ShampooOfParts(params, 6, 0.9, lr=0.05, betas=(0.8, 0.99), eps=0.01),
        shapes=SHAPES[:-1],
        tolerance=1e-8,
    )


def test_shampoo_without_momentum_equals_its_peer():
    class Peer(pytorch_optimizer.ScalableShampoo):
        def step(self):  # it grafts on RMSprop, which is Adam without the bias correction
            [group] = self.param_groups
            group["lr"] = 0.05 * (1 - 0.9 ** (group.get("step", 0) + 1)) ** 0.5
            super().step()

    theirs = {"start_preconditioning_step": 1, "preconditioning_compute_steps": 1, "graft_type": 3}
    theirs |= {"shape_interpretation": False, "use_svd": True, "matrix_eps": 0, "diagonal_eps": 0}
    options = {"eps": 1e-20, "grafting_eps": 1e-20, "precondition_frequency": 1}
    assert_same_path(
        lambda params: optim.Shampoo(params, 0.05, betas=(0, 0.9), **options),
        lambda params: Peer(params, betas=(0, 0.9), **theirs),
        shapes=((5, 5), (4, 2, 3)),
        tolerance=1e-8,
    )


def first_shampoo_step(grad, **options):
    w = torch.zeros_like(grad)
    w.grad = grad
    optim.Shampoo([w], 1, precondition_frequency=1, **options).step()
    return -w / w.norm()


def test_shampoos_eps_is_added_to_the_corrected_eigenvalues():
    expected = torch.tensor([3 / 25**0.5, 1 / 17**0.5]).diag()
    torch.testing.assert_close(
        first_shampoo_step(torch.tensor([3.0, 1]).diag(), eps=16), expected / expected.norm()
    )


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("shape", [(30, 20), (30,)])
def test_shampoo_does_not_amplify_the_rounding_of_a_gradient_of_rank_one(shape, scale):
    generator = torch.Generator().manual_seed(0)
    grad = math.prod(
        torch.meshgrid(*(torch.randn(size, generator=generator) for size in shape), indexing="ij")
    )
    assert (first_shampoo_step(grad * scale) - grad / grad.norm()).norm() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shampoo", "normuon", "adafactor", "prodigy", "mars", "adopt"])
def test_zero_gradients_move_nothing_and_training_recovers(name):
    target = torch.tensor([1.0, 0, -2, 0, 3]).outer(torch.tensor([0.0, 1, 2])) / 10  # of rank one
    w = torch.where(target == 0, 0.3, 0.1)
    start, optimizer = w.clone(), optim.create(name, [w])
    scheduler = optim.LRScheduler(optimizer, "cosine", total_steps=600)
    for step in range(600):
        w.grad = (w - target) * (target != 0) * (step >= 25)
        optimizer.step()
        scheduler.step()
        assert step >= 25 or torch.equal(w, start)
    torch.testing.assert_close(w, target.where(target != 0, 0.3), rtol=0, atol=0.03)
