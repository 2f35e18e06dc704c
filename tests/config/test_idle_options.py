"""An option that is typed either changes the result, or is refused."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml

from optrun._base.errors import InputError
from optrun._rules.shared import SHARED
from optrun._spec import idle
from optrun._spec.declared import declared_by
from optrun._store.folder import RunFolder
from tests.support.configs import specs_for
from tests.support.folders import assert_same_results
from tests.support.tasks import CORE, SCHEDULES, TINY
from tests.support.trainers import trainer_of

STEPS = 12
pytestmark = pytest.mark.usefixtures("no_figures")

# Values that bite on this small task. Any other number is halved, or becomes 0.3, and a switch is flipped.
OTHER_VALUES = {
    "adamw_eps": 0.1,
    "adamw_for": ["0.weight"],
    "average": "ema",
    "average_window": 5,
    "beta2_decay": -0.3,
    "clip_norm": 0.01,
    "clip_norm_per_tensor": 0.01,
    "clip_norm_eps": 0.1,
    "clip_value": 0.01,
    "clip_power": 0.01,
    "d": 3.0,
    "d0": 0.1,
    "d_coef": 50.0,
    "eps": 5.0,
    "eps1": 0.1,
    "eps2": 5.0,
    "exclude_from_layer_adaptation": ["2.weight"],
    "exclude_from_weight_decay": ["2.weight"],
    "growth_rate": 1.01,
    "hyperball": ["0.weight"],
    "lookahead_steps": 5,
    "lower_bound": 20.0,
    "lr_multipliers": [["weight", 0.5]],
    "lr_scaling": "match_rms_adamw",
    "max_dimension": 2,
    "min_size": 10,
    "ns_steps": 2,
    "orthogonalize": "polar_express",
    "precondition_frequency": 3,
    "ramp_steps": 5,
    "rampup_begin_step": 3,
    "rampup_step": 7,
    "role_lr": {"bias": 0.5},
    "sparsity": [0.3],
    "weight_decay_multipliers": [["weight", 0.5]],
    # Of schedules
    "anneal_strategy": "linear",
    "cooldown": 2,
    "decay_shape": "cos",
    "decay_steps": 4,
    "expression": "1 / (1 + step)",
    "milestones": [3, 7],
    "min_lr": 0.00999,
    "min_ratio": 0.999,
    "monitor": "val_accuracy",
    "patience": 1,
    "period": 4,
    "period_multiplier": 2,
    "step_size": 2,
    "step_size_down": 3,
    "step_size_up": 3,
    "threshold": 0.3,
    "threshold_mode": "abs",
    "timescale": 7,
    "total_steps": 9,
    "values": [0.1, 0.2, 0.3],
    "warmup_mode": "constant",
    "warmup_steps": 4,
}


def other_value(name, current):
    if name in OTHER_VALUES:
        return OTHER_VALUES[name]
    if name == "weight_decay_mode":
        return "coupled" if current == "decoupled" else "decoupled"
    if name == "mode":
        return "triangular2" if current else "max"
    return not current if isinstance(current, bool) else current / 2 if current else 0.3


def with_options(spec, group, values):
    choice = getattr(spec, group)
    return replace(spec, **{group: replace(choice, options={**choice.options, **values})})


def trained_weights(spec):
    trainer = trainer_of([spec])
    drawn = trainer.runner.setup.draw(0, STEPS)
    trainer.runner.train(0, drawn[:1], torch.tensor(spec.schedule().rates(0, 1))[:, None].numpy(), {})
    trainer.runner.train(1, drawn[1:], torch.tensor(spec.schedule().rates(1, STEPS))[:, None].numpy(), {})
    return torch.cat([weight.flatten() for weight in trainer.runner.evaluated_weights(STEPS).values()])


def assert_idle_where_nothing_changes(spec, group, names, result_of):
    """Check both ways: an idle option changes nothing, and any other changes the result."""
    usual, wrong = result_of(spec), []
    for name in names:
        changed = with_options(spec, group, {name: other_value(name, getattr(spec, group).options[name])})
        try:
            changed.optimizer.rule.check(changed.optimizer.options)
            changed.schedule()
        except InputError:
            continue
        is_same = torch.allclose(result_of(changed), usual, rtol=1e-11, atol=0)
        if is_same != (f"{group}.{name}" in idle.keys_in_trial(changed)):
            wrong.append(name)
    assert wrong == []


TASK = (*TINY, f"train.steps={STEPS}", "train.precision=float64", "train.compile=false", "scheduler=linear")
# Each of these acts only when the run comes upon some value, which cannot be known beforehand.
DEPEND_ON_VALUES = {"zero_norm_fallback"}


@pytest.mark.slow
@pytest.mark.parametrize("name", CORE)
@pytest.mark.parametrize("are_companions_on", [False, True])
def test_an_optimizers_own_option_changes_the_weights_or_is_idle(name, are_companions_on):
    [spec] = specs_for(*TASK, f"optimizer={name}")
    own = spec.optimizer.rule.own_options.keys() - DEPEND_ON_VALUES
    companions = {"momentum": 0.5, "dampening": 0.2, "l2": 0.5, "min_size": 0, "weight_decay": 0.2}
    companions |= {"exclude_from_weight_decay": ["bias"], "centered": True}
    if not are_companions_on:
        companions = {"momentum": 0.0, "weight_decay": 0.0}
    # Prodigy's estimate must grow within these few steps.
    values = companions | {"d0": 0.01, "d_coef": 20.0}
    spec = with_options(
        spec, "optimizer", {key: values[key] for key in values.keys() & spec.optimizer.options}
    )
    assert_idle_where_nothing_changes(spec, "optimizer", sorted(own), trained_weights)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "optimizer=radam",
        "optimizer=muon",
        "optimizer=lamb optimizer.clip_norm=0.05 optimizer.average=window optimizer.lookahead_steps=2",
        "optimizer=lion optimizer.adamw_for=[bias] optimizer.average=ema optimizer.lookahead_steps=13",
    ],
)
def test_a_shared_option_changes_the_weights_or_is_idle(overrides):
    [spec] = specs_for(*TASK, *overrides.split())
    names = [
        name
        for name in SHARED
        if other_value(name, spec.optimizer.options[name]) != spec.optimizer.options[name]
    ]
    # Without decay or clipping, a sign does not see the gradient's scale.
    names = [name for name in names if not ("lion" in overrides and name == "grad_scale")]
    assert_idle_where_nothing_changes(spec, "optimizer", names, trained_weights)


def rates_of(spec):
    """A plateau sees a loss that falls a little, and then stays."""
    schedule = spec.schedule()
    for step in range(spec.timing.eval_every - 1, spec.timing.steps, spec.timing.eval_every):
        schedule.observe(step, 10 - 4e-4 * min(step, 31))
    return torch.tensor(schedule.rates(0, spec.timing.steps), dtype=torch.float64)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("overrides", [[], ["scheduler.warmup_steps=2"], ["scheduler.total_steps=30"]])
def test_a_schedules_option_changes_the_rates_or_is_idle(name, overrides):
    [spec] = specs_for(*TINY, "train.steps=60", "train.eval_every=1", f"scheduler={name}", *overrides)
    names = declared_by("scheduler", spec.scheduler.target).options
    assert_idle_where_nothing_changes(spec, "scheduler", names, rates_of)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            "optimizer=sgd optimizer.nesterov=true",
            "optimizer.nesterov has no effect without optimizer.momentum.",
        ),
        ("optimizer=sgd optimizer={nesterov:true}", "optimizer.nesterov has no effect"),
        ("-m optimizer=sgd optimizer.nesterov=false,true", "optimizer.nesterov has no effect"),
        ("-m optimizer=sgd,adam only.sgd.optimizer.dampening=0.1", "optimizer.dampening has no effect"),
        ("optimizer.lookahead_alpha=0.5", "without optimizer.lookahead_steps"),
        ("optimizer.lookahead_steps=21", "not due within 20 steps"),
        ("-m optimizer.average_decay=interval(0.9,0.99) search.trials=2", "without optimizer.average=ema"),
        ("compare optimizer=adamw,lion optimizer.adamw_lr_ratio=3", "without optimizer.adamw_for"),
        ("optimizer=adam optimizer.weight_decay_mode=decoupled", "while optimizer.weight_decay is 0"),
        ("optimizer=adam optimizer.vary.weight_decay=value*rate", "while optimizer.weight_decay is 0"),
        ("optimizer.beta1=0.8 optimizer.vary.beta1=0.5", "does not use `value`"),
        ("optimizer=torch.optim.SGD +optimizer.clip_norm_type=1", "without optimizer.clip_norm"),
        ("optimizer=muon optimizer.adamw_for=[.] optimizer.ns_steps=3", "takes every tensor"),
        ("scheduler.warmup_start_lr=0", "without scheduler.warmup_steps"),
        (
            "scheduler=multistep scheduler.milestones=[900] scheduler.gamma=0.5",
            "does not drop within 20 steps",
        ),
        ("scheduler=plateau scheduler.patience=50 scheduler.factor=0.5", "outlasts"),
        ("plot scheduler=cyclic scheduler.gamma=0.9", "without scheduler.mode=exp_range"),
        ("train.epochs=1", "train.steps has no effect with train.epochs"),
        ("train.probe_every=5", "without train.probes"),
        ("train.probes=[norms] train.probe_examples=5", "without train.probes=[sharpness]"),
        ("train.probes=[log]", "only a rule of your own"),
    ],
)
def test_a_typed_option_that_is_idle_in_every_trial_is_refused(refused, arguments, expected):
    assert expected in refused(*arguments.split(), *TINY)


def test_a_surface_has_no_batches(refused, cli):
    surface = ("workload=rosenbrock", "train.steps=2", "train.batch_size=4")
    assert "on a surface" in refused(*surface)
    cli(*surface, "optimizer.lr='${eval:${train.batch_size}/1000}'")


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "optimizer=sgd optimizer.nesterov=false",
        "optimizer=sgd optimizer.nesterov=true optimizer.vary.momentum=step/100",
        "optimizer=adam optimizer.weight_decay_mode=decoupled optimizer.vary.weight_decay=value+0.1",
        "optimizer.clip_norm=1 optimizer.vary.clip_norm=1+step",
        "optimizer=muon optimizer.adamw_lr_ratio=3",
        "plot scheduler.total_steps=30 scheduler=constant",
    ],
)
def test_an_option_that_acts_or_is_off_passes(cli, arguments):
    assert "no effect" not in cli(*arguments.split(), *TINY).out


@pytest.mark.slow
@pytest.mark.parametrize("typed", ["optimizer.nesterov=true", "optimizer={nesterov:true,grad_scale:0.5}"])
def test_a_sweep_in_which_it_acts_runs_and_each_trial_repeats(cli, typed):
    assert (
        "no effect" not in cli("-m", *TINY, "optimizer=sgd", typed, "optimizer.momentum=0,0.9", "out=all").out
    )
    for trial in "01":
        cli(*yaml.safe_load(Path(f"all/{trial}/.hydra/overrides.yaml").read_text()), f"out=typed{trial}")
        cli("--config-dir", f"all/{trial}/.hydra", "--config-name", "config", f"out=stored{trial}")
        assert_same_results(f"typed{trial}", f"stored{trial}")


@pytest.mark.slow
def test_every_trial_of_a_search_and_a_comparison_has_a_command_that_passes(cli):
    candidates = ("optimizer=sgd,momentum", "optimizer.nesterov=true", "optimizer.lookahead_steps=8")
    budget = ("search.method=bayes", "search.trials=9", "compare.seeds=2", "compare.baseline=sgd")
    cli("compare", *TINY, *candidates, *budget, "out=run")
    trials = RunFolder.open(Path("run")).plan.trials
    for trial, spec in ((trial, specs_for(*trial.overrides)[0]) for trial in trials):
        typed = {text.partition("=")[0] for text in trial.overrides}
        assert not typed & {key for key, why in idle.keys_in_trial(spec).items() if why}
        assert spec.optimizer.options["nesterov"] == (trial.names["optimizer"] == "momentum")


def test_in_a_file_which_serves_many_commands_it_gets_a_note(cli):
    Path("experiments").mkdir()
    Path("experiments/mine.yaml").write_text("optimizer: {adamw_lr_ratio: 3}")
    assert "no effect without optimizer.adamw_for" in cli(*TINY, "experiment=mine").out
    assert "no effect" not in cli(*TINY, "experiment=mine", "optimizer=muon").out
