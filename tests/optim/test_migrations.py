"""Old state dicts as wrappers pass them on, and those of a later format. The releases' own are fixtures."""

import copy
import zipfile

import pytest
import torch
from torch.distributed import checkpoint

from optrun import optim
from tests.support.paths import FIXTURES


def as_release_0_1_saved_it(optimizer):
    saved = optimizer.state_dict()
    for group in saved["param_groups"]:
        for key in [key for key in group if key.startswith(("optrun_", "cautious"))]:
            del group[key]
    return saved


def test_the_seed_moves_from_the_header_into_the_groups_and_the_dict_is_left_alone():
    saved = as_release_0_1_saved_it(optim.SGLD([torch.ones(2)], seed=5))
    untouched = copy.deepcopy(saved)
    optimizer = optim.SGLD([torch.ones(2)], seed=6, cautious=True)
    optimizer.load_state_dict(saved)
    config = optimizer.get_config()
    assert (config["seed"], config["cautious"]) == (5, False)
    assert saved == untouched


def test_an_old_dict_loads_without_its_header_and_is_refused_by_another_rule_with_it():
    saved = as_release_0_1_saved_it(optim.Lion([torch.ones(2)], lr=0.5))
    with pytest.raises(ValueError, match="from lion, not from adam"):
        optim.Adam([torch.ones(2)]).load_state_dict(saved)
    del saved["optrun"]
    optimizer = optim.Lion([torch.ones(2)])
    optimizer.load_state_dict(saved)
    assert optimizer.get_lr() == 0.5


def test_a_later_format_is_refused():
    optimizer = optim.Lion([torch.ones(2)])
    scheduler = optim.LRScheduler(optimizer, "constant")
    with pytest.raises(ValueError, match="format 2, and needs a newer optrun"):
        optimizer.load_state_dict(optimizer.state_dict() | {"optrun": {"format": 2}})
    with pytest.raises(ValueError, match="format 2, and needs a newer optrun"):
        scheduler.load_state_dict(scheduler.state_dict() | {"format": 2})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_with_the_options_of_release_0_2_loads():
    with zipfile.Path(FIXTURES / "release_0_2.zip", "library/lamb_averaged.pt").open("rb") as file:
        released = torch.load(file, weights_only=True)["optimizer"]["param_groups"][0]
    optimizer = optim.LAMB(torch.nn.Linear(2, 2), lr=1)
    older, state = copy.deepcopy(optimizer.state_dict()), optimizer.state_dict()
    [group] = older["param_groups"]
    older["param_groups"] = [{key: value for key, value in group.items() if key in released} | {"lr": 2.0}]
    checkpoint.save(older, checkpoint_id="saved")
    checkpoint.load(state, checkpoint_id="saved")  # it asks for every key of `state`
    optimizer.load_state_dict(state)
    assert optimizer.get_lr() == 2
