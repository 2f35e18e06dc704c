"""Merges YAML files in the order of Hydra's defaults list.

`hydra.compose` spends 300 ms on Hydra's own settings for every job, which is more than training costs.
This module asks Hydra for the defaults list alone. That is a private interface; tests/test_config.py
holds the result equal to `hydra.compose`.
"""

import functools
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from hydra._internal.defaults_list import DefaultsList, create_defaults_list
from hydra.core.default_element import GroupDefault, ResultDefault
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from optrun._base.errors import InputError, suggest
from optrun._config import torch_names
from optrun._config.sources import Repository
from optrun._config.workloads import WorkloadFiles
from optrun._schema import presets
from optrun._spec.nested import leaf_keys, merge

_REPLACED = {
    "hydra/launcher": "optrun launches trials itself, on every core. For more machines, use cluster=dask.",
    "hydra/sweeper": "optrun searches by itself: use interval(a,b) with search.trials, or optrun compare.",
}


class Selection(NamedTuple):
    """A choice in one group."""

    group: str
    name: str
    override: str  # for Hydra
    as_typed: str

    def appended(self) -> "Selection":
        """A preset is added only on request, since it would be merged with the keys that stand for it."""
        is_added = self.name and self.group in (*presets.BUNDLES, "cluster")
        return self._replace(override=f"+{self.override.lstrip('+')}" if is_added else self.as_typed)


@dataclass(frozen=True)
class Composed:
    config: dict[str, Any]
    choices: dict[str, Any]  # each group's chosen name
    given: frozenset[str]  # the keys that an experiment set, as opposed to a preset
    from_workload: frozenset[str]


def _stop_searching_what_is_set(config: dict[str, Any], node: dict[str, Any]) -> None:
    """A preset that sets an option means it, whatever range it inherits. But every preset has an `lr`."""
    for group in presets.GROUPS:
        if isinstance(config.get(group), dict) and isinstance(node.get(group), dict):
            for key in node[group].keys() - {"lr"}:
                (config[group].get("_search_") or {}).pop(key, None)


class _File(NamedTuple):
    is_preset: bool  # or the main config
    is_workload: bool
    node: dict[str, Any]  # its keys, from the top
    overrides: dict[str, Any]  # the choices that it makes


def _targets_in(files: Iterable[_File]) -> dict[str, Any]:
    """The last `_target_` that these give each group."""
    return {
        group: file.node[group]["_target_"]
        for file in files
        for group in presets.GROUPS
        if isinstance(file.node.get(group), dict) and "_target_" in file.node[group]
    }


def _code_named_in(files: Iterable[_File]) -> dict[str, str]:
    """An experiment or a workload may choose the user's code by setting a `_target_`."""
    targets = _targets_in(file for file in files if not file.is_preset)
    return {group: target for group, target in targets.items() if presets.is_import_path(target)}


def _merged(files: Sequence[_File], choices: dict[str, Any], picked: Collection[str]) -> Composed:
    """`picked` are the groups in which a choice replaced the main config's."""
    others = [file for file in files if not file.is_workload]
    named = _code_named_in(others)
    workload = WorkloadFiles(choices | named, _targets_in(others), {*picked, *named})
    config: dict[str, Any] = {}
    given, from_workload = set[str](), set[str]()
    for file in files:
        if file.is_workload:
            file = file._replace(node=workload.without_replaced(file.node, file.overrides))
            from_workload.update(leaf_keys(file.node))
        elif not file.is_preset:
            given.update(leaf_keys(file.node))
        for group, target in _code_named_in([file]).items():
            # The defaults of the chosen preset mean nothing to another target.
            earlier = config.get(group) or {}
            config[group] = {key: earlier[key] for key in earlier if f"{group}.{key}" in from_workload}
            choices = choices | {group: target}
        _stop_searching_what_is_set(config, file.node)
        merge(config, file.node)
    return Composed(config, choices, frozenset(given), frozenset(from_workload))


def refuse_replaced(text: str) -> None:
    for group, replacement in _REPLACED.items():
        if group in text:
            raise InputError(f"{group} is not used: {replacement}")


class Composer:
    def __init__(self, config_dirs: Sequence[str] = (), config_name: str | None = None) -> None:
        self.repository, self.config_name = Repository(config_dirs, config_name), config_name or "config"
        self.config_name_is_given = config_name is not None
        self.compose = functools.cache(self._compose)
        self.is_group = functools.cache(self.repository.group_exists)

    def choices(self, group: str) -> list[str]:
        return self.repository.get_group_options(group)

    def hint_for_names(self, names: Sequence[str]) -> str | None:
        """Return what to type, if these words are choices that lack their key."""
        for group in (*presets.GROUPS, *presets.BUNDLES):
            if hint := torch_names.hint_for(group, names[0]):
                return hint
            by_lowercase = {choice.lower(): choice for choice in self.choices(group)}
            if all(name.lower() in by_lowercase for name in names):
                return f"Did you mean {group}={','.join(by_lowercase[name.lower()] for name in names)}?"
        return None

    def _compose(self, selections: tuple[Selection, ...]) -> Composed:
        listed = self._checked_list(selections)
        files = [self._read(each) for each in listed.defaults]
        return _merged(files, listed.overrides.known_choices, listed.overrides.override_choices)

    def _read(self, default: ResultDefault) -> _File:
        loaded = self.repository.load_config(default.config_path or "")
        assert loaded
        node: Any = OmegaConf.to_container(loaded.config)
        for part in reversed(default.package.split(".") if default.package else []):
            node = {part: node}
        folder = (default.config_path or "").partition("/")[0]
        choices = [each for each in loaded.defaults_list or () if isinstance(each, GroupDefault)]
        return _File(
            is_preset=default.primary or folder in presets.GROUPS,
            is_workload=folder == "workload",
            node=node,
            overrides={str(each.group).lstrip("/"): each.value for each in choices if each.override},
        )

    def _checked_list(self, selections: Sequence[Selection]) -> DefaultsList:
        for group, name, _, _ in selections:
            hint = torch_names.hint_for(group, name)
            # Any import path counts as a preset, though torch's schedulers are no functions of the step.
            if name and (not self.repository.config_exists(f"{group}/{name}") or (hint and "." in name)):
                hint = hint or suggest(name, self.choices(group))
                raise InputError(f"{group}={name}: there is no such {group}. {hint}")
        try:
            return self._list(selections)
        except InputError:
            raise
        except RecursionError:
            raise InputError(
                "A defaults list includes its own file. Give your preset another name."
            ) from None
        except (HydraException, ValueError) as error:
            refuse_replaced(str(error))
            if re.match("workload appears more than once|Multiple values for workload", str(error)):
                raise InputError(
                    "A defaults list adds a second workload. Choose it with `override /workload: NAME`."
                ) from None
            raise InputError(" ".join(str(error).split("\n\n")[0].split())) from None

    def _list(self, selections: Sequence[Selection]) -> DefaultsList:
        def list_from(texts: list[str]) -> DefaultsList:
            overrides = OverridesParser.create().parse_overrides(texts)
            return create_defaults_list(self.repository, self.config_name, overrides, False, False)

        if self.config_name_is_given:
            # A main config of the user's may have no place for a group. An experiment comes last, to win.
            with suppress(HydraException):
                placed = list_from([]).overrides.known_choices
                selections = [each if each.group in placed else each.appended() for each in selections]
                selections = sorted(selections, key=lambda each: each.group == "experiment")
        return list_from([each.override for each in selections])
