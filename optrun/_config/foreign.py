"""Divides the options of a user's torch optimizer between its class and optrun, which clips for it."""

from collections.abc import Collection
from typing import Any

from optrun._config.declared import signature_of
from optrun._config.varying import VARY
from optrun._errors import InputError
from optrun._presets import APPLIED_BY_OPTRUN
from optrun._rules.shared import CLIPPING, SHARED


def divide_options(node: dict[str, Any], from_workload: Collection[str], stored: Any) -> dict[str, Any]:
    """`stored` is the division that a run's own config.yaml records."""
    target, signature = node["_target_"], signature_of(node["_target_"])
    if VARY in node and VARY not in signature.names:
        raise InputError(f"optimizer.vary: only a rule's options can vary, and {target} is not a rule.")
    set_by_workload = [name for name in SHARED if name in node and f"optimizer.{name}" in from_workload]
    for name in set_by_workload:
        if name not in CLIPPING and not signature.takes(name):
            raise InputError(
                f"The workload sets optimizer.{name}, which {target} does not take. "
                f"To go without it, add '~optimizer.{name}'."
            )
    for name in SHARED:
        if name in node and name not in CLIPPING and not signature.takes(name):
            raise InputError(f"optimizer.{name}: it is an option of rules, and {target} does not take it.")
    # A class with **kwargs may want what the user adds, but it cannot know of a workload.
    is_ours = stored or not signature.takes_any or any(name in CLIPPING for name in set_by_workload)
    names = [name for name in CLIPPING if name in node and name not in signature.names]
    if not (is_ours and names):
        return node
    checked = {name: CLIPPING[name].check(f"optimizer.{name}", node[name]) for name in names}
    return node | checked | {APPLIED_BY_OPTRUN: names}
