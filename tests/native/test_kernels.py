"""The kernels compute what the torch models do."""

import platform
import shutil
from dataclasses import replace
from functools import cache

import pytest
import torch
from torch.nn import functional

from optrun._models import architecture
from optrun._models.transformer import LAST_NORM, POSITIONS, Transformer
from optrun._native import build
from optrun._native.binding import Kernel
from tests.support.kernel_cases import (
    ACTIVATIONS,
    Case,
    assert_agree,
    by_kernel,
    by_torch,
    gpt_case,
    mlp_case,
    out_of_range_cases,
    random_cases,
)

# Each takes away the widest vectors that the one before it may use.
NARROWINGS = ["", "-mno-avx512f", "-mno-avx"] if platform.machine() == "x86_64" else [""]


@cache
def cases_with_references():
    return [(case, by_torch(case)) for case in random_cases()]


@pytest.mark.slow
@pytest.mark.parametrize("narrowing", NARROWINGS)
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_each_vector_width_builds_without_warnings_and_agrees_with_torch(monkeypatch, compiler, narrowing):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CC", f"{compiler} -Wall -Wextra -Wshadow -Werror {narrowing}")
    library = build.load()
    for number, (case, expected) in enumerate(cases_with_references()):
        assert_agree(by_kernel(case, library), expected, f"case {number}")


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-ffast-math", "-funsafe-math-optimizations -fvisibility=hidden"])
def test_flags_in_cc_cannot_spoil_the_kernels(monkeypatch, flags):
    monkeypatch.setenv("CC", f"cc {flags}")
    case = gpt_case(0)
    assert_agree(by_kernel(case, build.load()), by_torch(case), flags)
    case.weights[LAST_NORM][0, 0] = torch.nan
    assert by_kernel(case, build.load()).losses[0].isnan()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_and_its_slope_are_accurate_at_every_scale(activation):
    sizes = torch.logspace(-12, 2.5, 300)
    x = torch.cat([-sizes, torch.zeros(1), sizes])
    # Each trial's hidden unit gets one x. With a target of 0, the gradients are 2·y·slope and 2·y.
    ones = torch.ones(len(x), 1, 1)
    weights = {"0.weight": 0 * ones, "0.bias": x[:, None], "2.weight": ones, "2.bias": 0 * ones[:, 0]}
    split = (torch.zeros(1, 1), torch.zeros(1, 1))
    case = Case(
        architecture.mlp((1,), 1, [1], activation), "mse", weights, torch.zeros(1, 1, 1).long(), split
    )
    grads = by_kernel(case, build.load()).grads
    exact = x.double().requires_grad_()
    y = getattr(functional, activation)(exact)
    [slope] = torch.autograd.grad(y.sum(), exact)
    # GELU's tail has a small absolute error, as in torch's float32.
    floor = 2e-7 * x.abs() if activation == "gelu" else 1e-30
    assert ((grads["2.bias"][:, 0] / 2 - y).abs() <= 1e-6 * y.abs() + floor).all()
    assert ((grads["0.bias"][:, 0] / 2 - y * slope).abs() <= 1e-6 * y.abs() + floor).all()


@pytest.mark.parametrize("poison", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize("make_case", [mlp_case, gpt_case], ids=["mlp", "gpt"])
def test_a_trial_diverges_when_it_does_in_torch_and_no_other_is_touched(make_case, seed, poison):
    sound = make_case(seed)
    twice = {name: torch.cat([w[:1], w[:1]]) for name, w in sound.weights.items()}
    case = replace(sound, weights=twice, drawn=sound.drawn[:1, :5])
    unharmed = by_kernel(case, build.load())
    poisoned = list(twice)[seed % len(twice)]
    twice[poisoned][0].view(-1)[0] = poison
    found, expected = by_kernel(case, build.load()), by_torch(case, torch.float32)
    assert found.losses.isfinite().tolist() == expected.losses.isfinite().tolist()
    assert found.scores[0].isfinite().tolist() == expected.scores[0].isfinite().tolist()
    assert found.losses[1] == unharmed.losses[1]
    assert all(torch.equal(found.grads[name][1], unharmed.grads[name][1]) for name in twice)


@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
@pytest.mark.parametrize(
    "model", [architecture.mlp((32,), 9, [32]), Transformer((5,), 9)], ids=["mlp", "gpt"]
)
def test_an_overflow_is_a_divergence(model, loss):
    generator = torch.Generator().manual_seed(0)
    is_gpt = isinstance(model, Transformer)
    shapes = model.shapes() if is_gpt else architecture.size_of(model, False).tensors
    weights = {name: torch.randn(1, *shape, generator=generator) for name, shape in shapes.items()}
    # In the GPT only the first norm's variance overflows.
    for name in [POSITIONS] if is_gpt else weights:
        weights[name] *= 1e25
    split = () if is_gpt else (torch.randn(9, 32, generator=generator), torch.arange(9))
    case = Case(
        model, loss, weights, torch.randint(9, (1, 4, 6 if is_gpt else 1), generator=generator), split
    )
    assert not by_torch(case, torch.float32).losses.isfinite()
    assert not by_kernel(case, build.load()).losses.isfinite()


def test_of_equal_outputs_the_first_is_the_prediction():
    weights = {"0.weight": torch.zeros(1, 5, 2), "0.bias": torch.tensor([[0.0, 1, 1, 1, 0]])}
    split = (torch.ones(4, 2), torch.tensor([1, 1, 1, 3]))
    case = Case(architecture.linear((2,), 5), "cross_entropy", weights, torch.arange(4).view(1, 4, 1), split)
    assert by_kernel(case, build.load()).scores[1].tolist() == [3]


def test_a_row_a_label_or_a_token_out_of_range_is_refused():
    for case in out_of_range_cases():
        with pytest.raises(IndexError, match="out of range"):
            by_kernel(case, build.load())


@pytest.mark.parametrize(
    "spoil",
    [lambda w: w.double(), lambda w: w[:, 1:], lambda w: w.mT.contiguous().mT, lambda w: w.to("meta")],
)
def test_a_tensor_that_the_kernels_would_misread_is_refused(spoil):
    kernel = Kernel(build.load(), architecture.linear((3,), 4), "mse")
    with pytest.raises(TypeError, match="dense"):
        kernel.table({"0.weight": spoil(torch.zeros(2, 4, 3)), "0.bias": torch.zeros(2, 4)})


@pytest.mark.parametrize("width", [2**45, 2**62])
def test_a_model_beyond_any_memory_is_a_memory_error(width):
    with pytest.raises(MemoryError):
        Kernel(build.load(), architecture.mlp((1,), 1, [width]), "mse")
