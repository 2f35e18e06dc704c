"""optrun's optimizers inside code that was written for torch's."""

import copy

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from omegaconf import OmegaConf
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

from optrun import optim
from tests.support.optimizers import rule_of
from tests.support.small_net import assert_equal, backward, small_net, train
from tests.support.tasks import CORE, OPTIMIZERS


@pytest.mark.parametrize("name", ["adamw", "sgd", "muon"])
def test_a_group_keeps_the_keys_of_other_code(name):
    keys = {"lr_scale": 0.5, "rho": 0.05, "layer_id": 3, "lr_multiplier": 0.1, "weight_decay_scale": 2}
    keys |= {"weight_decay_end": 0.4, "base_weight_decay": 0.1}
    net, plain = small_net(), small_net()
    optimizer = optim.create(name, [{"params": net.parameters(), **keys}])
    optimizer.state[net[0].weight]["note"] = "kept"
    assert_equal(
        train(net, optimizer, range(3)), train(plain, optim.create(name, plain.parameters()), range(3))
    )
    fresh = optim.create(name, small_net().parameters())
    fresh.load_state_dict(optimizer.state_dict())
    assert fresh.param_groups[0].items() >= keys.items()


@pytest.mark.parametrize(
    ("key", "value", "hint"),
    [
        ("weight_deacy", 0.1, "Did you mean weight_decay?"),
        ("LR", 0.1, "Did you mean lr?"),
        ("learning_rate", 0.1, "Did you mean lr?"),
        ("beta", (0.9, 0.99), "Did you mean betas?"),
        ("clipnorm", 1, "Did you mean clip_norm?"),
        ("maximize", True, "only minimise"),
    ],
)
def test_a_near_miss_in_a_group_is_refused(key, value, hint):
    with pytest.raises(ValueError, match=hint):
        optim.AdamW([{"params": small_net().parameters(), key: value}])


@pytest.mark.parametrize("multipliers", [[["bias", 2.0]], {"bias": 2.0}])
def test_options_may_be_any_sequence_or_mapping(multipliers):
    plain = {"betas": [0.5, 0.75], "lr_multipliers": multipliers, "exclude_from_weight_decay": ["bias"]}
    expected = optim.AdamW(small_net(), **plain).get_config()
    hydras = optim.AdamW(small_net(), **OmegaConf.create(plain))
    assert hydras.get_config() == expected
    assert type(hydras.param_groups[0]["lr_multipliers"][0]) is list
    for betas in (np.array([0.5, 0.75]), torch.tensor([0.5, 0.75])):
        assert optim.AdamW(small_net(), **plain | {"betas": betas}).get_config() == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("name", CORE)
def test_state_survives_a_distributed_checkpoint(name, flatten):
    options = {"average": "ema", "lookahead_steps": 2, "lr_multipliers": [["role:bias", 0.5]]}
    how = StateDictOptions(flatten_optimizer_state_dict=flatten)
    net = small_net()
    train(net, first := optim.create(name, net, **options), range(3))
    dcp.save({"optimizer": get_optimizer_state_dict(net, first, options=how)}, checkpoint_id="saved")
    resumed = copy.deepcopy(net)
    resumed.zero_grad()
    second = optim.create(name, resumed, lr=9, **options)
    loaded = {"optimizer": get_optimizer_state_dict(resumed, second, options=how)}
    dcp.load(loaded, checkpoint_id="saved")
    set_optimizer_state_dict(resumed, second, loaded["optimizer"], options=how)
    assert_equal(train(resumed, second, range(3, 6)), train(net, first, range(3, 6)))


@pytest.mark.parametrize(
    ("make", "source"), [(optim.Lion, "from lion"), (torch.optim.Adam, "another library")]
)
def test_a_distributed_checkpoint_of_another_optimizer_is_refused(make, source):
    net = small_net()
    saved = get_optimizer_state_dict(net, make(net.parameters()))
    with pytest.raises(ValueError, match=source):
        set_optimizer_state_dict(net, optim.Adam(net.parameters()), saved)


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_at_rate_0_moves_nothing(name):
    """torch.distributed.checkpoint takes one, to make the state."""
    net = small_net()
    assert_equal(train(net, optim.create(name, net, lr=0), range(3)), small_net().state_dict())


def test_hooks_act_in_the_order_of_torchs():
    def events_under(make):
        net, events = small_net(), []
        optimizer = make(net.parameters())
        for name in ("step", "state_dict", "load_state_dict"):
            for when in ("pre", "post"):
                register = getattr(optimizer, f"register_{name}_{when}_hook")
                register(lambda *given, event=(name, when): events.append((event, len(given))))
        train(net, optimizer, range(2))
        optimizer.load_state_dict(optimizer.state_dict())
        return events

    assert events_under(optim.AdamW) == events_under(torch.optim.AdamW)


def test_hooks_may_replace_the_state_dict_and_change_what_was_loaded():
    small, large = torch.zeros(2, dtype=torch.bfloat16), torch.zeros(3, dtype=torch.bfloat16)
    first, second, small.grad = optim.Momentum([small]), optim.Momentum([large]), torch.ones_like(small)
    first.step()
    first.register_state_dict_post_hook(lambda optimizer, saved: {"wrapped": saved})
    saved = first.state_dict()
    assert list(saved) == ["wrapped"]
    grown = {0: {"step": 1, "m": torch.full((3,), 1.001)}}
    second.register_load_state_dict_pre_hook(lambda optimizer, given: given["wrapped"] | {"state": grown})
    second.register_load_state_dict_post_hook(lambda optimizer: optimizer.state[large]["m"].mul_(2))
    second.load_state_dict(saved)
    assert second.state[large]["m"].tolist() == pytest.approx([2.002] * 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", CORE)
def test_a_step_under_autocast_works_in_float32(name):
    def trained(is_autocast):
        net = small_net()
        optimizer = optim.create(name, net, **({"seed": 0} if name == "sgld" else {}))
        for step in range(3):
            backward(net, step)
            with torch.autocast("cpu", torch.bfloat16, enabled=is_autocast):
                assert optimizer.step(lambda: torch.is_autocast_enabled("cpu")) == is_autocast
        return net.state_dict()

    assert_equal(trained(True), trained(False))


@pytest.mark.slow
def test_torch_compile_leaves_the_step_as_it_is():
    net, plain, graphs = small_net(), small_net(), []
    optimizer = optim.LAMB(net)
    optimizer.step = torch.compile(
        optimizer.step, backend=lambda graph, inputs: graphs.append(graph) or graph
    )
    assert_equal(train(net, optimizer, range(4)), train(plain, optim.LAMB(plain), range(4)))
    assert not graphs


CYCLES = [
    lambda optimizer: torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=10),
    lambda optimizer: torch.optim.lr_scheduler.CyclicLR(optimizer, 0.001, 0.01, step_size_up=3),
]


@pytest.mark.slow
@pytest.mark.parametrize("cycle", CYCLES)
@pytest.mark.parametrize("name", CORE)
def test_a_cycled_momentum_reaches_the_rule(name, cycle):
    net, by_hand = small_net(), small_net()
    noise = {"seed": 0} if rule_of(name).noisy else {}
    optimizer, manual = optim.create(name, net, **noise), optim.create(name, by_hand, **noise)
    if not {"momentum", "betas"} & optimizer.defaults.keys():
        with pytest.raises(ValueError, match="must support momentum"):
            cycle(optimizer)
        return
    lead = torch.optim.SGD([torch.ones(1)])
    schedulers, group = [cycle(optimizer), cycle(lead)], manual.param_groups[0]
    for step in range(8):
        group["lr"], momentum = lead.param_groups[0]["lr"], lead.param_groups[0]["momentum"]
        if "momentum" in group:
            group["momentum"] = momentum
        if "betas" in group:
            group["betas"] = (momentum, group["betas"][1])
        assert_equal(train(net, optimizer, [step]), train(by_hand, manual, [step]))
        lead.step()
        for scheduler in schedulers:
            scheduler.step()


def test_schedule_free_still_evaluates_its_average_when_beta1_changes():
    w = torch.zeros(1, dtype=torch.float64)
    optimizer, iterates = optim.ScheduleFree([w], lr=0.1), []
    for beta1 in (0.5, 0.9, 0.7, 0.95):
        w.grad = torch.ones_like(w)
        optimizer.step()
        iterates.append(optimizer.state[w]["z"].item())
        optimizer.param_groups[0]["betas"] = (beta1, 0.999)
        with optimizer.averaged():
            assert w.item() == pytest.approx(np.mean(iterates))


@pytest.mark.parametrize("name", ["AdamW", "Muon", "SGLD"])
def test_an_optimizers_defaults_make_another_like_it(name):
    first = getattr(optim, name)(small_net(), lr=0.5, clip_norm=2)
    first.load_state_dict(first.state_dict())
    assert type(first)(small_net(), **first.defaults).get_config() == first.get_config()


def test_a_tensor_may_be_appended_to_a_group_and_a_rate_changed_in_place():
    optimizer, w = optim.SGD(small_net(), lr=(lr := torch.tensor(1.0))), torch.zeros(1)
    optimizer.param_groups[0]["params"].append(w)
    w.grad = torch.ones(1)
    lr.fill_(0.25)
    optimizer.step()
    assert w.item() == -0.25
