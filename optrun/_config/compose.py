"""Merges YAML files in the order of Hydra's defaults list.

`hydra.compose` spends 300 ms on Hydra's own settings for every job, which is more than training costs.
This module asks Hydra for the defaults list alone. That is a private interface; tests/test_config.py
holds the result equal to `hydra.compose`.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hydra._internal.defaults_list import create_defaults_list
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from optrun import _presets
from optrun._config.sources import Repository
from optrun._errors import InputError, suggest

_REPLACED = {
    "hydra/launcher": "optrun launches trials itself, on every core. For more machines, use cluster=dask.",
    "hydra/sweeper": "optrun searches by itself: use interval(a,b) with search.trials, or optrun compare.",
}


@dataclass(frozen=True)
class Composed:
    config: dict[str, Any]
    choices: dict[str, Any]  # each group's chosen name
    given: frozenset[str]  # the keys that an experiment set, as opposed to a preset


def merge(target: dict[str, Any], source: dict[str, Any]) -> None:
    for key, value in source.items():
        if isinstance(value, dict):
            if not isinstance(target.get(key), dict):
                target[key] = {}
            merge(target[key], value)
        else:
            target[key] = value


def leaf_keys(node: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in node.items():
        yield from leaf_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else [f"{prefix}{key}"]


def _stop_searching_what_is_set(config: dict[str, Any], node: dict[str, Any]) -> None:
    """A preset that sets an option means it, whatever range it inherits. But every preset has an `lr`."""
    for group in _presets.GROUPS:
        if isinstance(config.get(group), dict) and isinstance(node.get(group), dict):
            for key in node[group].keys() - {"lr"}:
                (config[group].get("_search_") or {}).pop(key, None)


def refuse_replaced(text: str) -> None:
    for group, replacement in _REPLACED.items():
        if group in text:
            raise InputError(f"{group} is not used: {replacement}")


class Composer:
    def __init__(self, config_dirs: Sequence[str] = (), config_name: str | None = None) -> None:
        self.repository, self.config_name = Repository(config_dirs, config_name), config_name or "config"
        self.compose = functools.cache(self._compose)
        self.is_group = functools.cache(self.repository.group_exists)

    def choices(self, group: str) -> list[str]:
        return self.repository.get_group_options(group)

    def _compose(self, selections: tuple[tuple[str, str, str], ...]) -> Composed:
        """`selections` holds the group, the name and the whole override of each choice."""
        for group, name, _ in selections:
            if name and not self.repository.config_exists(f"{group}/{name}"):
                raise InputError(
                    f"{group}={name}: there is no such {group}. {suggest(name, self.choices(group))}"
                )
        try:
            overrides = OverridesParser.create().parse_overrides([text for _, _, text in selections])
            listed = create_defaults_list(self.repository, self.config_name, overrides, False, False)
        except InputError:
            raise
        except RecursionError:
            raise InputError(
                "A defaults list includes its own file. Give your preset another name."
            ) from None
        except (HydraException, ValueError) as error:
            refuse_replaced(str(error))
            raise InputError(" ".join(str(error).split("\n\n")[0].split())) from None
        config: dict[str, Any] = {}
        given, choices = set[str](), dict(listed.overrides.known_choices)
        for default in listed.defaults:
            loaded = self.repository.load_config(default.config_path or "")
            assert loaded
            node: Any = OmegaConf.to_container(loaded.config)
            for part in reversed(default.package.split(".") if default.package else []):
                node = {part: node}
            if (default.config_path or "").partition("/")[0] not in _presets.GROUPS and not default.primary:
                given.update(leaf_keys(node))
                for group in _presets.GROUPS:
                    # The defaults of the chosen preset mean nothing to another target.
                    if isinstance(node.get(group), dict) and _presets.is_import_path(
                        node[group].get("_target_")
                    ):
                        config[group], choices[group] = {}, node[group]["_target_"]
            _stop_searching_what_is_set(config, node)
            merge(config, node)
        return Composed(config, choices, frozenset(given))
