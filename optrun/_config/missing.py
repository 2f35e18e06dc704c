"""`???`, by which a file asks for a value."""

from typing import Any

from optrun._base.errors import InputError
from optrun._schema import presets
from optrun._schema.options import defaults
from optrun._schema.settings import SECTIONS, TOP
from optrun._spec.declared import declared_by
from optrun._spec.nested import leaves

MISSING = "???"


def ask_for_missing(config: dict[str, Any]) -> None:
    for key, value in leaves(config):
        # A sweep's parameter is asked for under its own key, unless one that is typed replaces it.
        if value == MISSING and key[:2] != ("hydra", "sweeper"):
            name = ".".join(key)
            raise InputError(f"{name} needs a value, in place of ???. Add {name}=VALUE.")


def stand_in_for_missing(config: dict[str, Any]) -> None:
    """Put defaults in their place, for a draft that is read before all that was typed is applied."""
    sections = SECTIONS | {
        group: declared_by(group, config[group]["_target_"]).options for group in presets.GROUPS
    }
    for node, options in ((config, TOP), *((config[name], each) for name, each in sections.items())):
        for name, default in defaults(options).items():
            if node.get(name) == MISSING:
                node[name] = default
