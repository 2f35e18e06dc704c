"""Describes the choices, for `optrun list` and for the tables in the docs."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optrun import _presets
from optrun._config.compose import Composer
from optrun._config.declared import declared_by
from optrun._config.draft import compose_draft
from optrun._config.overrides import Assignment
from optrun._data import SOURCES
from optrun._options import Options
from optrun._problems import MODELS
from optrun._rules import find_rule
from optrun.schedules._schedule import find_curve


@dataclass
class Entry:
    target: str
    summary: str
    formula: str
    options: Options
    values: dict[str, Any]  # the preset's defaults
    search_space: dict[str, str]


def summary_of(composer: Composer, group: str, name: str) -> str:
    """A preset's `_doc_`, or the comment that a workload or an experiment opens with."""
    loaded = composer.repository.load_config(f"{group}/{name}")
    assert loaded
    if "_doc_" in loaded.config:
        return str(loaded.config["_doc_"])
    lines = (
        Path(loaded.path).read_text(encoding="utf-8-sig").splitlines() if Path(loaded.path).is_file() else []
    )
    return next(
        (line.lstrip("# ") for line in lines[:3] if line.startswith("#") and "@package" not in line), ""
    )


def _function(group: str, target: str) -> Any:
    if group == "scheduler":
        return find_curve(target).function
    if group == "optimizer" and (rule := find_rule(target)):
        return rule.update
    built_in: dict[str, Any] = {**SOURCES, **MODELS}
    return _presets.find_target(group, target, built_in)


def entry_of(composer: Composer, group: str, name: str) -> Entry:
    draft = compose_draft(composer, [Assignment(group, [name])], check=False)
    node = draft.config[group]
    target = node["_target_"]
    return Entry(
        target,
        summary_of(composer, group, name),
        inspect.getdoc(_function(group, target)) or "",
        declared_by(group, target).options,
        _presets.option_values(node),
        {key: text for key, text in draft.search_space.items() if key.startswith(f"{group}.")},
    )
