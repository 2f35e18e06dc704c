"""KEY=VALUE: how a value is spelt on a command line, and how it is set in a configuration."""

import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from optrun._base.errors import InputError, shorten, suggest
from optrun._rules.patterns import ROLE_LR
from optrun._schema import presets
from optrun._schema.interval import Interval
from optrun._schema.options import suggest_synonym
from optrun._spec.declared import declared_by
from optrun._spec.varying import VARY

_NAME_OR_DURATION = re.compile(r"[A-Za-z_/][\w./@-]*|[\d.]+(%|ep)", re.ASCII)  # these need no quotes
_SWEEPER_PARAMS = "hydra.sweeper.params."
# Each key within these counts as an option of its own, and needs no +.
OPEN_OPTIONS = (f"optimizer.{VARY}.", f"optimizer.{ROLE_LR}.")


@dataclass(frozen=True)
class Assignment:
    key: str
    values: list[Any]  # several for a sweep, and none for an interval
    prefix: str = ""  # +, ++ or ~
    is_sweep: bool = False
    interval: Interval | None = None

    def fixed(self, value: Any) -> "Assignment":
        return Assignment(self.key, [value], self.prefix, self.is_sweep)

    @property
    def leaf_keys(self) -> set[str]:
        """The keys that it sets: its own, or those inside a dict."""
        return {key for value in self.values or [None] for key in leaf_keys({self.key: value})}

    def __str__(self) -> str:
        if self.prefix == "~" and self.values == [None]:
            return f"~{self.key}"
        return f"{self.prefix}{self.key}={','.join(map(spell, self.values))}"


def spell(value: Any) -> str:
    """Return a value as it is typed on a command line."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{spell(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if _NAME_OR_DURATION.fullmatch(value) and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    return QuotedString(value, Quote.single).with_quotes()


def merge(target: dict[str, Any], source: dict[str, Any]) -> None:
    """Update `target` in place. Dicts are merged, and any other value is replaced."""
    for key, value in source.items():
        if isinstance(value, dict):
            if not isinstance(target.get(key), dict):
                target[key] = {}
            merge(target[key], value)
        else:
            target[key] = value


def leaf_keys(node: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the dotted key of each value that is not a dict."""
    for key, value in node.items():
        yield from leaf_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else [f"{prefix}{key}"]


def assign(config: dict[str, Any], assignment: Assignment, names: Mapping[str, Any]) -> None:
    """Set or delete one key in place. `names` holds the choice in each group, for messages."""
    key, prefix, value = assignment.key, assignment.prefix, assignment.values[0]
    *parents, last = key.split(".")
    if key.startswith(_SWEEPER_PARAMS):  # whose own keys have dots
        parents, last = parents[:3], key.removeprefix(_SWEEPER_PARAMS)
    if key.startswith(OPEN_OPTIONS) and prefix != "~":
        _, option, name = key.split(".", 2)
        merge(config["optimizer"], {option: {name: value}})
        return
    may_add = prefix.startswith("+") or key.startswith("hydra.") or key == "model.weights"
    node: Any = config
    for part in parents:
        if not isinstance(node, dict):
            raise _unknown_key(config, assignment, names)
        if isinstance(node.get(part), tuple):  # a default, which must become a list for an item to be set
            node[part] = list(node[part])
        node = node.setdefault(part, {}) if may_add else node.get(part)
    if isinstance(node, list) and last.isdecimal() and int(last) < len(node) and not prefix:
        node[int(last)] = value
    elif not isinstance(node, dict) or (last not in node and not may_add):
        raise _unknown_key(config, assignment, names)
    elif prefix == "~":
        node.pop(last, None)
    else:
        merge(node, {last: copy.deepcopy(value)})


def _unknown_key(config: dict[str, Any], assignment: Assignment, names: Mapping[str, Any]) -> InputError:
    key, owner = assignment.key, ""
    group, _, name = key.partition(".")
    if group in presets.GROUPS:
        target = config[group]["_target_"]
        if declared_by(group, target).is_open:
            return InputError(
                f"{assignment}: {target} is not optrun's, so add its arguments with +: +{assignment}"
            )
        owner = f" for {names.get(group) or target}"
    known = [leaf for leaf in leaf_keys(config) if "._" not in leaf]
    same_name = [leaf for leaf in known if leaf.rpartition(".")[2] == key.rpartition(".")[2]]
    if key == "data.path":
        hint = "For a file of your own, add data=text, data=tokens, data=csv or data=npz."
    elif group == ROLE_LR:
        hint = f"Did you mean optimizer.{key}?"
    elif same_name:
        hint = f"Did you mean {same_name[0]}?"
    elif synonym := suggest_synonym(key, known):
        hint = synonym
    elif isinstance(config.get(group), dict) and name:
        hint = suggest(name, [option for option in config[group] if not option.startswith("_")])
        hint = hint.replace("Did you mean ", f"Did you mean {group}.")
    else:
        hint = suggest(key, [*config, *presets.BUNDLES, *known])
    return InputError(f"{shorten(assignment)}: there is no such key{owner}. {hint}")
