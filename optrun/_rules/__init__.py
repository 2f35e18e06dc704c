"""Update rules. They import torch only inside functions, so their options can be read without it."""

import pkgutil
from functools import cache
from importlib import import_module

from optrun._rules.adam import FALLBACKS
from optrun._rules.base import Rule
from optrun._schema import presets


@cache
def built_in_rules() -> dict[str, Rule]:
    """Return every rule in this package, by name. A new one needs no registration."""
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    found = [value for module in modules for value in vars(module).values() if isinstance(value, Rule)]
    return {rule.update.__name__: rule for rule in found if rule not in FALLBACKS}


def find_rule(target: str) -> Rule | None:
    """Return the rule that a `_target_` names, or None for a torch optimizer or a failed import."""
    try:
        found = presets.find_target("optimizer", target, built_in_rules())
    except presets.UserCodeError:
        return None
    return found if isinstance(found, Rule) else None
