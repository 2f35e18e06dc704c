"""The words of a command that reads run folders: DIR ... KEY=VALUE ..."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from optrun._base.errors import InputError, shorten
from optrun._cli.terminal import say
from optrun._schema.options import check_values
from optrun._schema.settings import SECTIONS, Plot
from optrun._store import runs
from optrun._store.damage import about_damaged_logs
from optrun._store.folder import RunFolder

FIGURE_TYPES = (".png", ".svg", ".pdf")


def is_folder(word: str) -> bool:
    """A folder's name may hold an equals sign."""
    return "=" not in word or Path(word).is_dir()


def folders_and_values(
    command: str, words: Sequence[str], keys: Collection[str] | None = None
) -> tuple[list[RunFolder], dict[str, str]]:
    """Return the folders, and the values as they were typed. `keys` are the only ones that are taken."""
    values = dict(word.split("=", 1) for word in words if not is_folder(word))
    for key, value in values.items():
        if keys is not None and key not in keys:
            taken = ", ".join(f"{name}=" for name in keys)
            raise InputError(
                f"{key}={value}: there is no such folder, and optrun {command} takes only {taken}."
            )
    opened = [runs.opened(word) for word in words if is_folder(word)]
    if not opened:
        raise InputError(f"optrun {command} needs a folder, as in: optrun {command} latest")
    folders = list({folder.path.resolve(): folder for folder in opened}.values())
    if warning := about_damaged_logs(folders):
        say(warning, "yellow")
    return folders, values


def path_in(text: str) -> Path:
    return Path(text.strip("'\"")).expanduser()


def values_in(key: str, text: str) -> list[Any]:
    """Return the values of KEY=A,B, by Hydra's grammar."""
    from optrun._config.overrides import parse

    if not (values := parse(f"{key}={text}", choices_of=lambda group: []).values):
        raise InputError(f"{key}={shorten(text)}: expected values, as in {key}=A,B.")
    return values


def plot_settings(typed: Mapping[str, str]) -> Plot:
    """A comma list stands for a list, since nothing is swept."""
    lists = {key.removeprefix("plot."): values_in(key, text) for key, text in typed.items()}
    values = {name: items[0] if len(items) == 1 else items for name, items in lists.items()}
    return Plot(**check_values(SECTIONS["plot"], values, "plot."))
