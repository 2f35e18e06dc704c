"""Refuses patterns that could pick no tensor, and so would be lost in silence."""

from collections.abc import Mapping, Sequence
from typing import Any

from optrun._base.errors import InputError, listed
from optrun._rules.base import Rule
from optrun._rules.patterns import PATTERN_OPTIONS, patterns_in
from optrun._schema.roles import matches, role_in
from optrun.optim._groups import described_tensors

_LISTED_TENSORS = 12
Group = Mapping[str, Any]


def refuse_idle_patterns(groups: Sequence[Group], rule: Rule, exempt: Sequence[Group]) -> None:
    """Each list of patterns must pick something in the groups that have it, unless `exempt` has it too."""
    for option in PATTERN_OPTIONS:
        spared = [_patterns_of(values, option, rule) for values in exempt]
        for patterns in dict.fromkeys(_patterns_of(group, option, rule) for group in groups):
            sharing = [group for group in groups if _patterns_of(group, option, rule) == patterns]
            tensors = [(name, role) for group in sharing for _, name, role, _ in described_tensors(group)]
            if not patterns or not tensors:
                continue
            if not all(map(role_in, patterns)) and not any(name for name, _ in tensors):
                raise InputError(
                    f"{option}={list(patterns)} matches names, and these tensors have none. Pass the model "
                    f"or model.named_parameters(), or set {option}=[]."
                )
            is_idle = not any(matches(pattern, *tensor) for pattern in patterns for tensor in tensors)
            if is_idle and patterns not in spared:
                raise InputError(f"{option}={list(patterns)}: {_why_idle(patterns, tensors)}")


def _patterns_of(values: Group, option: str, rule: Rule) -> tuple[str, ...]:
    return tuple(patterns_in(rule.shared_values(values).get(option, [])))


def _why_idle(patterns: Sequence[str], tensors: Sequence[tuple[str | None, str | None]]) -> str:
    if not all(map(role_in, patterns)):
        return f"it matches none of {listed([name for name, _ in tensors if name], _LISTED_TENSORS)}."
    if roles := [f"role:{role}" for _, role in tensors if role]:
        return f"it matches none of {listed(roles, _LISTED_TENSORS)}."
    return "no tensor has a role. Pass the model itself, or set a group's role."
