"""Refuses a typed option that is idle in every trial, since the user would believe that it was tried."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from optrun._base.errors import InputError
from optrun._config.draft import Draft
from optrun._config.overrides import parse
from optrun._config.request import Request
from optrun._spec.assignment import OPEN_OPTIONS
from optrun._spec.idle import Idle
from optrun._spec.interpolation import texts_in

_ONLY_PREFIX = re.compile(r"^only\..+?\.(?=(optimizer|scheduler|train|model|data)\b)")
_LAST_NAME_IN_REFERENCE = re.compile(r"\$\{\s*[\w.]*?(\w+)\s*\}")  # the lr of ${optimizer.lr}


def refuse_idle(request: Request, drafts: Sequence[Draft], idle: Iterable[Idle]) -> None:
    """Refuse a typed key that is idle in each trial that has it. A key from a file gets a note."""
    circumstances: Idle = {}
    active: set[str] = set()
    for draft, found in zip(drafts, idle, strict=True):
        found = _unless_interpolated(found, draft.written)
        for key in map(_option_of, draft.given):
            if key not in found:
                active.add(key)
            elif found[key]:
                circumstances.setdefault(key, found[key])
    typed_keys = [key for assignment in request.assignments for key in assignment.leaf_keys]
    typed = {_option_of(_ONLY_PREFIX.sub("", key)) for key in typed_keys}
    assigned = {assignment.key for draft in drafts for assignment in draft.assignments}
    for key in sorted(circumstances.keys() - active):
        if key in typed:
            raise InputError(f"{key} has no effect {circumstances[key]}.")
        if key not in assigned:  # otherwise it comes from a preset's search space
            request.notes.append(f"{key} has no effect {circumstances[key]}.")


def without_idle(overrides: list[str], idle: Idle, written: object) -> list[str]:
    """Take idle keys out of the command that repeats a trial, since alone that command would be refused."""
    keys = [key for key, circumstance in _unless_interpolated(idle, written).items() if circumstance]
    return list(filter(None, (_override_without(text, keys) for text in overrides)))


def _override_without(text: str, keys: Collection[str]) -> str | None:
    key, _, value = text.lstrip("+").partition("=")
    if _option_of(key) in keys:
        return None
    if not (value.startswith("{") and any(idle_key.startswith(f"{key}.") for idle_key in keys)):
        return text
    assignment = parse(text, choices_of=lambda group: [])
    return str(assignment.fixed(_dict_without(assignment.values[0], key, keys)))


def _dict_without(node: dict[str, Any], prefix: str, keys: Collection[str]) -> dict[str, Any]:
    return {
        name: _dict_without(value, f"{prefix}.{name}", keys) if isinstance(value, dict) else value
        for name, value in node.items()
        if f"{prefix}.{name}" not in keys
    }


def _unless_interpolated(idle: Idle, written: object) -> Idle:
    """Drop the keys that another value is computed from, since they act through that value."""
    referred_to = {name for text in texts_in(written) for name in _LAST_NAME_IN_REFERENCE.findall(text)}
    return {key: text for key, text in idle.items() if key.rpartition(".")[2] not in referred_to}


def _option_of(key: str) -> str:
    """Drop the index of a list or the key of a dict, as in scheduler.milestones.0."""
    parts = key.split(".")
    return ".".join(parts[:3] if key.startswith(OPEN_OPTIONS) else parts[:2])
