"""Resolves `${...}` in a configuration, including the arithmetic of `${eval:...}`."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._schema import presets
from optrun._schema.options import TEXT, Option, Options
from optrun._schema.settings import SECTIONS, TOP
from optrun._spec.assignment import merge
from optrun._spec.declared import declared_by
from optrun.schedules._expression import compute

KeyPath = tuple[str, ...]

EVAL = "${eval:"
_EVAL_RESOLVER = "optrun_eval"  # a name of its own, since many programs register an `eval`
_PIECES = re.compile(r"(\\\$\{|\$\{eval:|\$\{|\})")  # an escaped opening, the two real ones, and a closing
_REFERENCE = re.compile(r"\$\{\s*(\.*)([\w.\[\]-]+)\s*\}")
_parser = cache(OverridesParser.create)


def leaves(node: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each value that is neither a dict nor a list, with its path."""
    if not isinstance(node, dict | list):
        yield path, node
        return
    for name, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield from leaves(child, (*path, str(name)))


def texts_in(node: Any) -> list[str]:
    if isinstance(node, dict | list):
        children = node.values() if isinstance(node, dict) else node
        return [text for child in children for text in texts_in(child)]
    return [node] if isinstance(node, str) else []


def map_texts(node: Any, change: Callable[[str], str]) -> Any:
    if isinstance(node, dict):
        return {key: map_texts(value, change) for key, value in node.items()}
    if isinstance(node, list):
        return [map_texts(item, change) for item in node]
    return change(node) if isinstance(node, str) else node


def sections_of(config: dict[str, Any]) -> dict[str, Options]:
    """Return the declared options of each section and group."""
    return SECTIONS | {
        group: declared_by(group, config[group]["_target_"]).options for group in presets.GROUPS
    }


def is_interpolated(node: Any) -> bool:
    return any("${" in text for text in texts_in(node))


def resolve(config: dict[str, Any], choices: dict[str, Any]) -> dict[str, Any]:
    with _as_input_errors():
        resolved: Any = OmegaConf.to_container(_to_omegaconf(config, choices), resolve=True)
    del resolved["hydra"]["runtime"]
    for name in TOP.keys() & config.keys():
        resolved[name] = as_if_typed(config[name], resolved[name], TOP[name])
    for section, options in sections_of(resolved).items():
        for name in config[section].keys() - {"_target_"}:
            written, value = config[section][name], resolved[section][name]
            resolved[section][name] = as_if_typed(written, value, options.get(name))
    return resolved


def lookup_in(config: dict[str, Any], choices: dict[str, Any]) -> Callable[[str, str], Any]:
    """Return a function that resolves one option of a group, and only what that refers to."""
    root = _to_omegaconf(config, choices)

    def look_up(group: str, name: str) -> Any:
        with _as_input_errors():
            value = root[group][name]
            if OmegaConf.is_config(value):
                value = OmegaConf.to_container(value, resolve=True)
            option = declared_by(group, root[group]["_target_"]).options.get(name)
        return as_if_typed(config[group][name], value, option)

    return look_up


def _parse_interpolated(written: Any, resolved: Any) -> Any:
    if not (isinstance(written, str) and "${" in written and isinstance(resolved, str)):
        return resolved
    try:
        override = _parser().parse_overrides([f"key={resolved}"])[0]
    except (HydraException, RecursionError):
        return resolved
    return resolved if override.is_sweep_override() or isinstance(override.value(), str) else override.value()


def as_if_typed(written: Any, resolved: Any, option: Option | None) -> Any:
    """Read interpolated text as if it had been typed, so that `${oc.env:STEPS}` can be a number."""
    if option and option.kind is TEXT:
        return resolved
    if isinstance(written, list) and not option:  # a declared list converts its own items
        return list(map(_parse_interpolated, written, resolved))
    return _parse_interpolated(written, resolved)


def _to_omegaconf(config: dict[str, Any], choices: dict[str, Any]) -> DictConfig:
    if not OmegaConf.has_resolver("now"):
        OmegaConf.register_new_resolver(
            "now", lambda pattern: datetime.now().strftime(pattern), use_cache=True
        )
    # Hydra's own values become plain keys, so that a surrounding Hydra app keeps its resolver.
    full = map_texts(config, lambda text: _quote_arithmetic(text.replace("${hydra:", "${hydra.")))
    name = full["hydra"].get("job", {}).get("name", "optrun")
    merge(full["hydra"], {"runtime": {"cwd": str(Path.cwd()), "choices": choices}, "job": {"name": name}})
    _check_growth(full)
    return OmegaConf.create(full)


def _quote_arithmetic(text: str) -> str:
    """Rewrite a value so that OmegaConf can resolve it, whatever brackets and commas the arithmetic has."""
    if EVAL not in text:
        return text
    if not OmegaConf.has_resolver(_EVAL_RESOLVER):
        OmegaConf.register_new_resolver(_EVAL_RESOLVER, compute)
    pieces: list[str] = []
    closings: list[str] = []
    for piece in _PIECES.split(text):
        is_in_arithmetic = bool(closings) and closings[-1].startswith("'")
        if piece in (EVAL, "${"):
            opening, closing = (f"${{{_EVAL_RESOLVER}:'", "'}") if piece == EVAL else ("${", "}")
            # Brackets keep a negative value whole under a power.
            pieces.append(f"({opening}" if is_in_arithmetic else opening)
            closings.append(f"{closing})" if is_in_arithmetic else closing)
        elif piece == "}" and closings:
            pieces.append(closings.pop())
        else:
            pieces.append(piece.replace("'", "").replace('"', "") if is_in_arithmetic else piece)
    return "".join(pieces)


@contextmanager
def _as_input_errors() -> Iterator[None]:
    try:
        yield
    except (OmegaConfBaseException, RecursionError) as error:
        raise InputError(f"{getattr(error, 'full_key', 'A value')}: {_explain(error)}") from None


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


def _check_growth(config: dict[str, Any]) -> None:
    """Refuse a few lines that each repeat the one before, and so expand to billions of values."""
    references: list[tuple[KeyPath, KeyPath]] = []
    for source, value in leaves(config):
        for dots, path in _REFERENCE.findall(value) if isinstance(value, str) else ():
            base = source[: -len(dots)] if dots else ()  # each leading dot goes up one level
            references.append((source, (*base, *re.findall(r"[\w-]+", path))))

    @cache
    def lookups(path: KeyPath) -> int:
        targets = [target for source, target in references if source[: len(path)] == path]
        return sum(1 + lookups(target) for target in targets)

    with suppress(RecursionError):  # a circle, which OmegaConf names
        if lookups(()) > limits.YAML_EXPANSION:
            raise InputError(f"The interpolations expand past the limit of {limits.YAML_EXPANSION:,} values.")
