"""`optrun.rules`: the built-in rules and Muon's parts, within a rule of the user's."""

import inspect

import pytest
import torch

import optrun
from optrun import optim, rules
from optrun._rules import built_in_rules
from tests.support.configs import write
from tests.support.folders import weights
from tests.support.optimizers import trajectory
from tests.support.tasks import TINY

NAMES = [name for name in built_in_rules() if name in rules.__all__]
SHAPES = [(5, 5), (4, 2, 2), (5,)]


def path_of(rule, **options):
    return trajectory(lambda params: optim.create(rule, params, lr=0.02, **options), SHAPES)


@pytest.mark.parametrize("name", [name for name in NAMES if not built_in_rules()[name].noisy])
def test_a_rule_that_only_calls_another_equals_it(name):
    options = {"momentum": 0.6} if "momentum" in inspect.signature(getattr(rules, name)).parameters else {}
    caller = optrun.rule(lambda p: getattr(rules, name)(p, **options))
    torch.testing.assert_close(path_of(caller), path_of(built_in_rules()[name], **options))


def test_kron_draws_its_noise_from_torch(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "normal_", lambda x: x.fill_(0.7))
    monkeypatch.setattr("optrun.optim._stepper.gaussian_noise", lambda seed, t, i, x: torch.full_like(x, 0.7))
    torch.testing.assert_close(
        path_of(optrun.rule(lambda p: rules.kron(p))), path_of(built_in_rules()["kron"])
    )


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"ftml", "ftrl", "sgld"}))
def test_the_direction_is_the_callers_to_change(name):
    still = optrun.rule(lambda p: getattr(rules, name)(p).zero_())
    torch.testing.assert_close(path_of(still), trajectory(optim.SGD, SHAPES, steps=0), rtol=0, atol=0)


def test_two_rules_and_their_caller_keep_their_states_apart():
    @optrun.rule
    def mixed(p):
        p.state("m").fill_(torch.nan)
        rules.lion(p, -p.grad).fill_(torch.nan)
        rules.sgd(p, momentum=0.5).fill_(torch.nan)
        return rules.adam(p, 3 * p.grad, eps=0.1)

    torch.testing.assert_close(path_of(mixed), path_of("adam", grad_scale=3, eps=0.1))


def test_muons_parts_make_muon():
    @optrun.rule
    def from_parts(p):
        return rules.orthogonalize(rules.muon_momentum(p)) * rules.muon_scale(p.shape)

    paths = [
        trajectory(lambda params, rule=rule: optim.create(rule, params, lr=0.02), [(7, 3), (2, 3, 4)])
        for rule in (from_parts, built_in_rules()["muon"])
    ]
    torch.testing.assert_close(*paths, rtol=0, atol=0)


GRAFTED = """
import optrun
from optrun import rules


@optrun.rule
def grafted(p, beta1=0.9):
    size, way = rules.lamb(p, beta1=beta1), rules.shampoo(p, beta1=beta1, precondition_frequency=3, eps=1e-4)
    return way * p.norm(size) / p.norm(way)
"""


@pytest.mark.slow
def test_a_caller_stacks_and_goes_on_exactly(cli, no_figures):
    write("my_rules.py", GRAFTED)
    task = (*TINY, "optimizer=my_rules.grafted", "train.precision=float64", "optimizer.lr=0.03")
    assert "one at a time" not in cli("-m", *task, "optimizer.beta1=0.5,0.8", "out=sweep").err
    cli(*task, "optimizer.beta1=0.8", "train.keep_at=[7]", "out=alone")
    cli("start_from=alone@7", "out=continued")
    torch.testing.assert_close(weights("sweep/1"), weights("alone"))
    torch.testing.assert_close(weights("continued"), weights("alone"), rtol=0, atol=0)


def test_mistakes_name_their_cause():
    with pytest.raises(TypeError, match=r"rules.muon has no option momentun. Did you mean momentum"):
        path_of(optrun.rule(lambda p: rules.muon(p, momentun=0.9)))
    with pytest.raises(ValueError, match="lr_scaling=orginal"):
        path_of(optrun.rule(lambda p: rules.muon(p, lr_scaling="orginal")))
    with pytest.raises(TypeError, match="takes p first"):
        path_of(optrun.rule(lambda p: rules.adam(p.grad)))
    with pytest.raises(ValueError, match="Give vectors to AdamW"):
        path_of(optrun.rule(lambda p: rules.orthogonalize(p.grad)))
    for name in set(built_in_rules()) - set(NAMES):
        with pytest.raises(AttributeError, match=f"{name} cannot run within another rule"):
            getattr(rules, name)
