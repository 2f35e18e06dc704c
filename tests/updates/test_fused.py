"""The kernels of `fused=True`, and their cache. The core rules are traced, and a few are built."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import optrun
from optrun import optim
from optrun._base.files import cache_folder
from optrun._updates import kernels, pieces
from tests.support.optimizers import WRAPPED, create, make_params, rule_of, take_steps
from tests.support.tasks import CORE
from tests.support.trainers import run_trace


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CORE if not rule_of(name).sums_over_tensors])
def test_traced_fused_kernel_equals_eager(monkeypatch, name):
    monkeypatch.setattr(kernels, "load", run_trace)
    monkeypatch.setattr(pieces, "_built", {})
    monkeypatch.setattr(pieces, "_TRACED_LENGTH", 13)
    monkeypatch.setattr(pieces, "SMALL", 0)
    shapes = {"fc.weight": (5, 5), "second.weight": (5, 5)}
    options = WRAPPED | {"lr_multipliers": [["second", 0.5]]}
    if period := rule_of(name).period:
        options[period] = 3  # those steps are eager, and Kron's default is every one
    results = [
        take_steps(create(name, make_params(shapes=shapes), fused=is_fused, **options), range(6))
        for is_fused in (True, False)
    ]
    torch.testing.assert_close(*results)
    assert pieces._built


@pytest.mark.slow
def test_fused_lamb_equals_eager_and_continues_exactly():
    shapes = {"large": (700, 500), "medium": (101, 99), "bias": (7,)}

    def make(is_fused):
        params = make_params(torch.float32, shapes)
        params["medium"] = params["medium"].T
        return create("lamb", params, fused=is_fused, exclude_from_weight_decay=["bias"])

    expected = take_steps(make(True), range(6))
    torch.testing.assert_close(expected, take_steps(make(False), range(6)))
    take_steps(paused := make(True), range(3))
    resumed = create("lamb", dict(zip(shapes, paused.param_groups[0]["params"], strict=True)), fused=True)
    resumed.load_state_dict(paused.state_dict())
    torch.testing.assert_close(take_steps(resumed, range(3, 6)), expected, rtol=0, atol=0)


# It prints whether it had to load the compiler.
TWO_STEPS = """
import sys
import torch
from optrun import optim

weight = torch.zeros(int(sys.argv[1]))
weight.grad = torch.ones_like(weight)
optimizer = optim.create("sgd", [weight], lr=float(sys.argv[2]), fused=True)
optimizer.step()
optimizer.step()
assert weight.eq(-2 * float(sys.argv[2])).all()
print("torch._inductor.codegen.cpp" in sys.modules)
"""


def start_two_steps(length=10_000, lr=0.5):
    return subprocess.Popen([sys.executable, "-c", TWO_STEPS, str(length), str(lr)], stdout=subprocess.PIPE)


def has_built(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output.strip() == b"True"


@pytest.mark.slow
def test_a_kernel_is_built_once_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTRUN_CACHE", str(tmp_path / "cache"))
    racing = [start_two_steps(), start_two_steps()]
    assert sorted(map(has_built, racing)) == [False, True]
    assert not has_built(start_two_steps(length=12_345, lr=0.25))
    [entry] = cache_folder("kernels").glob("*.pt2")
    entry.write_bytes(entry.read_bytes()[:-9] + b"123456789")
    assert has_built(start_two_steps())


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_stops_nothing(monkeypatch):
    Path("file").touch()  # nothing can be made below a file, even by root
    monkeypatch.setenv("OPTRUN_CACHE", "file/cache")
    assert has_built(start_two_steps())


@pytest.fixture
def kernel_name(monkeypatch):
    """Return a function that gives the name under which a rule's kernel for one matrix would be cached."""

    def name_of(rule, shape=(4, 5), dtype=torch.float32, **options):
        names = []
        monkeypatch.setattr(kernels, "load", lambda name, program, device: names.append(name))
        monkeypatch.setattr(pieces, "_built", {})
        monkeypatch.setattr(pieces, "_TRACED_LENGTH", 13)
        monkeypatch.setattr(pieces, "SMALL", 0)
        # The first step allocates the state, and does not call the kernel.
        take_steps(optim.create(rule, make_params(dtype, {"w": shape}).items(), fused=True, **options), [0])
        [name] = names
        return name

    return name_of


def test_whatever_shapes_a_kernel_changes_its_name(kernel_name):
    shaping = [{"dtype": torch.float64}, {"amsgrad": True}, {"clip_norm": 1.0}, {"cautious": True}]
    names = {kernel_name("adam", **changes) for changes in ({}, *shaping)}
    names |= {kernel_name("lion"), kernel_name("muon"), kernel_name("muon", shape=(5, 4))}
    assert len(names) == len(shaping) + 4
    assert kernel_name("adam", shape=(7, 3), lr=0.5, beta1=0.5) == kernel_name("adam")


def test_editing_what_a_rule_calls_changes_the_name_of_its_kernel(kernel_name):
    def rule_that_calls(function):
        @optrun.rule
        def summing(p):
            return p.state("sum").add_(function(p.grad))

        return summing

    names = [kernel_name(rule_that_calls(function)) for function in (torch.sin, torch.sin, torch.cos)]
    assert names[0] == names[1] != names[2]
