"""optimizer.role_lr.ROLE is a number that multiplies the rate of one role's tensors."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch.distributed import checkpoint

import optrun
from optrun import optim
from optrun._base.errors import InputError
from optrun._config.trials import with_values
from optrun._engine.protocol import Job
from optrun._engine.trainer import Trainer
from optrun._spec.maker import SpecMaker
from optrun._store.plan import StackPlan
from tests.support.configs import specs_for, write
from tests.support.datasets import data_of
from tests.support.folders import rows
from tests.support.plans import stacks_in
from tests.support.tasks import CORE, TASK, TINY, TINY_GPT
from tests.support.trainers import capture_by_tracing, finish, trainer_for

EXACT = (*TINY, "model.activation=tanh", "train.precision=float64", "train.eval_every=5")
FACTORS = (1, 0.5, 2)  # the first trial has none, so the stack cannot go by it
SWEEP = "optimizer.role_lr.input=1,0.5,2"
RULES = """
import optrun


@optrun.rule(elementwise=True)
def signs(p):
    return p.grad.tanh()


@optrun.rule(elementwise=True)
def by_role(p):
    return p.grad * (2 if p.role == "bias" else 1)


@optrun.rule
def same_name(p, role_lr=1.0):
    return p.grad * role_lr
"""
pytestmark = pytest.mark.usefixtures("no_figures")


def trainer_with(runner, specs, saved=None, native=False):
    plan = StackPlan(list(range(len(specs))), 1, True, 0, runner, runner, native)
    return Trainer(Job(plan, specs, saved, 1), data_of(specs[0]))


def alone_with_multipliers(*task, role="input", factors=FACTORS):
    """Return the weights of lone runs that have the factors in `lr_multipliers`."""
    trainers = (trainer_for(*task, f"optimizer.lr_multipliers=[[role:{role},{x}]]") for x in factors)
    return {index: finish(trainer)[0] for index, trainer in enumerate(trainers)}


@pytest.mark.slow
@pytest.mark.parametrize("name", CORE)
def test_a_stack_of_factors_equals_lone_runs_with_multipliers(name):
    task = (*EXACT, f"optimizer={name}", "optimizer.weight_decay=0.1")
    if name == "soap":  # the softmax makes the last gradient singular along the classes
        task += ("data.classes=7", "optimizer.max_dimension=6")
    stacked = finish(trainer_for(*task, SWEEP))
    torch.testing.assert_close(stacked, alone_with_multipliers(*task), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("runner", ["eager", "flat", pytest.param("graphed", marks=pytest.mark.slow)])
def test_each_runner_applies_the_factors_after_a_resume_too(monkeypatch, runner):
    capture_by_tracing(monkeypatch)
    task = (*EXACT, "optimizer=schedule_free", "optimizer.role_lr.bias=3")
    specs = specs_for(*task, SWEEP)
    begun = trainer_with(runner, specs)
    begun.run_segment()
    resumed = finish(trainer_with(runner, specs, begun.snapshot().save()))
    torch.testing.assert_close(resumed, finish(begun), rtol=0, atol=1e-12)
    torch.testing.assert_close(resumed, alone_with_multipliers(*task), rtol=0, atol=1e-10)


@pytest.mark.parametrize("runner", ["eager", "flat"])
def test_the_native_kernels_train_a_stack_of_factors(runner):
    task = (*TINY_GPT, "optimizer=sgd", "optimizer.lr=0.05")
    trainer = trainer_with(runner, specs_for(*task, "optimizer.role_lr.embedding=1,0.5,2"), native=True)
    assert trainer.objective.is_native
    expected = alone_with_multipliers(*task, role="embedding")
    torch.testing.assert_close(finish(trainer), expected, rtol=1e-4, atol=1e-5)


def test_the_others_go_on_when_the_trial_with_a_factor_diverges():
    task = (*EXACT, "model.activation=relu", "optimizer=sgd", "train.loss=mse")
    trained = finish(trainer_for(*task, "optimizer.role_lr.output=1e300,1"))
    assert trained[0] is None
    torch.testing.assert_close(trained[1], finish(trainer_for(*task))[0], rtol=0, atol=1e-12)


def test_it_multiplies_with_lr_multipliers_and_adamw_lr_ratio():
    task = (*EXACT, "optimizer=muon", "optimizer.weight_decay=0")
    factors = ("role_lr.bias=2", "lr_multipliers=[[bias,3]]", "adamw_lr_ratio=0.05")
    together = finish(trainer_for(*task, *(f"optimizer.{factor}" for factor in factors)))
    torch.testing.assert_close(together, finish(trainer_for(*task, "optimizer.adamw_lr_ratio=0.3")))


@pytest.mark.parametrize(("values", "vectors"), [("1", 1), ("1,2", 2)])
def test_only_a_factor_other_than_1_parts_a_flat_stacks_tensors(values, vectors):
    trainer = trainer_for(*TINY, "optimizer=adam", f"optimizer.role_lr.input={values}")
    assert len(trainer.runner.layouts) == vectors


@pytest.mark.parametrize(("rule", "runner"), [("signs", "flat"), ("by_role", "eager")])
def test_a_rule_of_the_users_trains_as_one_stack(rule, runner):
    Path("my_rules.py").write_text(RULES)
    task = (*EXACT, f"optimizer=my_rules.{rule}")
    trainer = trainer_for(*task, "optimizer.role_lr.bias=2,0.5")
    assert trainer.runner_name == runner  # without the factor, joining would hide a bias from the rule
    expected = alone_with_multipliers(*task, role="bias", factors=(2, 0.5))
    torch.testing.assert_close(finish(trainer), expected, rtol=0, atol=1e-10)


def test_a_rule_may_have_an_option_of_that_name():
    Path("my_rules.py").write_text(RULES)
    task = (*EXACT, "optimizer=my_rules.same_name")
    doubled = finish(trainer_for(*task, "optimizer.lr=0.1", "optimizer.role_lr=2"))
    torch.testing.assert_close(doubled, finish(trainer_for(*task, "optimizer.lr=0.2")))


def test_a_sweep_is_one_stack_and_an_interval_tunes_it(cli):
    cli("-m", *TINY, "optimizer.role_lr.input=tag(log,interval(0.1,10))", "search.trials=4", "out=run")
    assert len(stacks_in("run")) == 1
    for column in ("optimizer.role_lr.input", "train_loss"):
        assert len({row[column] for row in rows("run/results.csv")}) == 4


def test_with_values_checks_the_factor_and_gives_the_words_that_repeat_the_trial():
    maker = SpecMaker()
    [spec] = specs_for(*TINY, "optimizer.role_lr.bias=3", maker=maker)
    changed = with_values(spec, {"optimizer.role_lr.input": 2.0, "optimizer.role_lr.gain": 1.0}, maker)
    assert (spec.role_factors, changed.role_factors) == ({"bias": 3}, {"bias": 3, "input": 2})
    assert specs_for(*changed.planned.overrides)[0].planned.setting_key() == changed.planned.setting_key()
    with pytest.raises(InputError, match="0 or more"):
        with_values(spec, {"optimizer.role_lr.input": -1}, maker)


def test_a_preset_a_workload_and_the_command_line_each_set_their_roles():
    write("conf/optimizer/mine.yaml", "defaults: [adamw]\nrole_lr: {embedding: 3, bias: 4}")
    write("conf/workload/job.yaml", "# @package _global_\noptimizer: {role_lr: {input: 5, bias: 6}}")
    [spec] = specs_for(*TINY, "optimizer=mine", "workload=job", "optimizer.role_lr.output=7")
    assert spec.role_factors == {"embedding": 3, "bias": 6, "input": 5, "output": 7}


@pytest.mark.parametrize("words", ["optimizer.role_lr.{}=2", "optimizer.role_lr={{{}:2,bias:3}}"])
def test_a_role_that_one_model_lacks_leaves_only_that_trials_command(words):
    overrides = ("optimizer.role_lr.output=4", words.format("input"))
    linear, mlp = specs_for(*TASK, "model=linear,mlp", *overrides)
    assert specs_for(*mlp.planned.overrides)[0].role_factors == mlp.role_factors
    del (expected := linear.role_factors)["input"]
    assert specs_for(*linear.planned.overrides)[0].role_factors == expected


def test_a_factor_of_1_is_the_setting_of_a_trial_from_before_the_option():
    [usual], [one, two] = specs_for(*TINY), specs_for(*TINY, "optimizer.role_lr.bias=1,2")
    del usual.planned.config["optimizer"]["role_lr"]
    assert usual.planned.setting_key() == one.planned.setting_key() != two.planned.setting_key()


def test_folders_are_told_apart_by_a_factor_that_only_one_has(cli):
    cli(*TINY, "out=usual")
    cli(*TINY, "optimizer.role_lr.bias=2", "out=scaled")
    assert list(optrun.load("usual", "scaled").trials["optimizer.role_lr.bias"]) == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("optimizer.role_lr.embeding=3", "embeding is no role. Did you mean embedding?"),
        ("optimizer.role_lr.bias=-1", "a number, 0 or more"),
        ("optimizer.role_lr.bias=fast", "a number, 0 or more"),
        ("optimizer.role_lr=3", "Name a role"),
        ("role_lr.hidden=3", "Did you mean optimizer.role_lr.hidden?"),
        ("optimizer.role_lr.bias=2 optimizer.role_lr.gain=3", "role_lr.gain has no effect in this model"),
        ("optimizer.role_lr={bias:2,gain:3}", "role_lr.gain has no effect in this model"),
        ("optimizer.vary.role_lr.bias=step", "a role's factor is constant"),
        ("optimizer=torch.optim.SGD optimizer.role_lr.bias=2", "it is an option of rules"),
    ],
)
def test_mistakes_are_refused(refused, arguments, expected):
    assert expected in refused(*TINY, *arguments.split())


def moves(optimizer):
    params = optimizer.param_groups[0]["params"]
    before = [param.detach().clone() for param in params]
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer.step()
    return [round((old - new).mean().item(), 4) for old, new in zip(before, params, strict=True)]


def test_the_library_takes_it_where_tensors_have_roles():
    net = torch.nn.Linear(2, 2)
    optimizer = optim.SGD(net, lr=1, role_lr={"bias": 2, "gain": 5}, lr_multipliers={"bias": 3})
    assert moves(optimizer) == moves(pickle.loads(pickle.dumps(optimizer))) == [1, 6]
    with pytest.raises(InputError, match="no tensor has a role"):
        optim.SGD(net.parameters(), lr=1, role_lr={"bias": 2})


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.slow
def test_a_distributed_checkpoint_from_before_the_option_loads():
    optimizer = optim.SGD(torch.nn.Linear(2, 2), lr=1)
    older, state = copy.deepcopy(optimizer.state_dict()), optimizer.state_dict()
    older["param_groups"][0]["lr"] = 2.0
    del older["param_groups"][0]["role_lr"]
    checkpoint.save(older, checkpoint_id="saved")
    checkpoint.load(state, checkpoint_id="saved")  # it asks for every key of `state`
    optimizer.load_state_dict(state)
    assert moves(optimizer) == [2, 2]
