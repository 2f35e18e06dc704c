"""A single run, or a sweep. Only a Bayesian search has more than one round."""

from optrun._config import idle
from optrun._config.request import Request
from optrun._config.trials import make_trial
from optrun._spec.maker import SpecMaker
from optrun._store.plan import PlannedTrial
from optrun._store.table import PLUS_MINUS, ranked, ranking_grid, settings_of
from optrun._study import bayes, flags
from optrun._study.study import Conclusion, FirstRound, Study

_MOST_ROWS = 64


class Sweep(Study):
    @staticmethod
    def first_round(request: Request, maker: SpecMaker) -> FirstRound:
        request.refuse(("plot", "compare"), "a run or a sweep")
        request.refuse_idle_search()
        drafts = request.drafts(points := request.points())
        trials, specs = zip(*(make_trial(draft, maker) for draft in drafts), strict=True)
        idle.refuse(request, drafts, map(idle.keys_in_trial, specs))
        first = FirstRound(
            "sweep" if request.is_sweep else "run", [*trials], [*specs], request.out(drafts[0])
        )
        bayes.begin(first, request, points, drafts)
        return first

    def next_round(self, maker: SpecMaker) -> list[PlannedTrial]:
        places = range(len(self.plan.searches))
        return [
            each for place in places for each in bayes.next_round(self.folder, place, self.ranking, maker)
        ]

    def conclusion(self) -> Conclusion:
        metric = self.plan.ranking
        order = ranked(settings_of(self.folder), metric)
        sentences = [f"Ranked by {metric.name}."]
        if any(len(each.trials) > 1 for each in order):
            sentences.append(PLUS_MINUS)
        if repeats := len(self.plan.trials) - sum(len(each.trials) for each in order):
            sentences.append(f"Trials that repeat another are left out: {repeats:,}.")
        if len(order) > _MOST_ROWS:
            sentences.append(f"{len(order) - _MOST_ROWS:,} more settings are in results.csv.")
        grid = ranking_grid(order[:_MOST_ROWS])
        whose = "The best setting's" if len(order) > 1 else "The"
        return Conclusion(
            grids=[grid],
            narrow=[grid],
            legend=" ".join(sentences) if len(self.plan.trials) > 1 else "",
            best=None if order[0].mean(metric) is None else order[0].command,
            warnings=[*flags.about_collapse(order), *flags.about_overfitting(self.folder, order[0], whose)],
            marks_first=len(order) > 1,
        )
