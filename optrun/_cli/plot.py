"""optrun plot"""

from argparse import Namespace
from pathlib import Path

from optrun._cli.words import is_folder
from optrun._store.runs import LATEST


def main(flags: Namespace) -> int:
    # Hydra deletes a key with ~KEY, and a path may begin with ~/.
    bare = [word for word in flags.words if is_folder(word) and (word[:1] != "~" or "/" in word)]
    if bare and not _are_schedules(bare, flags):
        from optrun._cli import plot_results

        return plot_results.main(flags)
    from optrun._cli import plot_schedules

    if bare:
        flags.words = [f"scheduler={','.join(bare)}", *(word for word in flags.words if word not in bare)]
    return plot_schedules.main(flags)


def _are_schedules(bare: list[str], flags: Namespace) -> bool:
    """A folder wins over a schedule of the same name. Beside a schedule, a mistyped word counts as one."""
    if any(word == LATEST or "/" in word or Path(word).exists() for word in bare):
        return False
    if any(word.startswith("scheduler=") for word in flags.words):
        return False
    from optrun._config import torch_names
    from optrun._config.compose import Composer

    choices = Composer(flags.config_dir).choices("scheduler")
    names = [name for word in bare for name in word.split(",")]
    return any(name.lower() in choices or torch_names.hint_for("scheduler", name) for name in names)
