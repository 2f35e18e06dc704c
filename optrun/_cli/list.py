"""optrun list"""

import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any

from optrun import _presets
from optrun._cli.terminal import out, say, show_table
from optrun._config import torch_names
from optrun._config.catalogue import entry_of, summary_of
from optrun._config.compose import Composer
from optrun._config.overrides import spell
from optrun._errors import InputError, suggest
from optrun._options import REQUIRED, Options, defaults
from optrun._settings import SECTIONS

_GROUPS = (*_presets.GROUPS, *_presets.BUNDLES)
_PLURALS = {f"{group}s": group for group in _GROUPS} | {"schedule": "scheduler", "schedules": "scheduler"}
_NOTATION = {
    "optimizer": "w is the weight, g the gradient, t the step from 1, and λ weight_decay. Moments are "
    "m = beta1·m + (1 − beta1)·g and v = beta2·v + (1 − beta2)·g², with ci = 1 − betai^t.",
    "scheduler": "s is the step, W warmup_steps, T total_steps, x = min(1, (s − W)/(T − W)), and the "
    "floor is min_lr or min_ratio·lr.",
}


def main(flags: Namespace) -> int:
    if flags.words[:1] == ["runs"] and len(flags.words) <= 2:
        from optrun._cli.list_runs import show_runs

        show_runs(*flags.words[1:])
        return 0
    composer, words = Composer(flags.config_dir), [part for word in flags.words for part in word.split("=")]
    _presets.search_for_modules(str(Path.cwd()))
    names = {group: composer.choices(group) for group in _GROUPS}
    group = _PLURALS.get(words[0], words[0]) if words else None
    if len(words) > 2 or (len(words) == 2 and group not in _GROUPS):
        raise InputError("optrun list takes one group or one name.")
    if not words:
        for each, choices in names.items():
            say(label=each)
            say(textwrap.fill("  ".join(choices), out.width, initial_indent="  ", subsequent_indent="  "))
        say("\nFor descriptions: optrun list optimizer. For options and a formula: optrun list lamb", "dim")
    elif len(words) == 1 and group in _GROUPS:
        show_table(
            [group, "description"], [[name, summary_of(composer, group, name)] for name in names[group]], 2
        )
    elif group in SECTIONS:
        _show_options(group, SECTIONS[group], defaults(SECTIONS[group]))
    else:
        _show_name(composer, words[-1], {group: names[group]} if group in _GROUPS else names)
    return 0


def _show_name(composer: Composer, name: str, names: dict[str, list[str]]) -> None:
    groups = [group for group, choices in names.items() if name in choices]
    if not groups and _presets.is_import_path(name):
        groups = list(names)[:1]
    if not groups:
        known = ["runs", *_GROUPS, *SECTIONS, *(each for choices in names.values() for each in choices)]
        hint = torch_names.hint_for("scheduler", name) or torch_names.hint_for("optimizer", name)
        raise InputError(f"{name}: there is no such group or name. {hint or suggest(name, known)}")
    for group in groups:
        if group != groups[0]:
            say()
        say(label=f"{group}={name}")
        if group in _presets.BUNDLES:
            loaded = composer.repository.load_config(f"{group}/{name}")
            assert loaded
            say(Path(loaded.path).read_text(encoding="utf-8-sig").rstrip())
            continue
        try:
            entry = entry_of(composer, group, name)
        except _presets.UserCodeError as error:
            raise InputError(str(error)) from error
        say(f"{entry.summary}\n\n{textwrap.indent(entry.formula, '  ')}\n")
        if group in _NOTATION:
            say(textwrap.fill(_NOTATION[group], min(out.width, 110)) + "\n", "dim")
        if entry.options:
            _show_options(group, entry.options, entry.values)
        for key, text in entry.search_space.items():
            say(f"optrun compare searches {key} in {text}", "dim")


def _show_options(group: str, options: Options, values: dict[str, Any]) -> None:
    rows = [
        [
            f"{group}.{name}",
            "required" if values[name] is None and option.default is REQUIRED else spell(values[name]),
            option.kind.description,
        ]
        for name, option in options.items()
    ]
    show_table(["option", "default", "takes"], rows, 3)
