"""Resolves ${...} in a configuration."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._config.arithmetic import with_arithmetic
from optrun._schema import presets
from optrun._schema.options import Options
from optrun._schema.settings import SECTIONS, TOP
from optrun._spec.assignment import as_declared
from optrun._spec.declared import declared_by
from optrun._spec.nested import leaves, merge

_REFERENCE = re.compile(r"\$\{\s*(\.*)([\w.\[\]-]+)\s*\}")
_Key = tuple[str, ...]


def resolve(config: dict[str, Any], choices: dict[str, Any]) -> dict[str, Any]:
    with _explained():
        resolved: Any = OmegaConf.to_container(_with_context(config, choices), resolve=True)
    del resolved["hydra"]["runtime"]
    _read_text_as_typed(config, resolved, TOP, skip=[key for key in config if key not in TOP])
    for section, options in SECTIONS.items():
        _read_text_as_typed(config[section], resolved[section], options)
    for group in presets.GROUPS:
        options = declared_by(group, resolved[group]["_target_"]).options
        _read_text_as_typed(config[group], resolved[group], options, skip=["_target_"])
    return resolved


def lookup_in(config: dict[str, Any], choices: dict[str, Any]) -> Callable[[str, str], Any]:
    """Return a function that resolves one option of a group, and only what that refers to."""
    root = _with_context(config, choices)

    def look_up(group: str, name: str) -> Any:
        with _explained():
            value = root[group][name]
            if OmegaConf.is_config(value):
                value = OmegaConf.to_container(value, resolve=True)
            option = declared_by(group, root[group]["_target_"]).options.get(name)
        return as_declared(config[group][name], value, option)

    return look_up


def _with_context(config: dict[str, Any], choices: dict[str, Any]) -> DictConfig:
    if not OmegaConf.has_resolver("now"):
        OmegaConf.register_new_resolver(
            "now", lambda pattern: datetime.now().strftime(pattern), use_cache=True
        )
    full: dict[str, Any] = _for_omegaconf(config)
    name = full["hydra"].get("job", {}).get("name", "optrun")
    merge(full["hydra"], {"runtime": {"cwd": str(Path.cwd()), "choices": choices}, "job": {"name": name}})
    _check_growth(full)
    return OmegaConf.create(full)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (OmegaConfBaseException, RecursionError) as error:
        raise InputError(f"{getattr(error, 'full_key', 'A value')}: {_explain(error)}") from None


def _for_omegaconf(node: Any) -> Any:
    """Hydra's own values are plain keys here, so that a surrounding Hydra app keeps its resolver."""
    if isinstance(node, dict):
        return {key: _for_omegaconf(value) for key, value in node.items()}
    if isinstance(node, list):
        return list(map(_for_omegaconf, node))
    return with_arithmetic(node.replace("${hydra:", "${hydra.")) if isinstance(node, str) else node


def _explain(error: Exception) -> str:
    cause = str(error).split("\n")[0]
    if arithmetic := re.search("InputError raised while resolving interpolation: (.*)", cause):
        return arithmetic[1]
    if missing := re.search(r"key 'hydra\.([\w.]+)'", cause):
        return (
            f"optrun has no ${{hydra:{missing[1]}}}, only job.name, runtime.cwd and runtime.choices. A sweep "
            "numbers its trials' folders itself, and seed=range(N) gives each trial a seed."
        )
    return f"{cause}. Write \\${{ for the text ${{."


def _read_text_as_typed(
    written: dict[str, Any], resolved: dict[str, Any], options: Options, skip: Collection[str] = ()
) -> None:
    for name, value in written.items():
        if name not in skip:
            resolved[name] = as_declared(value, resolved[name], options.get(name))


def _target(key: _Key, dots: str, path: str) -> _Key:
    """Of a reference at `key`. Each leading dot goes up one level."""
    base = key[: -len(dots)] if dots else ()
    return (*base, *re.findall(r"[\w-]+", path))


def _check_growth(config: dict[str, Any]) -> None:
    """A few lines that each repeat the one before can expand to billions of values."""
    references = {
        key: [_target(key, dots, path) for dots, path in found]
        for key, value in leaves(config)
        if isinstance(value, str) and (found := _REFERENCE.findall(value))
    }

    @cache
    def lookups(key: _Key) -> int:
        inside = [targets for leaf, targets in references.items() if leaf[: len(key)] == key]
        return sum(1 + lookups(target) for targets in inside for target in targets)

    with suppress(RecursionError):  # a circle, which OmegaConf names
        if lookups(()) > limits.YAML_EXPANSION:
            raise InputError(f"The interpolations expand past the limit of {limits.YAML_EXPANSION:,} values.")
