"""The searches, by their names in `search.method`."""

from optrun._store.plan import PlannedSearch
from optrun._study.searches.base import Search, Sobol
from optrun._study.searches.bayes import Bayes

SEARCHES: dict[str, type[Search]] = {"sobol": Sobol, "bayes": Bayes}


def search_of(planned: PlannedSearch) -> Search:
    return SEARCHES[planned.method](planned.ranges, planned.budget, planned.seed or 0)
