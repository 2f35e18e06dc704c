"""Keeps what `${oc.env:NAME}` gives to the user's code, such as a token, out of the run folder.

The stored configuration holds a placeholder: the value with `${oc.env:NAME}` still in it, and a digest of
those variables. The digest tells trials apart, and shows on resuming whether a variable has changed.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from omegaconf import OmegaConf

from optrun._base.errors import InputError
from optrun._config.declared import declared_by
from optrun._config.interpolation import as_declared, leaves, lookup_in
from optrun._config.varying import VARY
from optrun._rules.shared import RATE, SHARED
from optrun._schema import presets
from optrun._user_code.variables import INTERPOLATION, conceal, reveal, secret_values

_TEMPLATE, _DIGEST = "_from_environment_", "_digest_"
_READ_BY_OPTRUN = {
    "optimizer": {*RATE, *SHARED, VARY},
    "scheduler": {"min_lr", "min_ratio", "total_steps", "warmup_mode", "warmup_start_lr", "warmup_steps"},
}
_RESOLVER = "optrun_env"
_OPENING = re.compile(r"(?<!\\)\$\{\s*oc\.env\s*:")
_STAND_IN = re.compile(r"optrun_env_([0-9a-f]+)_")
_DIGEST_ROUNDS = 200_000  # which makes guessing a password from its digest slow


def is_placeholder(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {_TEMPLATE, _DIGEST}


def hidden(config: dict[str, Any], written: dict[str, Any], choices: dict[str, Any]) -> dict[str, Any]:
    """Return `config` as it is stored. `written` is the same before its interpolations were resolved."""
    if not _OPENING.search(repr(written)):
        return config
    # With stand-ins for the variables, resolving shows where they end up, through any other keys.
    OmegaConf.register_new_resolver(_RESOLVER, _stand_in_for, replace=True)
    look_up = lookup_in(_with_texts(written, lambda text: _OPENING.sub(f"${{{_RESOLVER}:", text)), choices)
    stored = {**config, **{group: dict(config[group]) for group in presets.GROUPS}}
    for group, name in _arguments_of_user_code(config):
        try:
            traced = look_up(group, name)
        except InputError:
            if not any(isinstance(value, str) for _, value in leaves(config[group][name])):
                continue  # the result of arithmetic, which no stand-in can take part in
            raise InputError(
                f"{group}.{name}: it is computed from an environment variable, so it could not be stored "
                "without showing that. Put the whole value into one variable."
            ) from None
        if _STAND_IN.search(repr(traced)):
            template = _with_texts(traced, lambda text: _STAND_IN.sub(_spelt_out, text))
            stored[group][name] = {_TEMPLATE: template, _DIGEST: _digest_of(_variables_in(template))}
    return stored


def revealed(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stored configuration with the values that the environment holds now, if they are the same."""
    config = dict(stored)
    for group, name, placeholder in _placeholders_in(stored):
        template, variables = placeholder[_TEMPLATE], _variables_in(placeholder[_TEMPLATE])
        source = f"{group}.{name} comes from the environment variable {', '.join(variables)}"
        if not all(variable in os.environ for variable in variables):
            raise InputError(f"{source}, which is not set. Set it as it was when this run started.")
        if _digest_of(variables) != placeholder[_DIGEST]:
            raise InputError(
                f"{source}, which has changed since this run started. Restore it, or start anew."
            )
        text = _with_texts(template, reveal)
        option = declared_by(group, stored[group]["_target_"]).options.get(name)
        value = as_declared(template, text, option)
        config[group] = config[group] | {name: option.check(f"{group}.{name}", value) if option else value}
    return config


def restore_interpolations(config: dict[str, Any]) -> None:
    """Let a run's own config.yaml, in which every `${` is escaped, read its variables anew."""
    for group, name, placeholder in list(_placeholders_in(config)):
        template = placeholder[_TEMPLATE]
        config[group][name] = _with_texts(template, lambda text: text.replace("\\${oc.env:", "${oc.env:"))


def secrets_of(stored: dict[str, Any]) -> dict[str, str]:
    """Return the values that `stored` hides, by their variables."""
    return secret_values(_hidden_variables(stored))


def redacted(text: str, stored: dict[str, Any]) -> str:
    """Return an error's text without the values that `stored` hides."""
    return conceal(text, _hidden_variables(stored))


def _hidden_variables(stored: dict[str, Any]) -> list[str]:
    return _variables_in([placeholder[_TEMPLATE] for _, _, placeholder in _placeholders_in(stored)])


def _arguments_of_user_code(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for group in presets.GROUPS:
        if presets.is_import_path(config[group]["_target_"]):
            names = presets.option_values(config[group])
            yield from ((group, name) for name in names if name not in _READ_BY_OPTRUN.get(group, ()))


def _placeholders_in(config: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for group in presets.GROUPS:
        yield from ((group, name, value) for name, value in config[group].items() if is_placeholder(value))


def _stand_in_for(variable: str, *default: Any) -> Any:
    """A default is written in the configuration, so it is no secret."""
    return f"optrun_env_{variable.encode().hex()}_" if variable in os.environ else default[0]


def _spelt_out(stand_in: re.Match[str]) -> str:
    return f"${{oc.env:{bytes.fromhex(stand_in[1]).decode()}}}"


def _with_texts(node: Any, change: Callable[[str], str]) -> Any:
    if isinstance(node, dict):
        return {key: _with_texts(value, change) for key, value in node.items()}
    if isinstance(node, list):
        return [_with_texts(item, change) for item in node]
    return change(node) if isinstance(node, str) else node


def _variables_in(template: Any) -> list[str]:
    return sorted(
        {variable for _, value in leaves(template) for variable in INTERPOLATION.findall(str(value))}
    )


def _digest_of(variables: list[str]) -> str:
    return _digest(repr([(variable, os.environ[variable]) for variable in variables]))


@cache
def _digest(text: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", text.encode(), b"optrun", _DIGEST_ROUNDS, dklen=12).hex()
