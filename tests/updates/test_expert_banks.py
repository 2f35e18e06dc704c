"""A bank of experts, [experts, out, in], is one matrix for each expert."""

import pytest
import torch
from torch import nn

from optrun import optim
from optrun._models.infer_roles import banks_of
from optrun._rules import built_in_rules
from optrun._rules.patterns import Treatment
from optrun._schema.options import defaults
from optrun._updates import kernels, pieces, stages
from optrun._updates.param import Param
from tests.support.trainers import run_trace

MATRIX_RULES = [name for name, rule in built_in_rules().items() if rule.on_matrices]
OLDER_THAN_BANKS = ["muon", "normuon", "shampoo", "soap"]
SHAPE = (3, 4, 4)


@pytest.fixture(autouse=True)
def one_noise(monkeypatch):
    """Give every expert and every lone matrix the same noise in a step."""
    monkeypatch.setattr(
        "optrun.optim._stepper.gaussian_noise",
        lambda seed, t, index, like: values(1000 + t, SHAPE[1:]).expand_as(like).clone(),
    )


def values(seed, shape=SHAPE):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def with_banks():
    return nn.ParameterDict({"up": values(100), "down": values(101)})


def train(optimizer, net, steps):
    for step in steps:
        net["up"].grad, net["down"].grad = values(step), values(step + 50)
        optimizer.step()
    return dict(net)


def test_kernels_gains_and_scales_are_no_banks():
    net = nn.Sequential(
        nn.Conv1d(2, 2, 2),
        nn.utils.parametrizations.weight_norm(nn.ConvTranspose1d(2, 2, 2)),
        nn.LayerNorm([2, 2, 2]),
    )
    net.experts, net.taps, net.scale = (
        nn.Parameter(torch.ones(shape)) for shape in (SHAPE, SHAPE, (3, 1, 1))
    )
    assert banks_of(net) == {"experts", "taps"}
    assert banks_of(net, lambda: torch.conv1d(torch.ones(1, 4, 9), net.taps)) == {"experts"}


@pytest.mark.slow
@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("name", MATRIX_RULES)
def test_each_expert_steps_as_it_would_alone(monkeypatch, name, is_fused):
    if is_fused:
        monkeypatch.setattr(kernels, "load", run_trace)
        monkeypatch.setattr(pieces, "_built", {})
        monkeypatch.setattr(pieces, "SMALL", 16)
    net, experts = with_banks(), list(values(100))
    train(optim.create(name, net, weight_decay=0.1, fused=is_fused), net, range(12))
    alone = optim.create(name, experts, weight_decay=0.1)
    for step in range(12):
        for expert, grad in zip(experts, values(step), strict=True):
            expert.grad = grad
        alone.step()
    torch.testing.assert_close(net["up"], torch.stack(experts))


@pytest.mark.parametrize("name", MATRIX_RULES)
def test_each_trial_of_a_stack_gives_its_own_numbers_to_its_experts(name):
    rule = built_in_rules()[name]

    def trained(number, trials):
        weight, state = values(100).repeat(trials, 1, 1, 1), {}
        options = defaults(rule.options) | {
            key: number for key in ("momentum", "beta2") if key in rule.options
        }
        for t in range(1, 13):
            grad = values(t).expand_as(weight)
            p = Param(rule, weight, grad, state, options, Treatment(is_bank=True), number / 10, t)
            p.noise = values(1000 + t).expand_as(weight)
            stages.update([p], [])
            stages.after_step(p)
        return weight

    stacked = trained(torch.tensor([0.5, 0.9], dtype=torch.float64).view(2, 1, 1, 1), trials=2)
    torch.testing.assert_close(stacked, torch.cat([trained(0.5, trials=1), trained(0.9, trials=1)]))


@pytest.mark.parametrize(
    ("name", "lacks_the_option"),
    [(name, False) for name in MATRIX_RULES] + [(name, True) for name in OLDER_THAN_BANKS],
)
def test_state_that_took_a_bank_for_a_kernel_goes_on_that_way(name, lacks_the_option):
    straight, paused = with_banks(), with_banks()
    expected = train(optim.create(name, straight.named_parameters()), straight, range(12))
    train(first := optim.create(name, paused.named_parameters()), paused, range(5))
    saved = first.state_dict()
    if lacks_the_option:
        del saved["param_groups"][0]["split_banks"]
        saved["param_groups"][0]["param_banks"] = [True, True]  # as a run finds them when it resumes
    second = optim.create(name, paused)
    second.load_state_dict(saved)
    torch.testing.assert_close(train(second, paused, range(5, 12)), expected, rtol=0, atol=0)


def test_soap_leaves_an_expert_that_gets_no_token_where_it_is():
    net = nn.ParameterDict({"up": torch.zeros(SHAPE, dtype=torch.float64)})
    optimizer, path = optim.SOAP(net, lr=0.01, weight_decay=0), []
    for step in range(14):
        net["up"].grad = values(step)
        net["up"].grad[0, 2:] = 0  # units that do not fire
        net["up"].grad[0] *= 2 <= step < 6
        optimizer.step()
        path.append(net["up"][0].detach().clone())
    assert path[5].any() and torch.equal(path[5], path[-1])
