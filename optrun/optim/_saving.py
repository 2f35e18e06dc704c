"""What optrun adds to torch's saving and loading of an optimizer's state."""

import copy
from typing import Any

import torch
from torch import Tensor

from optrun._base.errors import InputError, shorten
from optrun._rules.base import Rule
from optrun._updates.param import working_dtype
from optrun.optim import _migrations
from optrun.optim._groups import RULE_KEY, SEED_KEY
from optrun.optim._sharding import sharded_like

_ROLE_KEYS = ("role", "param_roles")


def _tensors_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def _shapes_of(optimizer: torch.optim.Optimizer) -> list[list[int]]:
    return [list(tensor.shape) for tensor in _tensors_of(optimizer)]


def add_header(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    state_dict["optrun"] = {
        "format": _migrations.FORMAT,
        "rule": optimizer.defaults[RULE_KEY],
        "seed": optimizer.param_groups[0].get(SEED_KEY, 0),
        "shapes": _shapes_of(optimizer),
    }


class LoadingHooks:
    """The hooks that run before and after one call of torch's `load_state_dict`."""

    def __init__(self, optimizer: torch.optim.Optimizer, rule: Rule) -> None:
        self.rule = rule
        self.old_groups = optimizer.param_groups  # torch replaces them
        self.has_user_hooks = bool(optimizer._optimizer_load_state_dict_pre_hooks)  # these may reshape state

    def before(self, optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> dict[str, Any]:
        """Return the state dict, migrated. Refuse one of another rule, or for tensors of other shapes."""
        self.saved = _migrations.optimizer_state_dict(state_dict, self.rule)
        header, groups = self.saved.get("optrun", {}), self.saved["param_groups"] or [{}]
        source = header.get("rule") or groups[0].get(RULE_KEY, "another library")
        if source != optimizer.defaults[RULE_KEY]:
            raise InputError(f"This state dict is from {source}, not from {optimizer.defaults[RULE_KEY]}.")
        if "shapes" in header and header["shapes"] != _shapes_of(optimizer) and not self.has_user_hooks:
            raise InputError(f"This state dict is for tensors of other shapes: {shorten(header['shapes'])}.")
        return self.saved

    def after(self, optimizer: torch.optim.Optimizer) -> None:
        for group, old_group in zip(optimizer.param_groups, self.old_groups, strict=True):
            for key in _ROLE_KEYS:
                if key in old_group:  # the state may have been saved without roles
                    group.setdefault(key, old_group[key])
        indices = [index for group in self.saved["param_groups"] for index in group["params"]]
        for index, tensor in zip(indices, _tensors_of(optimizer), strict=True):
            for name, value in self.saved["state"].get(index, {}).items():
                optimizer.state[tensor][name] = _restored(value, tensor)


def _restored(value: Any, weight: Tensor) -> Any:
    """Copy one saved value. torch would round it to the weight's dtype, garble text, and share memory."""
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    dtype = working_dtype(weight.dtype)
    fresh = value.detach().to(weight.device, dtype, copy=True, memory_format=torch.contiguous_format)
    return sharded_like(fresh, weight)
