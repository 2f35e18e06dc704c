"""In the library, no pattern is lost in silence."""

import pytest
import torch
from torch import nn

from optrun import optim
from optrun._rules.patterns import PATTERN_OPTIONS
from tests.support.tasks import OPTIMIZERS

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def two_layers():
    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))


@pytest.mark.parametrize("option", PATTERN_OPTIONS)
@pytest.mark.parametrize(
    ("given", "pattern", "reason"),
    [
        (nn.Module.parameters, "role:bias", "no tensor has a role"),
        (nn.Module.named_parameters, "role:bias", "no tensor has a role"),
        (nn.Module.parameters, "bias", "matches names"),
        (lambda net: net, "bais", "none of 0.weight, 0.bias"),
        (lambda net: net, "role:gain", "none of role:input, role:bias, role:output"),
    ],
)
def test_patterns_that_pick_nothing_are_refused(option, given, pattern, reason):
    value = {pattern: 0.5} if option.endswith("multipliers") else [pattern]
    with pytest.raises(ValueError, match=f"{option}.*{reason}"):
        optim.LAMB(given(two_layers()), **{option: value})


def test_one_pattern_that_matches_in_one_group_is_enough():
    net = two_layers()
    groups = [{"params": [named]} for named in net.named_parameters()]
    optimizer = optim.SGD(groups, lr=1, lr_multipliers={"LayerNorm": 3, "1.bias": 2})
    optimizer.add_param_group({"params": [("late", torch.zeros(1))]})
    before = net[1].bias.detach().clone()
    net[1].bias.grad = torch.ones(2)
    optimizer.step()
    torch.testing.assert_close(net[1].bias.detach(), before - 2)


def test_a_groups_own_patterns_must_match_in_that_group():
    net = two_layers()
    first = {"params": list(net[0].named_parameters("first"))}
    second = {"params": list(net[1].named_parameters("second")), "exclude_from_weight_decay": ["first"]}
    with pytest.raises(ValueError, match=r"none of second\.weight"):
        optim.SGD([first, second])
    optimizer = optim.SGD([first])
    with pytest.raises(ValueError, match=r"none of second\.weight"):
        optimizer.add_param_group(second)
    assert len(optimizer.param_groups) == 1


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_preset_takes_bare_parameters_unless_it_has_patterns_of_names(name):
    config = optim.create(name, two_layers()).get_config()
    if name in ("mindspore_lars", "mindspore_momentum"):
        with pytest.raises(ValueError, match="matches names"):
            optim.create(name, two_layers().parameters())
        config |= {option: [] for option in PATTERN_OPTIONS if option in config}
    assert optim.create(params=two_layers().parameters(), **config).get_config() == config


@pytest.mark.parametrize("name", ["muon", "normuon"])
def test_muon_takes_a_bare_matrix_as_hidden(name):
    def stepped(**role):
        matrix = torch.zeros(4, 4)
        matrix.grad = torch.arange(16.0).view(4, 4).cos()
        optim.create(name, [{"params": [matrix], **role}]).step()
        return matrix

    assert torch.equal(stepped(), stepped(role="hidden"))
    assert not torch.allclose(stepped(), stepped(role="embedding"))
