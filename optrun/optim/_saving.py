"""What optrun adds to torch's saving and loading, and the migrations of what earlier releases saved.

Every release has written format 1. Later ones only added keys, which are filled in here, but for the
options in `_groups._OPTIONAL`.
"""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from optrun._base.errors import InputError, shorten
from optrun._models.protocol import working_dtype
from optrun._rules.base import Rule
from optrun.optim._groups import RULE_KEY, SEED_KEY, options_in
from optrun.optim._sharding import sharded_like

_ROLE_KEYS = ("role", "param_roles")
FORMAT = 1
_IN_EVERY_GROUP = "weight_decay_mode"  # of every release, and of no torch optimizer


def _tensors_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def _shapes_of(optimizer: torch.optim.Optimizer) -> list[list[int]]:
    return [list(tensor.shape) for tensor in _tensors_of(optimizer)]


def add_header(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    state_dict["optrun"] = {
        "format": FORMAT,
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
        self.saved = _migrated_optimizer_state(state_dict, self.rule)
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


def _refuse_a_newer_format(header: dict[str, Any]) -> None:
    if header.get("format", 0) > FORMAT:
        raise InputError(f"This state dict has format {header['format']}, and needs a newer optrun.")


def _migrated_optimizer_state(saved: dict[str, Any], rule: Rule) -> dict[str, Any]:
    """Return a copy whose groups name their rule and seed, which release 0.1 kept only in the header."""
    header = saved.get("optrun", {})  # torch.distributed.checkpoint drops it
    _refuse_a_newer_format(header)
    groups = [dict(group) for group in saved.get("param_groups", [])]
    for group in groups:
        if _IN_EVERY_GROUP in group:
            group.setdefault(RULE_KEY, rule.update.__name__)
        if rule.noisy and "seed" in header:
            group.setdefault(SEED_KEY, header["seed"])
    return {**saved, "param_groups": groups}


def add_later_options(groups: Iterable[dict[str, Any]], rule: Rule, own_keys: dict[str, Any]) -> None:
    """Give loaded or unpickled groups, in place, the options and `optrun_` keys that were added since."""
    for group in groups:
        for key, value in (own_keys | rule.later_options(options_in(group, rule))).items():
            group.setdefault(key, value)


def migrated_scheduler_state(saved: dict[str, Any]) -> dict[str, Any]:
    """Return a copy that has `is_in_charge`. In release 0.1, loading always set the optimizer's rates."""
    _refuse_a_newer_format(saved)
    return {"is_in_charge": True, **saved}


def migrated_scheduler_attributes(pickled: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled scheduler's attributes, with the later ones as a scheduler has them in mid-run."""
    flags = dict.fromkeys(("_has_observed", "_has_warned", "_was_overruled"), False)
    return {**flags, "_step_count": 1, "_first_group": None, "_factors": {}, **pickled}
