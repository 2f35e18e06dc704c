"""Old state dicts as wrappers pass them on, and those of a later format. The releases' own are fixtures."""

import copy

import pytest
import torch

from optrun import optim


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
