"""optrun export"""

from argparse import Namespace
from importlib.util import find_spec

from optrun._base.errors import InputError
from optrun._base.text import counted, shell_word
from optrun._cli.terminal import say
from optrun._cli.words import folders_and_values, path_in


def main(flags: Namespace) -> int:
    folders, values = folders_and_values("export", flags.words, ("out",))
    out = path_in(values["out"]) if "out" in values else folders[0].path / "tensorboard"
    if out.exists() and not out.is_dir():
        raise InputError(f"out={out}: expected a folder.")
    if not find_spec("tensorboard"):
        raise InputError(
            "export needs TensorBoard: install optrun's extra `tensorboard`, or pip install tensorboard."
        )
    from optrun._report.tensorboard import export

    say(f"{counted(export(folders, out), 'run')} in {out}", label="Exported: ")
    say(f"tensorboard --logdir {shell_word(str(out))}", label="To see them: ")
    return 0
