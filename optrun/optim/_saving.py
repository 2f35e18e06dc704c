"""What optrun adds to torch's saving and loading of an optimizer's state."""

import copy
from typing import Any

import torch
from torch import Tensor

from optrun._base.errors import InputError, shorten
from optrun._updates.param import working_dtype
from optrun.optim._groups import RULE_KEY, SEED_KEY
from optrun.optim._sharding import sharded_like

_FORMAT = 1
_ROLE_KEYS = ("role", "param_roles")
_IN_EVERY_GROUP = "weight_decay_mode"  # of every release, and of no torch optimizer


def _tensors_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def _shapes_of(optimizer: torch.optim.Optimizer) -> list[list[int]]:
    return [list(tensor.shape) for tensor in _tensors_of(optimizer)]


def describe(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    state_dict["optrun"] = {
        "format": _FORMAT,
        "rule": optimizer.defaults[RULE_KEY],
        "seed": optimizer.param_groups[0].get(SEED_KEY, 0),
        "shapes": _shapes_of(optimizer),
    }


class Loading:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.roles = [
            {key: each[key] for key in _ROLE_KEYS if key in each} for each in optimizer.param_groups
        ]
        self.may_be_reshaped = bool(optimizer._optimizer_load_state_dict_pre_hooks)

    def check(self, optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
        self.saved, rule = state_dict, optimizer.defaults[RULE_KEY]
        about = state_dict.get("optrun", {})
        first_group = (state_dict.get("param_groups") or [{}])[0]
        if about.get("format", 0) > _FORMAT:
            raise InputError(f"This state dict has format {about['format']}, and needs a newer optrun.")
        unnamed = rule if _IN_EVERY_GROUP in first_group else "another library"
        if (source := about.get("rule") or first_group.get(RULE_KEY) or unnamed) != rule:
            raise InputError(f"This state dict is from {source}, not from {rule}.")
        if "shapes" in about and about["shapes"] != _shapes_of(optimizer) and not self.may_be_reshaped:
            raise InputError(f"This state dict is for tensors of other shapes: {shorten(about['shapes'])}.")

    def finish(self, optimizer: torch.optim.Optimizer) -> None:
        saved_groups, about = self.saved["param_groups"], self.saved.get("optrun", {})
        for group, roles, saved in zip(optimizer.param_groups, self.roles, saved_groups, strict=True):
            group.update(roles | group)  # the state may have been saved without roles
            if SEED_KEY in group and SEED_KEY not in saved:  # the first release kept the seed apart
                group[SEED_KEY] = about.get("seed", group[SEED_KEY])
        numbers = [number for group in saved_groups for number in group["params"]]
        for number, tensor in zip(numbers, _tensors_of(optimizer), strict=True):
            for name, value in self.saved["state"].get(number, {}).items():
                optimizer.state[tensor][name] = _restored(value, tensor)


def _restored(value: Any, weight: Tensor) -> Any:
    """torch rounds state to the weight's dtype, garbles text, and shares memory with the dict it is given."""
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    dtype = working_dtype(weight.dtype)
    fresh = value.detach().to(weight.device, dtype, copy=True, memory_format=torch.contiguous_format)
    return sharded_like(fresh, weight)
