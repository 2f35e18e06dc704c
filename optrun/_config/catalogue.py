"""Describes the choices, for `optrun list` and for the tables in the docs."""

import inspect
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from optrun._config.compose import Composer
from optrun._config.draft import compose_draft
from optrun._config.search_space import search_space
from optrun._data import SOURCES
from optrun._problems import MODELS
from optrun._rules import find_rule
from optrun._schema import presets
from optrun._schema.interval import Interval
from optrun._schema.options import Options
from optrun._spec.assignment import Assignment
from optrun._spec.declared import declared_by
from optrun.schedules._schedule import find_curve


@dataclass
class Description:
    target: str
    summary: str
    formula: str
    options: Options
    own_options: Options  # without those that its whole group has
    values: dict[str, Any]  # the preset's defaults
    search_space: dict[str, Interval]


def summary_of(composer: Composer, group: str, name: str) -> str:
    """Return a preset's `_doc_`, or the comment that a workload or an experiment opens with."""
    loaded = composer.repository.load_config(f"{group}/{name}")
    assert loaded
    if "_doc_" in loaded.config:
        return str(loaded.config["_doc_"])
    path = Path(loaded.path)
    lines = path.read_text(encoding="utf-8-sig").splitlines() if path.is_file() else []
    comments = [line for line in lines[:3] if line.startswith("#") and "@package" not in line]
    return comments[0].lstrip("# ") if comments else ""


@cache
def _meanings() -> dict[str, dict[str, str]]:
    return yaml.safe_load(Path(__file__).with_name("meanings.yaml").read_bytes())


def meaning_of(section: str, target: str, name: str) -> str:
    """Return what an option of a built-in means, or nothing for an unknown name."""
    meanings = _meanings()[section]
    return meanings.get(f"{target}.{name}") or meanings.get(name, "")


def _definition_of(group: str, target: str) -> tuple[Any, Options]:
    """Return a choice's function, and the options that it declares itself."""
    if group == "scheduler":
        curve = find_curve(target)
        return curve.function, curve.own_options
    if group == "optimizer" and (rule := find_rule(target)):
        return rule.update, rule.own_options
    function = presets.find_target(group, target, {**SOURCES, **MODELS})
    return function, {} if group == "optimizer" else declared_by(group, target).options


def description_of(composer: Composer, group: str, name: str) -> Description:
    draft = compose_draft(composer, [Assignment(group, [name])], check=False)
    node = draft.config[group]
    target = node["_target_"]
    function, own_options = _definition_of(group, target)
    return Description(
        target,
        summary_of(composer, group, name),
        inspect.getdoc(function) or "",
        declared_by(group, target).options,
        own_options,
        presets.option_values(node),
        {key: span for key, span in search_space(draft).items() if key.startswith(f"{group}.")},
    )
