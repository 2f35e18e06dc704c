"""The options of a user's torch optimizer: its own default rate, and those that optrun applies for it."""

import inspect
from collections.abc import Collection
from numbers import Real
from typing import Any

from optrun._base.errors import InputError, first_line
from optrun._rules.shared import CLIPPING, RATE, SHARED
from optrun._schema import presets
from optrun._schema.presets import APPLIED_BY_OPTRUN
from optrun._spec.declared import signature_of
from optrun._spec.varying import VARY


def default_rate(node: dict[str, Any]) -> float:
    """Return `optimizer.lr` for a user who gave none."""
    target, signature = node["_target_"], signature_of(node["_target_"])
    try:
        factory = presets.import_target(target)
    except presets.UserCodeError:  # its trials will show what is wrong
        return RATE["lr"].default
    if not signature.takes("lr"):
        return 1.0  # a factor on the rates that it chooses
    if "lr" in signature.names:
        rate = inspect.signature(factory).parameters["lr"].default
        if rate is None:  # it may work one out
            rate = _first_param_group(node).get("lr")
    else:
        rate = _first_param_group(node).get("lr", 1.0)
    if rate is inspect.Parameter.empty:
        return RATE["lr"].default
    if not isinstance(rate, Real):
        raise InputError(f"optimizer={target}: its default rate is {rate}, not a number. Give optimizer.lr.")
    return float(rate)


def _first_param_group(node: dict[str, Any]) -> dict[str, Any]:
    from optrun._updates.torch_optimizer import group_without_a_rate

    ours = ("lr", *node.get(APPLIED_BY_OPTRUN, ()))
    options = {name: value for name, value in presets.option_values(node).items() if name not in ours}
    try:
        return group_without_a_rate(node["_target_"], options)
    except Exception as error:
        raise InputError(
            f"optimizer={node['_target_']}: making it, to find its default rate, raised {first_line(error)}"
        ) from None


def divide_options(node: dict[str, Any], from_workload: Collection[str]) -> dict[str, Any]:
    """Mark the clipping options that optrun applies because the class lacks them.."""
    target, signature = node["_target_"], signature_of(node["_target_"])
    if signature.first == "optimizer" and "optimizer" in node:
        raise InputError(
            f"optimizer={target}: it wraps an optimizer that is made already. Name a function of "
            "yours, f(params, lr), that makes both."
        )
    if VARY in node and VARY not in signature.names:
        raise InputError(f"optimizer.vary: only a rule's options can vary, and {target} is not a rule.")
    for name in SHARED:
        if name not in node or name in CLIPPING or signature.takes(name):
            continue
        if f"optimizer.{name}" in from_workload:
            raise InputError(
                f"The workload sets optimizer.{name}, which {target} does not take. "
                f"To go without it, add '~optimizer.{name}'."
            )
        raise InputError(f"optimizer.{name}: it is an option of rules, and {target} does not take it.")
    names = [name for name in CLIPPING if name in node and name not in signature.names]
    checked = {name: CLIPPING[name].check(f"optimizer.{name}", node[name]) for name in names}
    return node | checked | {APPLIED_BY_OPTRUN: names} if names else node
