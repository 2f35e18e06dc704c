"""optrun list"""

import re
import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any

from optrun._base.errors import InputError, suggest
from optrun._cli.terminal import out, say, show_table
from optrun._config import other_names
from optrun._config.catalogue import Description, description_of, meaning_of, summary_of
from optrun._config.compose import Composer
from optrun._schema import presets
from optrun._schema.options import REQUIRED, Options, defaults
from optrun._schema.settings import SECTIONS
from optrun._spec.assignment import spell

_GROUPS = (*presets.GROUPS, *presets.BUNDLES)
_PLURALS = {f"{group}s": group for group in _GROUPS} | {"schedule": "scheduler", "schedules": "scheduler"}
_WIDTH_FOR_A_TABLE = 110  # in a narrower terminal, each meaning has a line of its own
_NOUNS = {"optimizer": "optimizer", "scheduler": "schedule"}
_BESIDE_THE_OWN = ("lr", "min_lr", "min_ratio")
_HYPERBALL = (
    "The tensors in hyperball take only the direction of that step. They move lr·‖w₀‖ along it, without "
    "decay, and are scaled back to their initial norm ‖w₀‖."
)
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
    presets.search_for_modules(str(Path.cwd()))
    names = {group: composer.choices(group) for group in _GROUPS}
    group = _PLURALS.get(words[0], words[0]) if words else None
    if len(words) > 2 or (len(words) == 2 and group not in _GROUPS):
        raise InputError("optrun list takes one group or one name.")
    if not words:
        for heading, choices in names.items():
            say(label=heading)
            say(textwrap.fill("  ".join(choices), out.width, initial_indent="  ", subsequent_indent="  "))
        say("\nFor descriptions: optrun list optimizer. For options and a formula: optrun list lamb", "dim")
    elif len(words) == 1 and group in _GROUPS:
        show_table(
            [group, "description"], [[name, summary_of(composer, group, name)] for name in names[group]], 2
        )
    elif group in SECTIONS:
        values = defaults(options := SECTIONS[group])
        _show_options([_row(group, name, options, values, meaning_of(group, "", name)) for name in options])
    else:
        _show_name(composer, words[-1], {group: names[group]} if group in _GROUPS else names)
    return 0


def _show_name(composer: Composer, name: str, names: dict[str, list[str]]) -> None:
    groups = [group for group, choices in names.items() if name in choices]
    if not groups and presets.is_import_path(name):
        groups = [group for group in names if group in presets.GROUPS][:1]
    if not groups:
        known = ["runs", *_GROUPS, *SECTIONS, *(choice for choices in names.values() for choice in choices)]
        hint = other_names.hint_for("scheduler", name) or other_names.hint_for("optimizer", name)
        raise InputError(f"{name}: there is no such group or name. {hint or suggest(name, known)}")
    for group in groups:
        if group != groups[0]:
            say()
        say(label=f"{group}={name}")
        if group in presets.BUNDLES:
            loaded = composer.repository.load_config(f"{group}/{name}")
            assert loaded
            say(Path(loaded.path).read_text(encoding="utf-8-sig").rstrip())
            continue
        try:
            entry = description_of(composer, group, name)
        except presets.UserCodeError as error:
            raise InputError(str(error)) from error
        say(f"{entry.summary}\n\n{textwrap.indent(entry.formula, '  ')}\n")
        if entry.values.get("hyperball"):
            say(textwrap.fill(_HYPERBALL, min(out.width, 110)) + "\n")
        if group in _NOTATION:
            say(textwrap.fill(_NOTATION[group], min(out.width, 110)) + "\n", "dim")
        _show_entry_options(group, entry)
        for key, interval in entry.search_space.items():
            say(f"optrun compare searches {key} in {interval}", "dim")


def _show_entry_options(group: str, entry: Description) -> None:
    """Print the choice's own options first, with the rate, its floor, and whatever its preset changes."""
    own, usual = entry.own_options, defaults(entry.options)
    first: list[list[str]] = []
    shared: list[list[str]] = []
    for name in entry.options:
        # The user's code may mean anything by a name.
        is_users = name in own and presets.is_import_path(entry.target)
        meaning = "" if is_users else meaning_of(group, entry.target, name)
        is_first = name in (*own, *_BESIDE_THE_OWN) or spell(entry.values[name]) != spell(usual[name])
        (first if is_first else shared).append(_row(group, name, entry.options, entry.values, meaning))
    if first:
        _show_options(first)
    if shared:
        if first:
            say()
        say(f"Every {_NOUNS[group]} also takes:", "bold")
        _show_options(shared)


def _row(section: str, name: str, options: Options, values: dict[str, Any], meaning: str) -> list[str]:
    option = options[name]
    default = "required" if values[name] is None and option.default is REQUIRED else spell(values[name])
    if not meaning:
        meaning = option.kind.description
    elif option.kind.annotation is not bool:
        meaning += f" ({re.sub('^a number(,| from)? ', '', option.kind.description)})"
    return [f"{section}.{name}", default, meaning]


def _show_options(rows: list[list[str]]) -> None:
    if out.width >= _WIDTH_FOR_A_TABLE or not out.is_terminal:
        show_table(["option", "default", "meaning"], rows, 3)
        return
    for key, default, meaning in rows:
        say(f"={default}", label=key)
        say(textwrap.fill(meaning, out.width, initial_indent="    ", subsequent_indent="    "))
