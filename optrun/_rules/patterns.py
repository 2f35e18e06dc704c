"""The options that pick tensors by a pattern, and what they decide for each tensor."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from optrun._schema.roles import matches

PATTERN_OPTIONS = (
    "exclude_from_weight_decay",
    "exclude_from_layer_adaptation",
    "lr_multipliers",
    "weight_decay_multipliers",
    "adamw_for",
)


class Treatment(NamedTuple):
    """What the pattern options decide for one tensor."""

    lr_factor: float = 1.0
    decay_factor: float = 1.0
    adapt: bool = True
    gets_adamw: bool = False  # in place of the rule
    role: str | None = None
    is_bank: bool = False  # [experts, out, in]


def patterns_in(entries: list[Any]) -> list[str]:
    """Return the patterns of an option that lists either patterns or [pattern, factor] pairs."""
    return [entry if isinstance(entry, str) else entry[0] for entry in entries]


def treatment(
    name: str | None, role: str | None, values: Mapping[str, Any], is_bank: bool = False
) -> Treatment:
    def is_among(patterns: list[str]) -> bool:
        return any(matches(pattern, name, role) for pattern in patterns)

    def first_factor(option: str) -> float:
        return next((factor for pattern, factor in values[option] if matches(pattern, name, role)), 1.0)

    undecayed = values["exclude_from_weight_decay"]
    unadapted = values.get("exclude_from_layer_adaptation") or []
    if values.get("share_exclusions") and not unadapted:
        unadapted = undecayed
    decay_factor = 0.0 if is_among(undecayed) else first_factor("weight_decay_multipliers")
    return Treatment(
        lr_factor=first_factor("lr_multipliers"),
        decay_factor=decay_factor,
        adapt=not is_among(unadapted),
        gets_adamw=is_among(values["adamw_for"]),
        role=role,
        is_bank=is_bank,
    )
