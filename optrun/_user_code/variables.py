"""Keeps secrets out of stored text, where `${oc.env:NAME}` stands for a variable's value."""

import os
import re
from collections.abc import Iterable

INTERPOLATION = re.compile(r"\$\{oc\.env:([^}]+)\}")
_SHORTEST_CONCEALED = 4  # a shorter value would be found all over a path or a traceback


def secret_values(variables: Iterable[str]) -> dict[str, str]:
    """Return the values of these variables that are long enough to look for in a text."""
    values = {variable: os.environ.get(variable, "") for variable in sorted(variables)}
    return {variable: value for variable, value in values.items() if len(value) >= _SHORTEST_CONCEALED}


def conceal(text: str, variables: Iterable[str]) -> str:
    for variable, value in secret_values(variables).items():
        text = text.replace(value, f"${{oc.env:{variable}}}")
    return text


def reveal(text: str) -> str:
    """Put in the value of each variable that is set."""
    return INTERPOLATION.sub(lambda found: os.environ.get(found[1], found[0]), text)
