"""What holds for every optimizer. A new preset is tested by being added."""

import copy
import io
import json
import pickle

import pytest
import torch

import optrun
from optrun import optim
from optrun._updates import pieces
from tests.support.agreement import assert_stack_equals_library
from tests.support.folders import rows
from tests.support.optimizers import FACTORS, SHAPES, WRAPPED, create, make_params, rule_of, take_steps
from tests.support.tasks import CORE, OPTIMIZERS, TINY, WITH_HYPERBALL, as_overrides
from tests.support.trainers import finish, trainer_for, trainer_of


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, WRAPPED], ids=["plain", "wrapped"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_stack_equals_library(name, options):
    assert_stack_equals_library(name, options)


@pytest.mark.slow
@pytest.mark.parametrize("name", CORE)
def test_every_number_may_differ_within_a_stack(name):
    task = [*TINY, f"optimizer={name}", "train.precision=float64", "model.activation=tanh", "train.steps=8"]
    task += ["optimizer.max_dimension=6", "data.classes=7"] * ("soap" in name)
    numbers = [key for key, option in rule_of(name).options.items() if option.kind.is_number]
    first, second = (
        as_overrides({key: value * FACTORS.get(key, 1) for key in numbers}) for value in (0.6, 0.8)
    )
    alone = [trainer_for(*task, *overrides) for overrides in (first, second)]
    together = finish(trainer_of([trainer.specs[0] for trainer in alone]))
    for trial, trainer in enumerate(alone):
        torch.testing.assert_close(together[trial], finish(trainer)[0], rtol=1e-7, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("name", CORE)
def test_nan_in_one_trial_changes_no_other(name):
    def final_weights(poisoned):
        trainer = trainer_for(
            *TINY, f"optimizer={name}", *as_overrides(WRAPPED), "seed=0,1,2", "train.eval_every=20"
        )
        trainer._drop_ended = lambda: None  # the bad trial stays in the stack throughout
        for stacked in trainer.runner.stack.weights.values() if poisoned else ():
            stacked[1] = torch.nan
        while trainer.step < 20:
            trainer.run_segment()
        assert trainer.progress.outcomes[1].summary.status == ("diverged" if poisoned else "completed")
        return [stacked[::2] for stacked in trainer.runner.stack.weights.values()]

    torch.testing.assert_close(final_weights(True), final_weights(False), rtol=0, atol=0)


OTHER_VALUES = {
    "weight_decay_mode": ["decoupled", "coupled"],
    "clip_norm_type": [1],
    "exclude_from_weight_decay": [["fc"]],
    "exclude_from_layer_adaptation": [["fc.w"]],
    "adamw_for": [["fc"]],
    "hyperball": [["fc"]],
    "orthogonalize": ["polar_express"],
    "lr_multipliers": [{"fc": 0.5}],
    "weight_decay_multipliers": [{"fc": 0.5}],
    "average": ["ema"],
    "lr_scaling": ["match_rms_adamw"],
    "sparsity": [[0.3]],
    "upper_bound": [0.5],
    "lower_bound": [20],
    "lr_power": [-0.3],
    "min_size": [0, 100],
    "rampup_step": [7],
    "beta2_decay": [-0.3],
    "d": [2],
    "growth_rate": [1.01],
    "use_bias_correction": [True],
    "safeguard_warmup": [True],
}
SETTINGS = [
    {},
    {
        "weight_decay": 0.2,
        "momentum": 0.5,
        "dampening": 0.3,
        "centered": True,
        "l2": 0.5,
        "lookahead_steps": 2,
    },
    {"weight_decay": 0.2, "exclude_from_weight_decay": ["bias"], "average": "window", "momentum": 0.5},
    {"weight_decay": 0.2, "exclude_from_layer_adaptation": ["bias"], "average": "ema", "beta2": 0.8},
    {"clip_norm": 0.1, "eps": 0.1, "min_size": 0, "sparsity": [0.5, 0.8], "rampup_step": 4},
    {
        "clip_value": 0.3,
        "exclude_from_weight_decay": ["bias"],
        "exclude_from_layer_adaptation": [],
        "always_adapt": True,
    },
    {"adamw_for": ["bias"], "precondition_frequency": 2},
    {"weight_decay": 0.2, "weight_decay_mode": "decoupled"},
    {"dtype": torch.float16, "master_weights": True, "beta": 0, "d0": 0.1, "d_coef": 200},
    {"sparse": True, "weight_decay": 0.2, "momentum": 0.5},
]
WITH_A_BANK = {"has_a_bank": True, "precondition_frequency": 2}


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_option_changes_the_result(name):
    options = rule_of(name).options

    def made(setting):
        values = {"lr": 0.05} | {key: value for key, value in setting.items() if key in options}
        if setting.get("has_a_bank"):
            experts = torch.nn.ParameterDict(make_params(shapes={"fc": (2, 3, 3)}))
            return optim.create(name, experts.requires_grad_(False), **values)
        return create(name, make_params(setting.get("dtype", torch.float64)), **values)

    def weights_by_step(setting):
        optimizer, sparse = made(setting), setting.get("sparse", False)
        return (take_steps(optimizer, [step], sparse, vary_lr=True) for step in range(8))

    def matters(option, current, setting, base):
        if option == "cautious_decay" and setting.get("weight_decay_mode") != "decoupled":
            return False  # it would be refused
        usual = (
            [not current] if isinstance(current, bool) else [0.4] if options[option].kind.is_number else [3]
        )
        return any(
            not all(map(torch.equal, changed, unchanged))
            for value in OTHER_VALUES.get(option, usual)
            for changed, unchanged in zip(weights_by_step(setting | {option: value}), base, strict=True)
        )

    # These tensors have no roles and no loss. test_role_lr.py, test_matrix_methods.py and test_sam.py do.
    inert = set(options) - {"role_lr", "sign_radius", "sam_rho"}
    for setting in [*SETTINGS, WITH_A_BANK] if rule_of(name).on_matrices else SETTINGS:
        base, config = list(weights_by_step(setting)), made(setting).get_config()
        assert all(tensor.isfinite().all() for tensor in base[-1])
        inert = {option for option in inert if not matters(option, config[option], setting, base)}
    assert not inert


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_saved_state_continues_exactly(name, dtype):
    options = WRAPPED | {"master_weights": True}
    expected = take_steps(create(name, make_params(dtype), **options), range(13))
    for pause in (0, 1, 7):
        params = make_params(dtype)
        take_steps(first := create(name, params, **options), range(pause))
        copies = [copy.deepcopy(first), pickle.loads(pickle.dumps(first))]
        torch.save(first.state_dict(), file := io.BytesIO())
        second = optim.create(name, params.items())
        second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        for optimizer in (second, *copies):
            torch.testing.assert_close(take_steps(optimizer, range(pause, 13)), expected, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_config_round_trips_through_json(name):
    first = create(name, make_params(), **WRAPPED, clip_norm_type=float("inf"))
    config = json.loads(json.dumps(first.get_config(), allow_nan=False))
    second = optim.create(params=make_params().items(), **config)
    assert second.get_config() == config
    torch.testing.assert_close(take_steps(second, range(4)), take_steps(first, range(4)), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_rate_of_zero_changes_nothing(name):
    params = make_params()
    optimizer = create(name, params, lr=0, weight_decay=0.1)
    torch.testing.assert_close(take_steps(optimizer, range(3)), list(make_params().values()), rtol=0, atol=0)
    optimizer.set_lr(0.01)
    assert all(tensor.isfinite().all() for tensor in take_steps(optimizer, range(3)))


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_odd_tensors_and_zero_gradients(name):
    strided, dense = torch.arange(12.0).view(3, 4).T / 9, torch.arange(12.0).view(3, 4).T.contiguous() / 9
    empty, scalar, unused, zero = torch.zeros(0, 3), torch.tensor(0.5), torch.ones(2), torch.zeros(3, 3)
    others = {"empty": empty, "scalar": scalar, "unused": unused, "zero": zero}
    address, optimizers = (
        strided.data_ptr(),
        [create(name, {"w": strided} | others), create(name, {"w": dense})],
    )
    for step in range(3):
        strided.grad, dense.grad = (torch.arange(12.0).view(4, 3).cos() * step for _ in range(2))
        empty.grad, scalar.grad, zero.grad = torch.zeros(0, 3), torch.tensor(0.1), torch.zeros(3, 3)
        for optimizer in optimizers:
            optimizer.step()
    assert torch.equal(strided, dense) and strided.data_ptr() == address
    assert scalar.isfinite() and zero.isfinite().all() and unused.tolist() == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", CORE)
def test_blocks_and_bundles_equal_whole_tensors(name, monkeypatch):
    def result(block, small):
        monkeypatch.setattr(pieces, "BLOCK", block)
        monkeypatch.setattr(pieces, "SMALL", small)
        shapes = SHAPES | {"second.weight": (5, 5), "third.weight": (5, 5)}
        return take_steps(create(name, make_params(shapes=shapes), **WRAPPED), range(6))

    whole = result(block=1000, small=0)
    torch.testing.assert_close(result(block=7, small=0), whole)
    torch.testing.assert_close(result(block=1000, small=100), whole)


@pytest.mark.parametrize("name", CORE)
@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_sparse_gradients_equal_dense_ones(name):
    def stepped(tensor, grad):
        optimizer, tensor.grad = create(name, {"w": tensor}), grad
        optimizer.step()
        optimizer.step()
        return tensor

    grad = torch.eye(4) * torch.tensor([1.0, 0, -2, 3])
    assert torch.equal(stepped(torch.ones(4, 4), grad.to_sparse_coo()), stepped(torch.ones(4, 4), grad))
    # torch gives a CSR gradient only to a CSR parameter.
    compressed = stepped(torch.eye(4).to_sparse_csr(), grad.to_sparse_csr())
    assert torch.equal(compressed.to_dense(), stepped(torch.ones(4), grad.diag()).diag())


@pytest.mark.slow
@pytest.mark.parametrize("name", CORE)
def test_state_stays_on_the_weights_device(name):
    params = {key: tensor.to("meta") for key, tensor in make_params(torch.float32).items()}
    optimizer = create(name, params, **WRAPPED)
    for tensor in params.values():
        tensor.grad = torch.ones_like(tensor)
    optimizer.step()
    state = [value for kept in optimizer.state.values() for value in kept.values() if torch.is_tensor(value)]
    assert state and all(value.is_meta for value in state)


@pytest.mark.slow
def test_every_preset_runs(cli):
    cli("-m", "optimizer=glob(*)", "data.examples=5000", "train.steps=20", "out=all")
    assert {row["optimizer"]: row["status"] for row in rows("all/results.csv")} == dict.fromkeys(
        OPTIMIZERS + WITH_HYPERBALL, "completed"
    )


@pytest.mark.slow
def test_core_presets_learn_the_default_task(no_figures):
    names = [name for name in CORE + WITH_HYPERBALL if name != "sgld"]
    results = optrun.run(f"optimizer={','.join(names)}", "train.log_every=100")
    assert {
        row["optimizer"]: row["test_accuracy"] for row in results if not (row["test_accuracy"] or 0) >= 0.5
    } == {}
