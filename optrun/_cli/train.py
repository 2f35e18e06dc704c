"""optrun [KEY=VALUE ...], with or without -m, and optrun compare."""

from argparse import Namespace

from optrun._cli.progress import watch
from optrun._config.request import Arguments
from optrun._study import lifecycle


def main(flags: Namespace) -> int:
    is_comparison = flags.command == "compare"
    arguments = Arguments(flags.words, flags.multirun or is_comparison, flags.config_dir, flags.config_name)
    return watch(lambda listener: lifecycle.start(arguments, listener, is_comparison))
