"""Each means that a rule has gives one result: in a stack, graphed, in the library and after a resume."""

from pathlib import Path

import pytest
import torch

import optrun
from optrun import optim
from optrun._schema import presets
from optrun._updates import kernels, pieces
from tests.support.agreement import assert_graphed_equals_eager, assert_stack_equals_library
from tests.support.folders import assert_same_results
from tests.support.optimizers import WRAPPED
from tests.support.plans import stacks_in
from tests.support.tasks import TINY
from tests.support.trainers import run_trace

RULES = """
import math

import optrun


@optrun.rule(elementwise=True)
def by_role(p):
    return p.grad * {"input": 1, "hidden": 2, "output": 3, "bias": 4}[p.role]


@optrun.rule(elementwise=True)
def centered(p):
    return (p.grad - p.scalar_state("mean").lerp_(p.mean(p.grad), 0.5)) / (1 + p.sum(p.grad > 0))


@optrun.rule
def standardized(p):
    count = yield math.prod(p.shape)
    mean = (yield p.sum(p.grad)) / count
    variance = (yield p.sum((p.grad - mean) ** 2)) / count
    return (p.grad - mean) / variance.sqrt_()


def shrink(p, every=3, **options):
    if p.t % every == 0:
        count = p.state("made_late").add_(1)
        p.w.sub_(p.lr * options["strength"] * p.mean(p.w) / count)


@optrun.rule(elementwise=True, after_step=shrink)
def shrinking(p, strength=0.5):
    return p.grad


@optrun.rule(period="every")
def refreshing(p, every=3):
    scale = p.state("scale", 1.0)
    if p.is_due:
        total = p.state("made_late").add_(p.grad)
        scale.copy_(p.w.new_tensor(total.tolist()).cos())  # which no trace could record
    return scale * p.grad
"""
NAMES = [f"my_rules.{name}" for name in ("by_role", "centered", "standardized", "shrinking", "refreshing")]


@pytest.fixture(autouse=True)
def my_rules(empty_folder, no_figures):
    Path("my_rules.py").write_text(RULES)
    presets.search_for_modules(str(Path.cwd()))


def stepped(rule, grads, steps=1, **options):
    """Weights that start at 0, after steps at a rate of 1."""
    params = [torch.zeros_like(grad) for grad in grads]
    optimizer = optim.create(rule, params, lr=1, **options)
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad
    for _ in range(steps):
        optimizer.step()
    return [param.tolist() for param in params]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, WRAPPED], ids=["plain", "wrapped"])
@pytest.mark.parametrize("name", NAMES)
def test_stack_equals_library(name, options):
    assert_stack_equals_library(name, options)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_traced_step_equals_eager(monkeypatch, name):
    assert_graphed_equals_eager(monkeypatch, f"optimizer={name}", "optimizer.lr=0.01,0.03")


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_sweep_is_one_stack_and_resumes_exactly(cli, interrupted, name):
    task = ("-m", *TINY, f"optimizer={name}", "optimizer.lr=0.01,0.03", "train.checkpoint_every=4")
    cli(*task, "out=straight")
    assert [stack.trials for stack in stacks_in("straight")] == [[0, 1]]
    interrupted(*task, "out=paused")
    cli("resume", "paused")
    assert_same_results("straight", "paused")


@pytest.mark.parametrize("is_fused", [False, True])
def test_tensors_of_one_shape_keep_their_own_roles(monkeypatch, is_fused):
    monkeypatch.setattr(kernels, "load", run_trace)
    monkeypatch.setattr(pieces, "SMALL", 0)
    net = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(3)))
    optimizer = optim.create("my_rules.by_role", net, lr=1, fused=is_fused)
    for param in net.parameters():
        param.data, param.grad = torch.zeros_like(param), torch.ones_like(param)
    optimizer.step()
    optimizer.step()
    assert [param.mean().item() for param in net.parameters()] == [-2, -8, -4, -8, -6, -8]


def test_a_bare_parameter_has_no_role():
    @optrun.rule
    def roleless(p):
        return p.grad * (p.role is None)

    assert stepped(roleless, [torch.ones(1)]) == [[-1]]


def test_sum_and_mean_of_tensors_of_any_rank():
    @optrun.rule
    def both(p):
        return p.sum(p.grad) + 10 * p.mean(p.grad)

    grads = [torch.tensor(2.0), torch.tensor([1.0, 3]), torch.tensor([[1.0], [5]])]
    assert stepped(both, grads) == [-22, [-24, -24], [[-36], [-36]]]


def test_sums_are_over_all_tensors():
    grads = [torch.tensor(1.0), torch.tensor([[2.0, 3], [5, 9]]), torch.tensor([4.0])]
    together = torch.cat([grad.flatten() for grad in grads])
    moved = torch.cat(
        [torch.tensor(weights).flatten() for weights in stepped("my_rules.standardized", grads)]
    )
    torch.testing.assert_close(-moved, (together - together.mean()) / together.std(correction=0))


@optrun.rule
def share_of_vectors(p):
    if len(p.shape) != 1:
        return p.grad
    return p.grad / (yield p.sum(p.grad))


def test_a_sum_leaves_out_other_groups_and_tensors_that_do_not_yield():
    shapes = {"a": [1], "b": [3], "matrix": [1, 1], "adamw": [1], "idle": [1], "apart": [2]}
    params = {name: torch.zeros(shape) for name, shape in shapes.items()}
    named = list(params.items())
    groups = [{"params": named[:-1]}, {"params": named[-1:]}]
    optimizer = optim.create(share_of_vectors, groups, lr=1, adamw_for=["adamw"])
    for name in shapes.keys() - {"idle"}:
        params[name].grad = torch.full(shapes[name], 2.0)
    optimizer.step()
    assert [-param.mean().item() for param in params.values()] == pytest.approx([0.25, 0.25, 2, 1, 0, 0.5])


def test_a_rule_that_sums_says_that_it_is_not_fused():
    with pytest.warns(UserWarning, match="not compiled"):
        assert stepped(share_of_vectors, [torch.ones(2)], fused=True) == [[-0.5, -0.5]]


@pytest.mark.parametrize(
    ("term", "said"),
    [(lambda p: p.grad, r"shape \[1, 2\]"), (lambda p: None, "None"), (lambda p: (1, 2), "2")],
)
def test_yielding_anything_but_a_number_is_an_error(term, said):
    @optrun.rule
    def wrong(p):
        yield term(p)

    with pytest.raises(TypeError, match=f"p.sum.*{said}") as raised:
        stepped(wrong, [torch.ones(2)])
    assert raised.traceback[-1].name == "wrong"


def test_yields_are_paired_by_their_order_and_a_skipped_one_is_an_error():
    @optrun.rule
    def in_two_branches(p):
        if len(p.shape) > 1:
            return p.grad * (yield 10) * (yield 1)
        return p.grad * (yield 5) * (yield 2)

    @optrun.rule
    def matrices_go_on(p):
        total = yield 1
        return p.grad * ((yield 10) if len(p.shape) > 1 else total)

    @optrun.rule
    def vectors_skip(p):
        if len(p.shape) > 1:
            yield 10
        return p.grad * (yield 1)

    grads = [torch.ones(1, 1), torch.ones(1)]
    assert stepped(in_two_branches, grads) == [[[-45]], [-45]]
    assert stepped(matrices_go_on, grads) == [[[-10]], [-2]]
    with pytest.raises(TypeError, match="yield 0"):
        stepped(vectors_skip, grads)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_after_step_may_change_the_weights_and_shares_the_rules_options(dtype):
    def limit(p, bound):
        p.w.clamp_(-bound, bound)

    @optrun.rule(after_step=limit)
    def bounded(p, bound=2.0):
        return p.grad

    grads = [torch.tensor([0.5, 1.5], dtype=dtype)]
    assert stepped(bounded, grads, steps=2) == [[-1, -2]]
    assert stepped(bounded, grads, steps=2, bound=2.5) == [[-1, -2.5]]


def test_after_step_is_told_that_it_has_no_gradient():
    @optrun.rule(after_step=lambda p: p.grad)
    def peeking(p):
        return p.grad

    with pytest.raises(AttributeError, match="after_step has no"):
        stepped(peeking, [torch.ones(1)])


@pytest.mark.parametrize("is_fused", [False, True])
def test_every_kth_step_is_due(monkeypatch, is_fused):
    @optrun.rule(period="k")
    def counting(p, k=3):
        return p.grad * (p.t if p.is_due else 0)

    monkeypatch.setattr(kernels, "load", run_trace)
    monkeypatch.setattr(pieces, "SMALL", 0)
    assert stepped(counting, [torch.ones(2)], steps=7, fused=is_fused) == [[-9, -9]]
    assert stepped(counting, [torch.ones(2)], steps=7, fused=is_fused, k=0) == [[0, 0]]


def test_a_period_names_a_whole_number():
    for name in ("beta", "missing"):
        with pytest.raises(TypeError, match="an int"):
            optrun.rule(period=name)(lambda p, beta=0.5: p.grad)


def test_what_would_silently_never_run_is_an_error():
    def summing(p):
        yield 1

    for hook in (summing, share_of_vectors):
        with pytest.raises(TypeError, match="plain function"):
            optrun.rule(after_step=hook)(lambda p: p.grad)
    with pytest.raises(AttributeError, match="needs a period"):
        stepped(optrun.rule(lambda p: p.grad * p.is_due), [torch.ones(1)])


@pytest.mark.slow
@pytest.mark.parametrize(("period", "steps"), [(50, 60), (200, 300), (25, 30)])
def test_a_rare_after_step_that_mixes_trials_is_found(cli, period, steps):
    Path("my_rare.py").write_text(
        f"import optrun\ndef mix(p):\n    if p.t % {period} == 0: p.w.div_(p.w.norm())\n"
        "@optrun.rule(after_step=mix)\ndef rare(p): return p.grad\n"
    )
    assert "mixes" in cli("-m", *TINY, f"train.steps={steps}", "optimizer=my_rare.rare", "seed=0,1").out
