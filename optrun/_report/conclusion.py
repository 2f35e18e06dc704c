"""What is said of a folder's results, in the terminal and in a report alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from optrun._analysis.keys import FOLDER, describe
from optrun._analysis.pooling import Setting, settings_of
from optrun._analysis.ranking import rankings_of
from optrun._analysis.results import Results
from optrun._analysis.table import by_candidate, fresh_seeds, in_phase, table_of
from optrun._analysis.verdict import candidates_in
from optrun._report import run_warnings, sentences
from optrun._report.text_table import TextTable
from optrun._report.trial_tables import PLUS_MINUS, ranking_table
from optrun._report.verdict_tables import overall_table, verdict_tables
from optrun._report.verdict_warnings import about_verdicts
from optrun._schema.metrics import Metric, common_ranking
from optrun._store.plan import Phase

MOST_ROWS = 64  # of a table in the terminal
_MOST_IN_SHORT = 4


@dataclass
class Conclusion:
    tables: list[TextTable]
    warnings: list[str] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)  # the verdict in words, which comes last
    best: dict[str, str] = field(default_factory=dict)  # the command that repeats it, by its scale's label


def conclusion_of(results: Results) -> Conclusion:
    groups = results.groups
    if not groups:
        best = {describe(keys): settings[0] for keys, settings in results.rankings}
        commands = {label: own.command for label, own in best.items() if own.values(results.ranking)}
        return Conclusion(
            [settings_table(results, MOST_ROWS)], run_warnings.about_sweep(results), [], commands
        )
    verdicts = list(map(sentences.about_group, groups))
    if results.workloads:
        return Conclusion([overall_table(groups)], sentences=verdicts + sentences.about_workloads(groups))
    conclusion = Conclusion(verdict_tables(groups), about_verdicts(groups), verdicts)
    leader = groups[0].candidates[0]
    if len(groups) == 1 and leader.has_trained and leader.final:
        conclusion.best[""] = leader.final.command
    return conclusion


def settings_table(results: Results, most_rows: int | None = None) -> TextTable:
    notes = [_ranked_by(results.ranking, len(results.rankings))]
    if any(len(setting.trials) > 1 for setting in results.settings):
        notes.append(PLUS_MINUS)
    if repeats := sum(len(setting.repeats) for setting in results.settings):
        notes.append(f"Trials that repeat another are left out: {repeats:,}.")
    note = " ".join(notes) if len(results.trials) > 1 else ""
    return ranking_table(results.rankings, "Trials", note, most_rows, rest_in="results.csv")


def pooled_table(all_results: Sequence[Results], most_rows: int | None = None) -> TextTable | None:
    """Return the settings of several folders. A comparison has only its fresh seeds in it."""
    trials = []
    for own in by_candidate(table_of([results.folder for results in all_results])):
        trials += own if own[0].planned.candidate is None else in_phase(fresh_seeds(own), Phase.FINAL)
    metric = common_ranking(results.ranking.name for results in all_results)
    if not (rankings := rankings_of(settings_of(trials), metric)):
        return None
    ranked_by = _ranked_by(metric, len(rankings))
    note = f"Equal settings are pooled, and each seed counts once. {ranked_by} {PLUS_MINUS}"
    return ranking_table(rankings, "Pooled", note, most_rows, rest_in="the report", is_pooled=True)


def _ranked_by(metric: Metric, scales: int) -> str:
    return f"Ranked by {metric.name}{', within each data set and loss' if scales > 1 else ''}."


def leading_settings(results: Results) -> list[Setting]:
    """Return what stands for a folder beside others: each scale's best, or all candidates' fresh seeds."""
    if results.groups:
        leading = [(rival.keys, rival.final) for rival in candidates_in(results.groups) if rival.final]
    else:
        leading = [(keys, settings[0]) for keys, settings in results.rankings]
    return [replace(setting, keys={FOLDER: str(results.folder.path), **keys}) for keys, setting in leading]


def best_in_short(results: Results) -> str:
    """Return the best result so far on each scale, in a few words."""
    found = []
    for group in results.groups:
        leader = group.candidates[0]
        if leader.has_trained and leader.judgement:
            found.append((group.metric, leader.judgement.score.mean, leader.keys))
    if not any(candidate.judgement for candidate in candidates_in(results.groups)):
        for _, (best, *_) in results.rankings:
            if (mean := best.mean(results.ranking)) is not None:
                found.append((results.ranking, mean, best.keys))
    texts = [
        ": ".join(filter(None, [f"{metric.heading} {metric.format(mean)}", describe(keys)]))
        for metric, mean, keys in found
    ]
    return "; ".join(texts[:_MOST_IN_SHORT]) + ("; ..." if texts[_MOST_IN_SHORT:] else "")
