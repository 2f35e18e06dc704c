"""Shell completion, with Hydra's commands: -sc install=SHELL, uninstall=SHELL and query=SHELL."""

import os
from argparse import Namespace
from pathlib import Path

from optrun._base.errors import InputError
from optrun._cli.help import COMMANDS
from optrun._config.compose import Composer
from optrun._config.draft import compose_draft
from optrun._schema import presets
from optrun._schema.settings import SECTIONS
from optrun._spec.assignment import Assignment, leaf_keys

_BASH = """\
_optrun() {
  local IFS=$'\\n'
  COMPREPLY=($(COMP_LINE="${COMP_LINE:0:$COMP_POINT}" optrun -sc query=SHELL 2>/dev/null))
}
complete -o nospace -o default -F _optrun optrun"""
_SCRIPTS = {
    "install=bash": _BASH.replace("SHELL", "bash"),
    "install=zsh": "autoload -U +X bashcompinit && bashcompinit\n" + _BASH.replace("SHELL", "zsh"),
    "install=fish": "complete -c optrun -a '(env COMP_LINE=(commandline -cp) optrun -sc query=fish)'",
    "uninstall=bash": "complete -r optrun; unset -f _optrun",
    "uninstall=zsh": "compdef -d optrun; unset -f _optrun",
    "uninstall=fish": "complete -c optrun -e",
}
_GROUPS = (*presets.GROUPS, *presets.BUNDLES, "cluster")


def main(flags: Namespace) -> int:
    request = " ".join(flags.words)
    if request in _SCRIPTS:
        print(_SCRIPTS[request])
    elif request in ("query=bash", "query=zsh", "query=fish"):
        *earlier, typed = os.environ.get("COMP_LINE", "").split(" ")
        for word in _candidates([word for word in earlier[1:] if word], typed):
            if word.startswith(typed):
                # bash treats what follows = as a word of its own.
                word = word.partition("=")[2] if "=" in typed and request == "query=bash" else word
                is_whole = not word.endswith(("=", "."))
                print(f"{word} " if is_whole and request == "query=bash" else word)
    else:
        raise InputError("-sc takes install=SHELL or uninstall=SHELL, for bash, zsh or fish.")
    return 0


def _candidates(earlier: list[str], typed: str) -> list[str]:
    composer, (key, equals, value) = Composer(), typed.partition("=")
    if earlier[:1] in (["report"], ["resume"], ["export"]):
        return []  # the shell offers folders
    if earlier[:1] == ["list"]:
        groups = (*presets.GROUPS, *presets.BUNDLES)
        return ["runs", *groups, *SECTIONS, *(name for group in groups for name in composer.choices(group))]
    if equals:
        listed = value[: value.rfind(",") + 1]
        return [f"{key}={listed}{name}" for name in composer.choices(key)] if key in _GROUPS else []
    presets.search_for_modules(str(Path.cwd()))
    pairs = (word.partition("=") for word in earlier)
    chosen = [
        Assignment(group, [name.split(",")[0]]) for group, _, name in pairs if group in _GROUPS and name
    ]
    config = compose_draft(composer, chosen, check=False).config
    keys = [key for key in leaf_keys(config) if "._" not in key]
    # One level at a time, so that the first list is short.
    offered = [f"{key}=" if "." in typed or "." not in key else f"{key.partition('.')[0]}." for key in keys]
    return [*(() if earlier else COMMANDS), *(f"{group}=" for group in _GROUPS), *dict.fromkeys(offered)]
