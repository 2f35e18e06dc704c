"""A parameter group's keys: the options of its rule, torch's own, and those that other code keeps there."""

from collections.abc import Mapping
from typing import Any

from optrun._errors import InputError
from optrun._options import Option, choice
from optrun._roles import ROLES
from optrun._rules.base import Rule

# Keys that torch and its schedulers keep in a parameter group.
_TORCH_KEYS = (
    "params",
    "param_names",
    "initial_lr",
    "max_lr",
    "min_lr",
    "max_momentum",
    "base_momentum",
    "swa_lr",
)
# Those of a group that are no options of its rule. `param_roles` runs beside `params`, as `param_names` does.
GROUP_KEYS = (*_TORCH_KEYS, "name", "role", "param_roles")
ROLE = Option(choice(*ROLES), default=None, nullable=True)


def spread_betas(options: Mapping[str, Any], rule: Rule) -> dict[str, Any]:
    """Replace torch's `betas` by beta1, beta2 and so on."""
    values = dict(options)
    if "betas" in values and "beta2" in rule.options:
        betas = values.pop("betas")
        if not isinstance(betas, list | tuple) or len(betas) < 2 or f"beta{len(betas)}" not in rule.options:
            raise InputError(f"betas={betas}: expected (beta1, beta2).")
        for index, beta in enumerate(betas, 1):
            if f"beta{index}" in values:
                raise InputError(f"betas and beta{index} are both given: keep one.")
            values[f"beta{index}"] = beta
    return values


def gather_betas(values: dict[str, Any]) -> dict[str, Any]:
    if "beta1" in values and "beta2" in values:
        values["betas"] = (values.pop("beta1"), values.pop("beta2"))
    return values
