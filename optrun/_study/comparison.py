"""A comparison: a round of equal tuning, then a round of fresh seeds for each candidate's best setting."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from optrun._config.request import Request
from optrun._config.specs import SpecMaker
from optrun._config.trials import with_seed
from optrun._metrics import METRICS, Metric
from optrun._results.grid import Grid
from optrun._results.plan import Trial
from optrun._results.table import Setting, describe, ranked, settings_of
from optrun._study import tuning, verdict_table
from optrun._study.study import Conclusion, FirstRound, Study
from optrun._study.verdict import Candidate, phase_settings, read_candidates

if TYPE_CHECKING:
    from optrun._figures.page import Section

_SEEDS = 2**32


class Comparison(Study):
    has_later_rounds = True
    ends_with_report = True

    @staticmethod
    def first_round(request: Request, maker: SpecMaker) -> FirstRound:
        return tuning.tuning_round(request, maker)

    def next_round(self) -> list[Trial]:
        plan, finals = self.plan, []
        for candidate in range(len(plan.comparison["candidates"])):
            # If every setting diverged, the first stands in, and its seeds get the score of a diverged trial.
            tried = phase_settings(self.folder, candidate, "tune")
            if usable := [each for each in tried if not each.count("failed")]:
                best = plan.trials[ranked(usable, plan.ranking)[0].trials[0]]
                # A tuning trial that is tried again may become the best, and then needs seeds of its own.
                if any(each.swept == best.swept for each in phase_settings(self.folder, candidate, "final")):
                    continue
                for offset in range(1, plan.comparison["seeds"] + 1):
                    finals.append(replace(with_seed(best, (best.seed + offset) % _SEEDS), phase="final"))
        return finals

    @cached_property
    def _candidates(self) -> list[Candidate]:
        return read_candidates(self.folder)

    @property
    def _metric(self) -> Metric:
        return METRICS[self.plan.comparison["metric"]]

    def conclusion(self) -> Conclusion:
        grid, leader = verdict_table.grid_of(self._candidates, self._metric), self._candidates[0]
        has_one_leader = leader.has_trained and not self.plan.comparison["by"]
        return Conclusion(
            grid=grid,
            narrow=_with_settings_apart(grid),
            legend=self._legend(),
            best=leader.final.command if leader.final and has_one_leader else None,
            warnings=[text for each in self._candidates for text in each.warnings()],
        )

    def _legend(self) -> str:
        seeds = self.plan.comparison["seeds"]
        are_exact = [each.judgement.is_exact for each in self._candidates if each.judgement]
        if seeds == 1 or (are_exact and all(are_exact)):
            return (
                f"Settings were chosen by {self.plan.rank_by}. Seeds change nothing here, so candidates are "
                "ranked by their values, without intervals or tests. Diverged: in tuning + in the final run."
            )
        legend = (
            f"Settings were chosen by {self.plan.rank_by}, then trained on {seeds} fresh seeds. ± is a 95% "
            "interval, and differences are paired by seed. Diverged: in tuning + among those seeds."
        )
        if any(are_exact):
            legend += " Where there is no ±, seeds change nothing, so candidates are ranked by their values."
        return legend

    def tables(self) -> dict[str, str]:
        grid = verdict_table.grid_of(self._candidates, self._metric)
        return super().tables() | {
            "comparison.csv": verdict_table.to_csv_text(self._candidates),
            "comparison.md": grid.to_markdown(),
            "comparison.tex": grid.to_latex(),
        }

    def _as_planned(self) -> list[Candidate]:
        """In one order for every figure, so that a candidate has one colour throughout."""
        return sorted(self._candidates, key=lambda each: each.tuning[0].trials[0])

    def shown_settings(self) -> list[Setting]:
        """Each candidate's final seeds, or the tuning trials until those have started."""
        finals = [replace(each.final, swept=each.keys) for each in self._as_planned() if each.final]
        return finals or settings_of(self.folder)

    def searches(self) -> dict[str, list[Setting]]:
        return {describe(each.keys): each.tuning for each in self._as_planned()}

    def report_section(self, section: "Section") -> "Section":
        from optrun._figures import search
        from optrun._figures.page import Table

        conclusion = self.conclusion()
        commands = [each.final.command if each.final else "" for each in self._candidates]
        section.tables.append(Table("Verdict", conclusion.legend, conclusion.grid, commands))
        scores = [
            (describe(each.keys), each.scores, each.judgement.score.low, each.judgement.score.high)
            for each in self._candidates
            if each.scores and each.judgement and not each.judgement.is_exact
        ]
        if scores:
            section.figures["verdict"] = search.intervals(scores, self._metric)
        return section


def _with_settings_apart(grid: Grid) -> list[Grid]:
    """The last column of text holds the settings, and the one before it the verdict."""
    at = grid.text_columns - 1
    results = [[*row[:at], *row[at + 1 :]] for row in (grid.header, *grid.rows)]
    settings = [[*row[: at - 1], row[at]] for row in (grid.header, *grid.rows)]
    return [Grid(header, rows, at) for header, *rows in (results, settings)]
