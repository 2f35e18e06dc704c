"""Keeps what `${oc.env:NAME}` gives to the user's code, such as a token, out of the run folder.

The stored configuration holds a placeholder: the value with `${oc.env:NAME}` still in it, and a digest of
those variables. The digest tells trials apart, and shows on resuming whether a variable has changed.
"""

import hashlib
import os
from collections.abc import Iterator
from functools import cache
from typing import Any

from optrun._base.errors import InputError
from optrun._schema import presets
from optrun._spec.assignment import as_if_typed
from optrun._spec.declared import declared_by
from optrun._spec.nested import map_texts, texts_in
from optrun._user_code.inputs import INTERPOLATION, reveal

TEMPLATE, DIGEST = "_from_environment_", "_digest_"
_DIGEST_ROUNDS = 200_000  # which makes guessing a password from its digest slow


def _is_placeholder(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {TEMPLATE, DIGEST}


def revealed(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stored configuration with its placeholders filled in. The variables must not have changed."""
    config = dict(stored)
    for group, name, placeholder in placeholders_in(stored):
        template, variables = placeholder[TEMPLATE], variables_in(placeholder[TEMPLATE])
        source = f"{group}.{name} comes from the environment variable {', '.join(variables)}"
        if not all(variable in os.environ for variable in variables):
            raise InputError(f"{source}, which is not set. Set it as it was when this run started.")
        if digest_of(variables) != placeholder[DIGEST]:
            raise InputError(
                f"{source}, which has changed since this run started. Restore it, or start anew."
            )
        option = declared_by(group, stored[group]["_target_"]).options.get(name)
        value = as_if_typed(template, map_texts(template, reveal), option)
        config[group] = config[group] | {name: option.check(f"{group}.{name}", value) if option else value}
    return config


def hidden_variables(stored: dict[str, Any]) -> list[str]:
    """Return the variables whose values a stored configuration leaves out."""
    return variables_in([placeholder[TEMPLATE] for _, _, placeholder in placeholders_in(stored)])


def placeholders_in(config: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for group in presets.GROUPS:
        yield from ((group, name, value) for name, value in config[group].items() if _is_placeholder(value))


def variables_in(template: Any) -> list[str]:
    return sorted({variable for text in texts_in(template) for variable in INTERPOLATION.findall(text)})


def digest_of(variables: list[str]) -> str:
    # Run folders hold this digest, so the text that is hashed must stay as it is.
    return _digest(repr([(variable, os.environ[variable]) for variable in variables]))


@cache
def _digest(text: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", text.encode(), b"optrun", _DIGEST_ROUNDS, dklen=12).hex()
