"""A stored configuration, which may come from an earlier release."""

from typing import Any

from optrun._config.draft import options_for
from optrun._options import defaults
from optrun._rules import find_rule
from optrun._settings import SECTIONS


def with_later_options(config: dict[str, Any]) -> dict[str, Any]:
    """The configuration, with a value for each option that was added after it was stored."""
    filled = config | {"train": defaults(SECTIONS["train"]) | config["train"]}
    if rule := find_rule(config["optimizer"]["_target_"]):
        filled["optimizer"] = config["optimizer"] | rule.later_options(config["optimizer"])
    for group in ("scheduler", "model", "data"):
        options = options_for(group, config[group]["_target_"])[0]
        filled[group] = config[group] | {
            name: value for name, value in defaults(options).items() if name not in config[group]
        }
    return filled
