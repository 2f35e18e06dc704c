"""optrun's optimizers inside code that was written for torch's."""

import copy

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from test_library import backward, model

from optrun import optim


def train(net, optimizer, steps):
    for step in steps:
        backward(net, step)
        optimizer.step()
    return copy.deepcopy(net.state_dict())


def assert_equal(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["adamw", "sgd", "muon"])
def test_a_group_keeps_the_keys_of_other_code(name):
    keys = {"lr_scale": 0.5, "rho": 0.05, "layer_id": 3, "lr_multiplier": 0.1, "weight_decay_scale": 2}
    net, plain = model(), model()
    optimizer = optim.create(name, [{"params": net.parameters(), **keys}])
    optimizer.state[net[0].weight]["note"] = "kept"
    assert_equal(
        train(net, optimizer, range(3)), train(plain, optim.create(name, plain.parameters()), range(3))
    )
    fresh = optim.create(name, model().parameters())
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
        optim.AdamW([{"params": model().parameters(), key: value}])


@pytest.mark.parametrize("multipliers", [[["bias", 2.0]], {"bias": 2.0}])
def test_options_may_be_any_sequence_or_mapping(multipliers):
    plain = {"betas": [0.5, 0.75], "lr_multipliers": multipliers, "exclude_from_weight_decay": ["bias"]}
    expected = optim.AdamW(model(), **plain).get_config()
    hydras = optim.AdamW(model(), **OmegaConf.create(plain))
    assert hydras.get_config() == expected
    assert type(hydras.param_groups[0]["lr_multipliers"][0]) is list
    for betas in (np.array([0.5, 0.75]), torch.tensor([0.5, 0.75])):
        assert optim.AdamW(model(), **plain | {"betas": betas}).get_config() == expected
