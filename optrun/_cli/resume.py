"""optrun resume"""

from argparse import Namespace
from pathlib import Path

from optrun._analysis.results import results_of
from optrun._base.errors import InputError
from optrun._cli.outcome import show_results
from optrun._cli.terminal import say
from optrun._cli.train import watch
from optrun._config.arguments import Arguments, read_request
from optrun._report.outputs import lost_tables
from optrun._store import runs
from optrun._study import lifecycle
from optrun._study.resuming import needs_no_work


def main(flags: Namespace) -> int:
    overrides = [word for word in flags.words if word.startswith(("cluster=", "cluster."))]
    paths = [Path(word) for word in flags.words if word not in overrides]
    if len(paths) != 1:
        raise InputError(
            "optrun resume takes one folder. Only cluster keys can change; the rest is stored there."
        )
    folder = runs.opened(paths[0])
    if folder.is_part_of_a_sweep:
        raise InputError(f"{paths[0]} is one trial of a sweep. Resume the folder above it.")
    results = results_of(folder)
    if folder.is_done and (lost := lost_tables(results)):
        say(f"These files are lost or damaged, and are written again: {', '.join(lost)}.", "yellow")
    elif needs_no_work(folder):
        say(f"{folder.path} is finished already.")
        show_results(results)
        return 0
    cluster = read_request(Arguments(overrides)).settings.cluster if overrides else None
    return watch(lambda listener: lifecycle.resume(folder.path, cluster, listener))
