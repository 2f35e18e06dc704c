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
    lr_factor: float = 1.0
    decay_factor: float = 1.0
    adapt: bool = True
    gets_adamw: bool = False  # in place of the rule
    role: str | None = None
    is_bank: bool = False  # [experts, out, in]


def patterns_in(entries: list[Any]) -> list[str]:
    """Of one option, which lists either patterns or pairs of a pattern and a factor."""
    return [each if isinstance(each, str) else each[0] for each in entries]


def treatment(
    name: str | None, role: str | None, values: Mapping[str, Any], is_bank: bool = False
) -> Treatment:
    """Where several multipliers match, the first counts."""

    def is_among(patterns: list[str]) -> bool:
        return any(matches(pattern, name, role) for pattern in patterns)

    def factor(option: str) -> float:
        return next((factor for pattern, factor in values[option] if matches(pattern, name, role)), 1.0)

    undecayed = values["exclude_from_weight_decay"]
    unadapted = values.get("exclude_from_layer_adaptation") or []
    if values.get("share_exclusions") and not unadapted:
        unadapted = undecayed
    decay_factor = 0.0 if is_among(undecayed) else factor("weight_decay_multipliers")
    return Treatment(
        lr_factor=factor("lr_multipliers"),
        decay_factor=decay_factor,
        adapt=not is_among(unadapted),
        gets_adamw=is_among(values["adamw_for"]),
        role=role,
        is_bank=is_bank,
    )
