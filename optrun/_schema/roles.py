"""The part that each tensor plays in its model, and the patterns that pick tensors by name or by role."""

import re

ROLES = ("embedding", "unembedding", "input", "hidden", "output", "bias", "gain")
_PREFIX = "role:"


def role_in(pattern: str) -> str | None:
    """Return the role that a pattern asks for, or None for a pattern of names."""
    return pattern.removeprefix(_PREFIX) if pattern.startswith(_PREFIX) else None


def matches(pattern: str, name: str | None, role: str | None) -> bool:
    """Return whether a pattern picks a tensor, which in the library may have no name or no role."""
    if (wanted := role_in(pattern)) is not None:
        return wanted == role
    return name is not None and re.search(pattern, name) is not None


def layer_role(index: int, count: int) -> str:
    """Return the role of a weight, from its layer's place among the `count` layers over features."""
    if index == count - 1:
        return "output"
    return "input" if index == 0 else "hidden"
