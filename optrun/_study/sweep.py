"""A single run, or a sweep."""

from collections.abc import Sequence
from typing import Any

from optrun._config.request import Arguments, read_request
from optrun._config.specs import SpecMaker
from optrun._config.trials import make_trial
from optrun._launch.driver import Listener
from optrun._results.folder import RunFolder
from optrun._results.table import result_rows
from optrun._study import lifecycle


def run_sweep(arguments: Arguments, listener: Listener) -> RunFolder:
    request = read_request(arguments)
    request.refuse(("plot", "compare"), "a run or a sweep")
    request.refuse_idle_search()
    drafts = request.drafts(request.points())
    maker = SpecMaker()
    trials = [make_trial(draft, maker)[0] for draft in drafts]
    return lifecycle.start(
        request, "sweep" if request.is_sweep else "run", trials, maker, request.out(drafts[0]), listener
    )


def run_quietly(overrides: Sequence[str]) -> list[dict[str, Any]]:
    for each in overrides:
        if not isinstance(each, str):
            raise TypeError(
                f"optrun.run takes overrides as separate strings, such as 'seed=0,1', not {each!r}"
            )
    return result_rows(run_sweep(Arguments(overrides, multirun=True), Listener()))
