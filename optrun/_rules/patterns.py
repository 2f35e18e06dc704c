"""Patterns, which pick tensors by name or by role, and what the options that hold them decide."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from optrun._base.errors import shorten, suggest
from optrun._schema.options import NON_NEGATIVE, TEXT, Kind, items_in, list_of

# The part that a tensor plays in its model.
ROLES = ("embedding", "unembedding", "input", "hidden", "output", "bias", "gain")
_PREFIX = "role:"
ROLE_LR = "role_lr"
PATTERN_OPTIONS = (
    "exclude_from_weight_decay",
    "exclude_from_layer_adaptation",
    "lr_multipliers",
    "weight_decay_multipliers",
    "adamw_for",
    "hyperball",
)


def layer_role(index: int, count: int) -> str:
    """Return the role of a weight, from its layer's place among the `count` layers over features."""
    if index == count - 1:
        return "output"
    return "input" if index == 0 else "hidden"


def role_in(pattern: str) -> str | None:
    """Return the role that a pattern asks for, or None for a pattern of names."""
    return pattern.removeprefix(_PREFIX) if pattern.startswith(_PREFIX) else None


def matches(pattern: str, name: str | None, role: str | None) -> bool:
    """Return whether a pattern picks a tensor, which in the library may have no name or no role."""
    if (wanted := role_in(pattern)) is not None:
        return wanted == role
    return name is not None and re.search(pattern, name) is not None


def _to_role(name: str) -> str:
    if name not in ROLES:
        raise ValueError(f"{shorten(name)} is no role. {suggest(name, ROLES)}")
    return name


def _to_pattern(value: Any) -> str:
    if (role := role_in(TEXT.convert(value))) is not None:
        _to_role(role)
    try:
        return re.compile(TEXT.convert(value)).pattern
    except re.error as error:
        raise ValueError(f"In {value}: {error}.") from None


def _to_multipliers(value: Any) -> list[list[Any]]:
    entries = value.items() if isinstance(value, Mapping) else items_in(value)
    pairs = [items_in(entry) for entry in entries]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError
    return [[_to_pattern(pattern), NON_NEGATIVE.convert(factor)] for pattern, factor in pairs]


def _to_role_factors(value: Any) -> dict[str, float]:
    if isinstance(value, Mapping):
        return {_to_role(str(role)): NON_NEGATIVE.convert(factor) for role, factor in value.items()}
    if value is not None and items_in(value):
        raise ValueError("Name a role, as in role_lr.embedding=3.")
    return {}


PATTERNS = list_of(Kind("a regular expression or role:ROLE", _to_pattern, annotation=str))
Patterns = Annotated[Any, PATTERNS]
Multipliers = Annotated[Any, Kind("a list of [pattern, factor] pairs", _to_multipliers)]
RoleFactors = Annotated[Any, Kind("a number, 0 or more, for each role that is named", _to_role_factors)]


class Treatment(NamedTuple):
    """What the pattern options decide for one tensor."""

    lr_factor: float = 1.0
    decay_factor: float = 1.0
    adapt: bool = True  # whether it gets a trust ratio
    gets_adamw: bool = False  # in place of the rule
    role: str | None = None  # in the library a tensor may have none
    is_bank: bool = False  # [experts, out, in]
    keeps_norm: bool = False  # under Hyperball


def patterns_in(entries: list[Any]) -> list[str]:
    """Return the patterns of an option that lists either patterns or [pattern, factor] pairs."""
    return [entry if isinstance(entry, str) else entry[0] for entry in entries]


def role_factors(values: Mapping[str, Any]) -> dict[str, float]:
    """Return the factors in `role_lr` that change a rate."""
    return {role: factor for role, factor in (values[ROLE_LR] or {}).items() if factor != 1}


def treatment(
    name: str | None, role: str | None, values: Mapping[str, Any], is_bank: bool = False, axes: int = 2
) -> Treatment:
    def is_among(patterns: list[str]) -> bool:
        return any(matches(pattern, name, role) for pattern in patterns)

    def first_factor(option: str) -> float:
        return next((factor for pattern, factor in values[option] if matches(pattern, name, role)), 1.0)

    undecayed = values["exclude_from_weight_decay"]
    unadapted = values.get("exclude_from_layer_adaptation") or []
    if values.get("share_exclusions") and not unadapted:
        unadapted = undecayed
    # A bare scalar or vector has the role hidden too, and could not learn its size on a sphere.
    sphere_role = None if role == "hidden" and axes < 2 else role
    keeps_norm = any(matches(pattern, name, sphere_role) for pattern in values["hyperball"])
    decay_factor = 0.0 if keeps_norm or is_among(undecayed) else first_factor("weight_decay_multipliers")
    return Treatment(
        lr_factor=first_factor("lr_multipliers") * (values[ROLE_LR] or {}).get(role, 1.0),
        decay_factor=decay_factor,
        adapt=not is_among(unadapted),
        gets_adamw=is_among(values["adamw_for"]),
        role=role,
        is_bank=is_bank,
        keeps_norm=keeps_norm,
    )
