"""optrun compare"""

from argparse import Namespace

from optrun._cli.progress import watch
from optrun._config.request import Arguments
from optrun._study import lifecycle
from optrun._study.comparison import Comparison


def main(flags: Namespace) -> int:
    arguments = Arguments(flags.words, True, flags.config_dir, flags.config_name)
    return watch(lambda listener: lifecycle.start(Comparison, arguments, listener))
