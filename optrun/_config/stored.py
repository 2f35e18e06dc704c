"""A stored configuration, which may come from an earlier release."""

from typing import Any

from optrun import _presets
from optrun._config.draft import options_for
from optrun._config.settings import SECTIONS
from optrun._options import defaults


def with_later_options(config: dict[str, Any]) -> dict[str, Any]:
    """The configuration, with a value for each option that was added after it was stored."""
    filled = config | {"train": defaults(SECTIONS["train"]) | config["train"]}
    for group in _presets.GROUPS:
        options = options_for(group, config[group]["_target_"])[0]
        filled[group] = config[group] | {
            name: value for name, value in defaults(options).items() if name not in config[group]
        }
    return filled
