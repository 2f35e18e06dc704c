"""Which of a workload's values hold when the user, or an experiment, has made other choices."""

from collections.abc import Collection
from typing import Any

from optrun._rules.shared import SHARED
from optrun._schema import presets
from optrun._spec.declared import declared_by, signature_of
from optrun._spec.varying import VARY

_FOR_ANY_OPTIMIZER = (*SHARED, VARY, "_search_")


class WorkloadFiles:
    """Reads a workload's files in order: one may start from another."""

    def __init__(self, choices: dict[str, Any], targets: dict[str, Any], picked: Collection[str]) -> None:
        """These are the outcome of all files. `picked` are the groups that are not at their default."""
        self.choices, self.targets, self.picked = choices, targets, picked
        self.own: dict[str, Any] = {}  # the workload's choices

    def without_replaced(self, node: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
        self.own |= overrides
        kept = dict(node)
        for group in presets.GROUPS:
            if isinstance(node.get(group), dict):
                kept[group] = self._options_that_hold(group, node[group])
        return kept

    def _options_that_hold(self, group: str, values: dict[str, Any]) -> dict[str, Any]:
        if group in self.own:
            is_replaced = self.own[group] != self.choices.get(group)
        else:
            is_replaced = group in self.picked
        if not is_replaced:
            return values
        has_chosen = group in self.own or "_target_" in values
        return {
            name: value
            for name, value in values.items()
            if (group == "optimizer" and name in _FOR_ANY_OPTIMIZER)
            or (not has_chosen and self._takes(group, name))
        }

    def _takes(self, group: str, name: str) -> bool:
        target = self.targets.get(group)
        declared = declared_by(group, target)
        return name in declared.options or (declared.is_open and signature_of(str(target)).takes(name))
