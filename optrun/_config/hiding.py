"""Finds what `${oc.env:NAME}` gives to the user's code, and puts placeholders in its place."""

import os
import re
from collections.abc import Iterator
from typing import Any

from omegaconf import OmegaConf

from optrun._base.errors import InputError
from optrun._config.interpolation import lookup_in
from optrun._rules.shared import RATE, SHARED
from optrun._schema import presets
from optrun._spec.environment import DIGEST, TEMPLATE, digest_of, placeholders_in, variables_in
from optrun._spec.nested import map_texts, texts_in
from optrun._spec.varying import VARY

_READ_BY_OPTRUN = {
    "optimizer": {*RATE, *SHARED, VARY},
    "scheduler": {"min_lr", "min_ratio", "total_steps", "warmup_mode", "warmup_start_lr", "warmup_steps"},
}
_RESOLVER = "optrun_env"
_OPENING = re.compile(r"(?<!\\)\$\{\s*oc\.env\s*:")
_STAND_IN = re.compile(r"optrun_env_([0-9a-f]+)_")


def hidden(config: dict[str, Any], written: dict[str, Any], choices: dict[str, Any]) -> dict[str, Any]:
    """Return `config` as it is stored. `written` is the same before its interpolations were resolved."""
    if not any(map(_OPENING.search, texts_in(written))):
        return config
    # With stand-ins for the variables, resolving shows where they end up, through any other keys.
    OmegaConf.register_new_resolver(_RESOLVER, _stand_in_for, replace=True)
    look_up = lookup_in(map_texts(written, lambda text: _OPENING.sub("${" + _RESOLVER + ":", text)), choices)
    stored = {**config, **{group: dict(config[group]) for group in presets.GROUPS}}
    for group, name in _arguments_of_user_code(config):
        try:
            traced = look_up(group, name)
        except InputError:
            if not texts_in(config[group][name]):
                continue  # the result of arithmetic, which no stand-in can take part in
            raise InputError(
                f"{group}.{name}: it is computed from an environment variable, so it could not be stored "
                "without showing that. Put the whole value into one variable."
            ) from None
        if any(map(_STAND_IN.search, texts_in(traced))):
            template = map_texts(traced, lambda text: _STAND_IN.sub(_as_interpolation, text))
            stored[group][name] = {TEMPLATE: template, DIGEST: digest_of(variables_in(template))}
    return stored


def restore_interpolations(config: dict[str, Any]) -> None:
    """Let a run's own config.yaml, in which every `${` is escaped, read its variables anew."""
    for group, name, placeholder in list(placeholders_in(config)):
        template = placeholder[TEMPLATE]
        config[group][name] = map_texts(template, lambda text: text.replace("\\${oc.env:", "${oc.env:"))


def _arguments_of_user_code(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for group in presets.GROUPS:
        if presets.is_import_path(config[group]["_target_"]):
            names = presets.option_values(config[group])
            yield from ((group, name) for name in names if name not in _READ_BY_OPTRUN.get(group, ()))


def _stand_in_for(variable: str, *default: Any) -> Any:
    """Resolve `oc.env` to a stand-in. A default is written in the configuration, so it is no secret."""
    return f"optrun_env_{variable.encode().hex()}_" if variable in os.environ else default[0]


def _as_interpolation(stand_in: re.Match[str]) -> str:
    return f"${{oc.env:{bytes.fromhex(stand_in[1]).decode()}}}"
