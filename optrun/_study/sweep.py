"""The first round of a single run or a sweep."""

from optrun._config import idle
from optrun._config.request import Request
from optrun._config.trials import make_trial
from optrun._spec.maker import SpecMaker
from optrun._study import bayes
from optrun._study.first_round import FirstRound


def first_round(request: Request, maker: SpecMaker) -> FirstRound:
    request.refuse(("plot", "compare"), "a run or a sweep")
    request.refuse_idle_search()
    drafts = request.drafts(points := request.points())
    trials, specs = zip(*(make_trial(draft, maker) for draft in drafts), strict=True)
    idle.refuse(request, drafts, map(idle.keys_in_trial, specs))
    first = FirstRound("sweep" if request.is_sweep else "run", [*trials], [*specs], request.out(drafts[0]))
    bayes.begin(first, request, points, drafts)
    return first
