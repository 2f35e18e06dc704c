"""Kron, Scion, Polar Express and KL-SOAP against their peers, and on awkward gradients.

KL-SOAP's whole steps are replayed from its authors' code, in test_recordings.py.
"""

import random
from functools import partial

import heavyball.utils
import pytest
import pytorch_optimizer
import torch
from pytorch_optimizer.optimizer import psgd, scion

from optrun import optim, rules
from optrun._updates.param import gaussian_noise
from tests.support.optimizers import trajectory

SEEDS = range(4)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("shape", [(5, 5), (7, 3), (4, 2, 3), (1, 4), (5,), ()])
def test_kron_equals_its_peer_on_the_same_noise(monkeypatch, shape, seed):
    r = random.Random(seed)
    momentum, every, longest = r.random(), r.choice([1, 2, 4]), r.choice([4, 100])
    shared = {"lr": 0.05, "momentum": momentum, "weight_decay": 0.3 * (len(shape) > 1)}
    ours = {"precondition_frequency": every, "max_dimension": longest, "eps": 1e-30, "seed": seed}
    actual = trajectory(lambda params: optim.Kron(params, **shared, **ours), [shape])

    due = iter(range(every, 100, every))
    monkeypatch.setattr(torch, "randn_like", lambda m, dtype: gaussian_noise(seed, next(due), 0, m))
    in_float64 = partial(torch.linalg.solve_triangular, upper=True, left=False)
    monkeypatch.setattr(psgd, "solve_triangular_right", lambda x, q: in_float64(q, x))
    theirs = {"pre_conditioner_update_probability": 1 / every, "max_size_triangular": longest}
    expected = trajectory(
        lambda params: pytorch_optimizer.Kron(params, precondition_dtype=torch.float64, **shared, **theirs),
        [shape],
    )
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)


def test_balancing_krons_factors_changes_no_step():
    def path(skew):
        generator, w = torch.Generator().manual_seed(0), torch.zeros(3, 4, dtype=torch.float64)
        optimizer = optim.Kron([w], lr=0.1, seed=0)
        for step in range(105):
            w.grad = torch.randn(w.shape, generator=generator, dtype=w.dtype)
            optimizer.step()
            if step == 0:
                optimizer.state[w]["q1"].mul_(skew)
                optimizer.state[w]["q2"].div_(skew)
        return w, optimizer.state[w]["q1"], optimizer.state[w]["q2"]

    torch.testing.assert_close(path(1e6), path(1.0))


NORMS_BY_ROLE = [
    (None, (7, 3), {}),
    (None, (5,), {}),
    ("hidden", (3, 7), {}),
    ("input", (4, 2, 3, 3), {}),
    ("input", (3, 7), {"norm_type": scion.LMONorm.SPECTRAL, "norm_kwargs": {"max_scale": True}}),
    ("output", (3, 7), {"norm_type": scion.LMONorm.SIGN, "scale": 16}),
    ("embedding", (9, 4), {"norm_type": scion.LMONorm.SIGN, "scale": 16}),
]


@pytest.mark.parametrize("is_constrained", [False, True])
@pytest.mark.parametrize(("role", "shape", "theirs"), NORMS_BY_ROLE)
def test_scion_equals_its_peer(monkeypatch, role, shape, theirs, is_constrained):
    in_float64 = partial(scion.zero_power_via_newton_schulz_5, dtype=torch.float64)
    monkeypatch.setattr(scion, "zero_power_via_newton_schulz_5", in_float64)
    radius, step = 5.0, 0.01
    ours = {"lr": step * radius, "momentum": 0.7, "weight_decay": is_constrained / radius}
    theirs = theirs | {"lr": step, "momentum": 0.3, "scale": radius * theirs.get("scale", 1)}
    group = {"role": role} if role else {}
    torch.testing.assert_close(
        trajectory(lambda params: optim.Scion([{"params": params, **group}], **ours), [shape]),
        trajectory(
            lambda params: pytorch_optimizer.SCION(
                params, constraint=is_constrained, foreach=False, **theirs
            ),
            [shape],
        ),
        rtol=1e-7,
        atol=1e-7,
    )


@pytest.mark.parametrize("steps", [1, 5, 8, 11])
@pytest.mark.parametrize("shape", [(6, 6), (9, 4), (3, 8)])
def test_polar_express_equals_its_peer(shape, steps):
    x = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    # The paper divides by 1.01 times the norm. The peer divides by the norm, or by eps if that is more.
    expected = heavyball.utils.msign(x, steps, eps=1.01 * float(x.norm()))
    torch.testing.assert_close(rules.orthogonalize(x[None], steps=steps, method="polar_express")[0], expected)


def test_polar_express_reaches_the_polar_factor_and_keeps_a_null_space():
    generator = torch.Generator().manual_seed(0)
    u, _, vh = torch.linalg.svd(torch.randn(6, 6, dtype=torch.float64, generator=generator))
    x = u * torch.tensor([1, 0.3, 0.02, 0.002, 0, 0], dtype=torch.float64) @ vh
    [found] = rules.orthogonalize(x[None], steps=9, method="polar_express")
    torch.testing.assert_close(found, u[:, :4] @ vh[:4])


@pytest.mark.parametrize("shape", [(5, 5), (6, 3)])
def test_kl_soaps_covariances_equal_its_peers_from_the_same_eigenvalues(shape):
    """The peer keeps no averages of eigenvalues, so ours are set to those that it reads off."""
    generator, w = torch.Generator().manual_seed(0), torch.zeros(shape, dtype=torch.float64)
    optimizer = optim.KLSOAP([w], beta2=0.8, precondition_frequency=5)
    state = optimizer.state[w]
    for step in range(8):
        w.grad = torch.randn(shape, dtype=w.dtype, generator=generator)
        if step < 7:
            optimizer.step()
    expected, bases = (
        [state[f"{name}{axis}"].clone() for axis in (1, 2)] for name in ("covariance", "basis")
    )
    for axis, covariance, basis in zip((1, 2), expected, bases, strict=True):
        state[f"eigenvalues{axis}"].view(-1).copy_((basis.T @ covariance @ basis).diagonal())
    with torch.compiler.set_stance("force_eager"):
        batched = ([x[None] for x in tensors] for tensors in (expected, bases))
        heavyball.utils.update_ggt_kl(w.grad[None], *batched, 100, False, 0.8, 1e-30)
    optimizer.step()
    torch.testing.assert_close([state["covariance1"], state["covariance2"]], expected, rtol=1e-6, atol=1e-6)


def rank_one(step):
    return torch.arange(6.0)[:, None] * torch.tensor([1.0, -2, 0, 3]) * (-1) ** (step // 3)


AWKWARD = {
    "zero": lambda step: torch.zeros(6, 4),
    "rank one": rank_one,
    "tiny": lambda step: 1e-25 * rank_one(step),
    "zero for long": lambda step: rank_one(step) * (step > 500),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("kl_soap", {"beta2": 0.7}),
        ("kron", {"seed": 0}),
        ("scion", {}),
        ("muon", {"orthogonalize": "polar_express"}),
        ("muon_h", {}),
        ("soap_h", {}),
    ],
)
def test_steps_stay_bounded_on_zero_and_rank_deficient_gradients(name, options, kind):
    w = torch.ones(6, 4)
    optimizer = optim.create(name, [{"params": [w], "role": "hidden"}], lr=0.01, weight_decay=0, **options)
    longest = 0.0
    for step in range(600):
        before, w.grad = w.clone(), AWKWARD[kind](step)
        optimizer.step()
        longest = max(longest, float((w - before).abs().max()))
    assert all(
        value.isfinite().all() for value in (w, *optimizer.state[w].values()) if torch.is_tensor(value)
    )
    # After a change of basis, SOAP and its kin divide by a stale v, and a step can be tens of times the rate.
    assert longest == 0 if kind == "zero" else longest < 100 * 0.01
