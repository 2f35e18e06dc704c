"""optrun compare"""

from argparse import Namespace

from optrun._cli.progress import watch
from optrun._config.request import Arguments, read_request
from optrun._config.specs import SpecMaker
from optrun._study import lifecycle
from optrun._study.compare import tuning_trials


def main(flags: Namespace) -> int:
    request = read_request(Arguments(flags.words, True, flags.config_dir, flags.config_name))
    maker = SpecMaker()
    trials, comparison, draft = tuning_trials(request, maker)
    return watch(
        lambda listener: lifecycle.start(
            request, "comparison", trials, maker, request.out(draft), listener, comparison
        )
    )
