"""optrun [KEY=VALUE ...], with or without -m."""

from argparse import Namespace

from optrun._cli.progress import watch
from optrun._config.request import Arguments
from optrun._study import lifecycle
from optrun._study.sweep import Sweep


def main(flags: Namespace) -> int:
    arguments = Arguments(flags.words, flags.multirun, flags.config_dir, flags.config_name)
    return watch(lambda listener: lifecycle.start(Sweep, arguments, listener))
