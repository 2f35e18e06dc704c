"""Merges YAML files in the order of Hydra's defaults list.

`hydra.compose` spends 300 ms on Hydra's own settings for every job, which is more than training costs.
This module asks Hydra for the defaults list alone. That is a private interface; a test holds the result
equal to `hydra.compose`.
"""

import functools
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hydra._internal.defaults_list import DefaultsList, create_defaults_list
from hydra.core.default_element import GroupDefault, ResultDefault
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from optrun._base.errors import InputError, suggest
from optrun._config import other_names
from optrun._config.sources import Repository
from optrun._rules.shared import SHARED
from optrun._schema import presets
from optrun._spec.assignment import leaf_keys, merge
from optrun._spec.declared import declared_by, signature_of
from optrun._spec.varying import VARY
from optrun._store import parents

_FOR_ANY_OPTIMIZER = (*SHARED, VARY, "_search_")
_HYDRA_PLUGINS = {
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
        """Return it for a main config whose defaults list lacks its group.

        A preset then needs the user's own +, since it would be merged with the keys that stand in for it.
        """
        is_added = self.name and self.group in (*presets.BUNDLES, "cluster")
        return self._replace(override=f"+{self.override.lstrip('+')}" if is_added else self.as_typed)


@dataclass(frozen=True)
class Composed:
    config: dict[str, Any]
    choices: dict[str, Any]  # each group's chosen name
    given: frozenset[str]  # the keys that an experiment set, as opposed to a preset
    from_workload: frozenset[str]  # the keys that the workload set
    set_by_variants: frozenset[str]  # the options that a file set after another had chosen the `_target_`
    picked: Collection[str]  # the groups in which a choice replaced the main config's
    by_bundles: dict[str, Any]  # what the workload and the experiment set
    by_main_config: dict[str, Any]


class _File(NamedTuple):
    is_main: bool
    is_preset: bool  # the main config counts as one
    is_workload: bool
    node: dict[str, Any]  # its keys, from the top
    overrides: dict[str, Any]  # the choices that it makes


def _groups_in(node: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {group: node[group] for group in presets.GROUPS if isinstance(node.get(group), dict)}


def _targets_in(files: Iterable[_File]) -> dict[str, Any]:
    """Return the last `_target_` that these files give each group."""
    groups = [pair for file in files for pair in _groups_in(file.node).items()]
    return {group: values["_target_"] for group, values in groups if "_target_" in values}


def _user_code_in(files: Iterable[_File]) -> dict[str, str]:
    """Return the import paths that an experiment or a workload chooses by setting a `_target_`."""
    targets = _targets_in(file for file in files if not file.is_preset)
    return {group: target for group, target in targets.items() if presets.is_import_path(target)}


class _WorkloadFilter:
    """Drops the values of a workload that were meant for a choice that the user or an experiment replaced."""

    def __init__(self, files: Sequence[_File], choices: dict[str, Any], picked: Collection[str]) -> None:
        others = [file for file in files if not file.is_workload]
        user_code = _user_code_in(others)
        self.choices, self.targets = choices | user_code, _targets_in(others)
        self.picked = {*picked, *user_code}
        self.workloads_choices: dict[str, Any] = {}

    def filter(self, file: _File) -> _File:
        """Return what is left of a workload's file. Call it in order, since one may start from another."""
        self.workloads_choices |= file.overrides
        kept = {group: self._kept(group, values) for group, values in _groups_in(file.node).items()}
        return file._replace(node=file.node | kept)

    def _kept(self, group: str, values: dict[str, Any]) -> dict[str, Any]:
        if group in self.workloads_choices:
            is_replaced = self.workloads_choices[group] != self.choices.get(group)
        else:
            is_replaced = group in self.picked
        if not is_replaced:
            return values
        is_for_one_choice = group in self.workloads_choices or "_target_" in values
        return {
            name: value
            for name, value in values.items()
            if (group == "optimizer" and name in _FOR_ANY_OPTIMIZER)
            or (not is_for_one_choice and self._takes(group, name))
        }

    def _takes(self, group: str, name: str) -> bool:
        target = self.targets.get(group)
        declared = declared_by(group, target)
        return name in declared.options or (declared.is_open and signature_of(str(target)).takes(name))


def _merge_files(files: Sequence[_File], choices: dict[str, Any], picked: Collection[str]) -> Composed:
    """Merge the files in order. `picked` are the groups in which a choice replaced the main config's."""
    workload = _WorkloadFilter(files, choices, picked)
    config, by_bundles, by_main_config = dict[str, Any](), dict[str, Any](), dict[str, Any]()
    given, from_workload, set_by_variants = set[str](), set[str](), set[str]()
    for file in files:
        if file.is_workload:
            file = workload.filter(file)
            from_workload.update(leaf_keys(file.node))
        elif not file.is_preset:
            given.update(leaf_keys(file.node))
        for group, target in _user_code_in([file]).items():
            # The defaults of the chosen preset mean nothing to another target.
            earlier = config.get(group) or {}
            config[group] = {key: earlier[key] for key in earlier if f"{group}.{key}" in from_workload}
            choices = choices | {group: target}
        # An option that a file sets loses its inherited search range, except lr, which every preset sets.
        for group, values in _groups_in(file.node).items():
            ranges = _groups_in(config).get(group, {}).get("_search_") or {}
            for name in values.keys() - {"lr"}:
                ranges.pop(name, None)
                if "_target_" not in values:
                    set_by_variants.add(f"{group}.{name}")
        merge(config, file.node)
        if file.is_main or not file.is_preset:
            merge(by_main_config if file.is_main else by_bundles, file.node)
    return Composed(
        config,
        choices,
        frozenset(given),
        frozenset(from_workload),
        frozenset(set_by_variants),
        picked,
        by_bundles,
        by_main_config,
    )


def refuse_hydra_plugins(text: str) -> None:
    for group, replacement in _HYDRA_PLUGINS.items():
        if group in text:
            raise InputError(f"{group} is not used: {replacement}")


class Composer:
    def __init__(self, config_dirs: Sequence[str] = (), config_name: str | None = None) -> None:
        self.repository, self.config_name = Repository(config_dirs, config_name), config_name or "config"
        self.config_name_is_given = config_name is not None
        self.users_files: dict[str, None] = {}  # that were read, in order
        self.compose = functools.cache(self._compose)
        self.find_parent = functools.cache(parents.find)
        self.is_group = functools.cache(self.repository.group_exists)

    def choices(self, group: str) -> list[str]:
        return self.repository.get_group_options(group)

    def hint_for_names(self, names: Sequence[str]) -> str | None:
        """Return what to type, if these words are choices that lack their key."""
        for group in (*presets.GROUPS, *presets.BUNDLES):
            if hint := other_names.hint_for(group, names[0]):
                return hint
            by_lowercase = {choice.lower(): choice for choice in self.choices(group)}
            if all(name.lower() in by_lowercase for name in names):
                return f"Did you mean {group}={','.join(by_lowercase[name.lower()] for name in names)}?"
        return None

    def _compose(self, selections: tuple[Selection, ...]) -> Composed:
        listed = self._checked_defaults_list(selections)
        files = [self._read(default) for default in listed.defaults]
        return _merge_files(files, listed.overrides.known_choices, listed.overrides.override_choices)

    def _read(self, default: ResultDefault) -> _File:
        loaded = self.repository.load_config(default.config_path or "")
        assert loaded
        if Path(loaded.path).is_absolute() and not presets.is_shipped(Path(loaded.path)):
            self.users_files[loaded.path] = None
        node: Any = OmegaConf.to_container(loaded.config)
        for part in reversed(default.package.split(".") if default.package else []):
            node = {part: node}
        folder = (default.config_path or "").partition("/")[0]
        choices = [entry for entry in loaded.defaults_list or () if isinstance(entry, GroupDefault)]
        return _File(
            is_main=default.primary,
            is_preset=default.primary or folder in presets.GROUPS,
            is_workload=folder == "workload",
            node=node,
            overrides={str(choice.group).lstrip("/"): choice.value for choice in choices if choice.override},
        )

    def _checked_defaults_list(self, selections: Sequence[Selection]) -> DefaultsList:
        for group, name, _, _ in selections:
            hint = other_names.hint_for(group, name)
            # Any import path counts as a preset, but torch's schedulers are not functions of the step.
            is_torch_scheduler = hint and "." in name
            if name and (is_torch_scheduler or not self.repository.config_exists(f"{group}/{name}")):
                hint = hint or suggest(name, self.choices(group))
                raise InputError(f"{group}={name}: there is no such {group}. {hint}")
        try:
            return self._defaults_list(selections)
        except InputError:
            raise
        except RecursionError:
            raise InputError(
                "A defaults list includes its own file. Give your preset another name."
            ) from None
        except (HydraException, ValueError) as error:
            refuse_hydra_plugins(str(error))
            if re.match("workload appears more than once|Multiple values for workload", str(error)):
                raise InputError(
                    "A defaults list adds a second workload. Choose it with `override /workload: NAME`."
                ) from None
            raise InputError(" ".join(str(error).split("\n\n")[0].split())) from None

    def _defaults_list(self, selections: Sequence[Selection]) -> DefaultsList:
        def list_from(texts: list[str]) -> DefaultsList:
            overrides = OverridesParser.create().parse_overrides(texts)
            return create_defaults_list(self.repository, self.config_name, overrides, False, False)

        if self.config_name_is_given:
            # A main config of the user's may have no place for a group. An experiment comes last, to win.
            with suppress(HydraException):
                placed = list_from([]).overrides.known_choices
                selections = [
                    choice if choice.group in placed else choice.appended() for choice in selections
                ]
                selections = sorted(selections, key=lambda choice: choice.group == "experiment")
        return list_from([choice.override for choice in selections])
