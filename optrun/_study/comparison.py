"""A comparison: equal tuning, then fresh seeds for each candidate's best setting."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from optrun._config import idle
from optrun._config.request import Request
from optrun._schema.metrics import METRICS, Metric
from optrun._spec.assignment import with_values
from optrun._spec.maker import SpecMaker
from optrun._store.grid import Grid
from optrun._store.plan import Phase, PlannedTrial, title_of
from optrun._store.table import Setting, describe, ranked, settings_of
from optrun._study import bayes, flags, sentences, shortening, tuning, verdict_table
from optrun._study.study import Conclusion, FirstRound, Study
from optrun._study.verdict import (
    Candidate,
    Group,
    comparison_in,
    phase_settings,
    planned_candidates,
    read_groups,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from optrun._figures.page import Table

_SEEDS = 2**32
_SPEEDUPS = (
    "A speed-up is how many times more steps the baseline needs for the same score, by complete runs of a "
    "half and a quarter of the steps. It is limited to ¼ and 4."
)


class Comparison(Study):
    """Of one workload. `Workloads` holds several."""

    command = ("compare",)
    ends_with_report = True

    @staticmethod
    def first_round(request: Request, maker: SpecMaker) -> FirstRound:
        return tuning.tuning_round(request, maker)

    def next_round(self, maker: SpecMaker) -> list[PlannedTrial]:
        return self._further_tuning(maker) or self._fresh_seeds(maker)

    def _further_tuning(self, maker: SpecMaker) -> list[PlannedTrial]:
        planned, trials = planned_candidates(self.plan), []
        for place, search in enumerate(self.plan.searches):
            candidate = self.plan.trials[search["seeds"][0]["trial"]].candidate
            assert candidate is not None
            trials += bayes.next_round(self.folder, place, METRICS[planned[candidate].rank_by], maker)
        return trials

    def _fresh_seeds(self, maker: SpecMaker) -> list[PlannedTrial]:
        plan, planned, trials = self.plan, planned_candidates(self.plan), []
        for index, candidate in enumerate(planned):
            # If every setting diverged, the first stands in, and its seeds get the score of a diverged trial.
            usable = [each for each in phase_settings(self.folder, index, "tune") if not each.count("failed")]
            if not usable:
                continue
            best = plan.trials[ranked(usable, METRICS[candidate.rank_by])[0].trials[0]]
            # A tuning trial that is tried again may become the best, and then needs seeds of its own.
            if any(each.swept == best.swept for each in phase_settings(self.folder, index, "final")):
                continue
            best = replace(best, search=None)
            lengths = [replace(best, phase=Phase.FINAL)]
            if any(each.is_baseline for each in planned):
                spec = maker.make(best.config)
                for divisor in shortening.DIVISORS:
                    short = shortening.shortened(best, spec, divisor)
                    idle_keys = idle.keys_in_trial(maker.make(short.config))
                    lengths.append(idle.without(short, idle_keys, short.overrides))
            seeds = [(best.seed + offset) % _SEEDS for offset in range(1, comparison_in(plan).seeds + 1)]
            trials += [with_values(trial, {"seed": seed}) for trial in lengths for seed in seeds]
        return trials

    @cached_property
    def groups(self) -> list[Group]:
        return read_groups(self.folder)

    @property
    def _candidates(self) -> list[Candidate]:
        return [each for group in self.groups for each in group.candidates]

    @property
    def _trials(self) -> list[int]:
        own = {each.index for each in self._candidates}
        return [number for number, trial in enumerate(self.plan.trials) if trial.candidate in own]

    @property
    def title(self) -> str:
        return title_of(self.plan.trials[number] for number in self._trials)

    @property
    def ranking(self) -> Metric:
        return self.groups[0].ranking

    def best(self) -> str:
        """By the verdict, once there is one."""
        leader, metric = self._candidates[0], self.groups[0].metric
        if not (leader.has_trained and leader.judgement and len(self.groups) == 1):
            return super().best()
        return f"{metric.heading} {metric.format(leader.judgement.score.mean)}: {describe(leader.keys)}"

    def grids(self) -> list[Grid]:
        return verdict_table.grids_of(self.groups)

    def conclusion(self) -> Conclusion:
        (verdicts, *speedups), leader = self.grids(), self._candidates[0]
        has_one_leader = leader.has_trained and len(self.groups) == 1
        return Conclusion(
            grids=[verdicts, *speedups],
            narrow=[*verdict_table.with_settings_apart(verdicts), *speedups],
            legend=f"{self._legend()} {_SPEEDUPS}" if speedups else self._legend(),
            best=leader.final.command if leader.final and has_one_leader else None,
            warnings=self._warnings(),
            sentences=list(map(sentences.about_group, self.groups)),
        )

    def _warnings(self) -> list[str]:
        found = []
        for each in self._candidates:
            found += each.warnings()
            if each.final:
                found += flags.about_overfitting(self.folder, each.final, f"{describe(each.keys)}: the")
        for group in self.groups:
            scores = {
                describe(each.keys): each.scores
                for each in group.candidates
                if each.scores and each.has_trained
            }
            found += [*flags.about_uneven_seeds(scores, group.metric), *sentences.why_no_speedup(group)]
        return found

    def _legend(self) -> str:
        seeds, chosen_by = comparison_in(self.plan).seeds, self.groups[0].chosen_by
        are_exact = [each.judgement.is_exact for each in self._candidates if each.judgement]
        if seeds == 1 or (are_exact and all(are_exact)):
            return (
                f"Settings were chosen by {chosen_by}. Seeds change nothing here, so candidates are "
                "ranked by their values, without intervals or tests. Diverged: in tuning + in the final run."
            )
        legend = (
            f"Settings were chosen by {chosen_by}, then trained on {seeds} fresh seeds. ± is a 95% "
            "interval, and differences are paired by seed. Diverged: in tuning + among those seeds."
        )
        if any(are_exact):
            legend += " Where there is no ±, seeds change nothing, so candidates are ranked by their values."
        return legend

    def tables(self) -> dict[str, str]:
        grids = self.grids()
        return super().tables() | {
            "comparison.csv": verdict_table.to_csv_text(self.groups, names_metric=bool(self.parts())),
            "comparison.md": "\n".join(each.to_markdown() for each in grids),
            "comparison.tex": "\n".join(each.to_latex() for each in grids),
        }

    def _as_planned(self) -> list[Candidate]:
        """In one order for every figure, so that a candidate has one colour throughout."""
        return sorted(self._candidates, key=lambda each: each.index)

    def settings(self) -> list[Setting]:
        return settings_of(self.folder, self._trials)

    def shown_settings(self) -> list[Setting]:
        """Each candidate's final seeds, or the tuning trials until those have started."""
        finals = [replace(each.final, swept=each.keys) for each in self._as_planned() if each.final]
        return finals or self.settings()

    def searches(self) -> dict[str, list[Setting]]:
        return {describe(each.keys): each.tuning for each in self._as_planned()}

    def report_tables(self) -> list["Table"]:
        from optrun._figures.page import Table

        verdicts, *speedups = self.grids()
        commands = [each.final.command if each.final else "" for each in self._candidates]
        return [
            Table("Verdict", self._legend(), verdicts, commands),
            *(Table("Against the baseline", _SPEEDUPS, each) for each in speedups),
        ]

    def figures(self) -> dict[str, "Figure"]:
        from optrun._study import verdict_figures

        drawn = {
            "verdict": verdict_figures.scores(self.groups),
            "speedup": verdict_figures.budgets(self.groups),
        }
        return {name: figure for name, figure in drawn.items() if figure}
