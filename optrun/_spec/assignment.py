"""KEY=VALUE: how a value is spelt on a command line, and how it is set in a configuration."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from optrun._base.errors import InputError, shorten, suggest
from optrun._schema import presets
from optrun._schema.options import TEXT, Option, suggest_synonym
from optrun._spec.declared import declared_by
from optrun._spec.interval import Interval
from optrun._spec.nested import leaf_keys, merge
from optrun._spec.varying import VARY
from optrun._store.plan import PlannedTrial

_parser = cache(OverridesParser.create)


@dataclass(frozen=True)
class Assignment:
    key: str
    values: list[Any]  # empty for an interval
    prefix: str = ""  # +, ++ or ~
    is_sweep: bool = False
    interval: Interval | None = None

    def fixed(self, value: Any) -> "Assignment":
        return Assignment(self.key, [value], self.prefix, self.is_sweep)

    def __str__(self) -> str:
        if self.prefix == "~" and self.values == [None]:
            return f"~{self.key}"
        return f"{self.prefix}{self.key}={','.join(map(spell, self.values))}"


def spell(value: Any) -> str:
    """A value as an override writes it."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{spell(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    is_plain = re.fullmatch(r"[A-Za-z_/][\w./-]*|[\d.]+(%|ep)", value, re.ASCII)
    if is_plain and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    return QuotedString(value, Quote.single).with_quotes()


def as_if_typed(text: str) -> Any:
    """The number, truth value, null, list or dict that `text` would be on the command line, or itself."""
    try:
        override = _parser().parse_overrides([f"key={text}"])[0]
    except (HydraException, RecursionError):
        return text
    return text if override.is_sweep_override() or isinstance(override.value(), str) else override.value()


def as_declared(written: Any, resolved: Any, option: Option | None) -> Any:
    """Read interpolated text as if typed: an environment variable is text, whichever type it stands for."""

    def read(before: Any, after: Any) -> Any:
        is_interpolated = isinstance(before, str) and "${" in before and isinstance(after, str)
        return as_if_typed(after) if is_interpolated else after

    if option and option.kind is TEXT:
        return resolved
    if isinstance(written, list) and not option:  # a declared list reads its own items
        return list(map(read, written, resolved))
    return read(written, resolved)


def assign(config: dict[str, Any], each: Assignment) -> None:
    *parents, last = each.key.split(".")
    if each.key.startswith("hydra.sweeper.params."):
        parents, last = parents[:3], each.key.removeprefix("hydra.sweeper.params.")
    if parents == ["optimizer", VARY] and each.prefix != "~":
        merge(config["optimizer"], {VARY: {last: each.values[0]}})  # its keys need no +
        return
    node: Any = config
    for part in parents:
        is_open = each.prefix.startswith("+") or parents[0] == "hydra"
        node = node.setdefault(part, {}) if is_open and isinstance(node, dict) else _child(node, part)
    if isinstance(node, list) and last.isdecimal() and int(last) < len(node) and not each.prefix:
        node[int(last)] = each.values[0]
    elif not isinstance(node, dict) or (
        last not in node and not each.prefix.startswith("+") and parents[:1] != ["hydra"]
    ):
        raise _unknown(config, each)
    elif each.prefix == "~":
        node.pop(last, None)
    else:
        merge(node, {last: copy.deepcopy(each.values[0])})


def _child(node: Any, part: str) -> Any:
    if isinstance(node, dict) and isinstance(node.get(part), tuple):
        node[part] = list(node[part])  # a default
    return node.get(part) if isinstance(node, dict) else None


def _unknown(config: dict[str, Any], each: Assignment) -> InputError:
    group, _, name = each.key.partition(".")
    if group in presets.GROUPS and declared_by(group, config[group]["_target_"]).is_open:
        return InputError(
            f"{each}: {config[group]['_target_']} is not optrun's, so add its arguments with +: +{each}"
        )
    keys = [key for key in leaf_keys(config) if "._" not in key]
    if each.key == "data.path":
        hint = "For a file of your own, add data=text, data=csv or data=npz."
    elif ends_alike := [key for key in keys if key.rpartition(".")[2] == each.key.rpartition(".")[2]]:
        hint = f"Did you mean {ends_alike[0]}?"
    elif synonym := suggest_synonym(each.key, keys):
        hint = synonym
    elif isinstance(config.get(group), dict) and name:
        hint = suggest(name, [key for key in config[group] if not key.startswith("_")])
        hint = hint.replace("Did you mean ", f"Did you mean {group}.")
    else:
        hint = suggest(each.key, [*config, *presets.BUNDLES, *keys])
    owner = f" for {config[group]['_target_']}" if group in presets.GROUPS else ""
    return InputError(f"{shorten(each)}: there is no such key{owner}. {hint}")


def with_values(trial: PlannedTrial, values: Mapping[str, Any]) -> PlannedTrial:
    """The trial as if these had been typed too. They are not checked, and nothing is interpolated again."""
    config, overrides = copy.deepcopy(trial.config), list(trial.overrides)
    for key, value in values.items():
        assign(config, Assignment(key, [value]))
        earlier = [each for each in overrides if each.lstrip("+").startswith(f"{key}=")]
        needs_plus = any(each.startswith("+") for each in earlier)
        overrides = [each for each in overrides if each not in earlier]
        overrides.append(str(Assignment(key, [value], prefix="+" if needs_plus else "")))
    return replace(trial, config=config, overrides=overrides)
