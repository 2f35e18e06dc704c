"""`p.log`."""

from pathlib import Path

import pytest
import torch

from optrun import optim
from tests.support.folders import assert_same_results, probed, weights
from tests.support.plans import stacks_in
from tests.support.tasks import TINY
from tests.support.trainers import plan_as_for_a_gpu

MY_RULES = """
import optrun

@optrun.rule(elementwise=True)
def plain(p):
    p.log("gradient", p.norm(p.grad))
    p.log("t", p.t)
    return p.grad

def after(p):
    p.log("weight", p.norm(p.w))

@optrun.rule(after_step=after)
def stateful(p):
    count = p.scalar_state("count")
    p.log('count, before "größe"', count)
    count += 1
    p.log("gradient", p.norm(p.grad))
    return p.grad

@optrun.rule
def mixing(p):
    p.log("gradient", p.grad.norm())
    return p.grad

@optrun.rule
def misshapen(p):
    p.log("whole", p.grad)
    p.log("grad_norm", 7)
    return p.grad
"""
TASK = (*TINY, "optimizer.lr=0.1,0.3", "train.probe_every=7")


@pytest.fixture(autouse=True)
def my_rules(empty_folder, no_figures, in_process):
    Path("my_rules.py").write_text(MY_RULES, encoding="utf-8")


@pytest.fixture(params=[True, False])
def is_graphed(request, monkeypatch):
    if request.param:
        plan_as_for_a_gpu(monkeypatch)
    return request.param


def named(folder, wanted):
    return {(step, tensor): x for (step, name, tensor), x in probed(folder).items() if name == wanted}


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["plain", "stateful", "mixing"])
def test_each_trial_and_tensor_has_its_own_number(cli, rule, is_graphed):
    task = ("-m", *TASK, f"optimizer=my_rules.{rule}")
    said = cli(*task, "train.probes=norms", "out=run").out
    assert ("mixes the trials" in said) == (rule == "mixing")
    assert (stacks_in("run")[0].runner == "graphed") == is_graphed
    for trial in ("run/0", "run/1"):
        assert len(named(trial, "gradient")) == 3 * 4
        assert named(trial, "gradient") == pytest.approx(named(trial, "grad_norm"), rel=1e-5)
    cli(*task, "train.probe_every=null", "out=unprobed")
    assert not probed("unprobed/0")
    torch.testing.assert_close(weights("run/1"), weights("unprobed/1"), rtol=0, atol=0)


@pytest.mark.slow
def test_state_is_logged_as_it_was_and_after_step_logs_too(cli, interrupted, is_graphed):
    task = ("-m", *TASK, "optimizer=my_rules.stateful", "train.checkpoint_every=4")
    cli(*task, "out=run")
    assert named("run/0", 'count, before "größe"')[13, "0.bias"] == 13
    assert named("run/0", "weight")[19, "0.bias"] == pytest.approx(weights("run/0")["0.bias"].norm().item())
    interrupted(*task, "out=resumed", jobs=5)
    assert "again" not in cli("resume", "resumed").out
    assert_same_results("run", "resumed")


def test_the_log_alone_can_be_asked_for(cli):
    cli(*TINY, "optimizer=my_rules.plain", "train.probes=[log]", "out=run")
    assert {name for _, name, _ in probed("run")} == {"gradient", "t"}
    assert named("run", "t")[4, "2.weight"] == 5


def test_a_misshapen_value_is_named_and_a_probes_name_is_kept_apart(cli):
    said = cli("-m", *TASK, "optimizer=my_rules.misshapen", "train.probes=norms", "out=run").out
    assert "p.log('whole', x) is not recorded" in said
    assert set(named("run/0", "rule.grad_norm").values()) == {7}
    assert 7 not in named("run/0", "grad_norm").values()


def test_in_the_library_it_does_nothing(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    weight = torch.nn.Parameter(torch.ones(3))
    weight.grad = torch.ones(3)
    optim.create("my_rules.plain", [weight], lr=0.25).step()
    assert weight.tolist() == [0.75] * 3
