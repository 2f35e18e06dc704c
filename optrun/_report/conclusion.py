"""What is said of a folder's results, in the terminal and in a report alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from optrun._analysis.keys import FOLDER, describe
from optrun._analysis.pooling import Setting, settings_of
from optrun._analysis.ranking import Ranking, rankings_of
from optrun._analysis.results import Results
from optrun._analysis.table import by_candidate, fresh_seeds_in, in_phase, table_of
from optrun._analysis.verdict import candidates_in
from optrun._report import scaling, sensitivity, sentences
from optrun._report.text_table import Column, TextTable, key_columns
from optrun._report.verdict_tables import overall_table, verdict_tables
from optrun._report.warnings import about_sweep, about_verdicts
from optrun._schema.metrics import METRICS, Metric, common_ranking
from optrun._store.plan import Phase
from optrun._store.summary import Status

MOST_ROWS = 64  # of a table in the terminal
_MOST_IN_SHORT = 4
_PLUS_MINUS = "± is a 95% interval for the mean over seeds."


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
        commands = {label: top.command for label, top in best.items() if top.values(results.ranking)}
        transfer = list(map(scaling.about_transfer, results.families))
        return Conclusion([settings_table(results, MOST_ROWS)], about_sweep(results), transfer, commands)
    verdicts = list(map(sentences.about_group, groups))
    if results.workloads:
        verdicts += sentences.about_workloads(groups)
    verdicts += scaling.about_trends(groups)
    if results.workloads:
        return Conclusion([overall_table(groups)], sentences=verdicts)
    tables = [*verdict_tables(groups), *sensitivity.tables(groups)]
    conclusion = Conclusion(tables, about_verdicts(groups) + sensitivity.warnings(groups), verdicts)
    leader = groups[0].candidates[0]
    if len(groups) == 1 and leader.has_trained and leader.setting:
        conclusion.best[""] = leader.setting.command
    return conclusion


def settings_table(results: Results, most_rows: int | None = None) -> TextTable:
    notes = [_ranked_by(results.ranking, len(results.rankings))]
    if any(len(setting.trials) > 1 for setting in results.settings):
        notes.append(_PLUS_MINUS)
    if repeats := sum(len(setting.repeats) for setting in results.settings):
        notes.append(f"Trials that repeat another are left out: {repeats:,}.")
    note = " ".join(notes) if len(results.trials) > 1 else ""
    return _ranking_table(results.rankings, note, most_rows, is_pooled=False)


def pooled_table(all_results: Sequence[Results], most_rows: int | None = None) -> TextTable | None:
    """Return the settings of several folders. A comparison has only its fresh seeds in it."""
    trials = []
    for group in by_candidate(table_of([results.folder for results in all_results])):
        trials += in_phase(fresh_seeds_in(group), Phase.FINAL) if group[0].candidate else group
    metric = common_ranking(results.ranking.name for results in all_results)
    if not (rankings := rankings_of(settings_of(trials), metric)):
        return None
    ranked_by = _ranked_by(metric, len(rankings))
    note = f"Equal settings are pooled, and each seed counts once. {ranked_by} {_PLUS_MINUS}"
    return _ranking_table(rankings, note, most_rows, is_pooled=True)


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
        if leader.has_trained and leader.score:
            found.append((group.metric, leader.score.mean, leader.keys))
    if not any(candidate.score for candidate in candidates_in(results.groups)):
        for _, (best, *_) in results.rankings:
            if (mean := best.mean(results.ranking)) is not None:
                found.append((results.ranking, mean, best.keys))
    texts = [
        ": ".join(filter(None, [f"{metric.heading} {metric.format(mean)}", describe(keys)]))
        for metric, mean, keys in found
    ]
    return "; ".join(texts[:_MOST_IN_SHORT]) + ("; ..." if texts[_MOST_IN_SHORT:] else "")


def _ranking_table(rankings: list[Ranking], note: str, most_rows: int | None, is_pooled: bool) -> TextTable:
    """Return one scale's settings below another's. If there are too many, each scale keeps its best."""
    title, rest_in = ("Pooled", "the report") if is_pooled else ("Trials", "results.csv")
    rows_each = most_rows and max(1, most_rows // len(rankings))
    settings, marked = list[Setting](), []
    for ranking in rankings[:most_rows]:
        if len(ranking.settings) > 1:
            marked.append(len(settings))
        settings += ranking.settings[:rows_each]
    if rest := sum(len(ranking.settings) for ranking in rankings) - len(settings):
        note += f" {rest:,} more settings are in {rest_in}."
    return replace(table_of_settings(settings, title, is_pooled), note=note, marked=marked)


def table_of_settings(settings: Sequence[Setting], title: str, is_pooled: bool) -> TextTable:
    """Return their keys and results. Pooled ones have a count of seeds in place of a trial's number."""
    columns = key_columns([setting.keys for setting in settings])
    if is_pooled:
        columns.append(Column("seeds", [str(len(setting.trials)) for setting in settings]))
    else:
        numbers = [f"{setting.trials[0].number}{'…' if setting.trials[1:] else ''}" for setting in settings]
        columns.insert(0, Column("trial", numbers, is_text=True, is_key=True))
    for metric in METRICS.values():
        if any(setting.values(metric) for setting in settings):
            cells = [metric.format(setting.mean(metric), setting.margin(metric)) for setting in settings]
            columns.append(Column(metric.heading, cells))
    states = ["collapsed" if setting.collapsed else setting.trials[0].status for setting in settings]
    if any(len(setting.trials) > 1 for setting in settings):
        columns.append(Column("diverged", list(map(_lost_seeds, settings))))
    elif any(state != Status.COMPLETED for state in states):
        columns.append(Column("status", states))
    return TextTable(columns, title, commands=[setting.command for setting in settings])


def _lost_seeds(setting: Setting) -> str:
    others = (Status.FAILED, Status.INTERRUPTED, Status.RUNNING, Status.PENDING)
    counts = {status.value: setting.count(status) for status in others} | {"collapsed": setting.collapsed}
    named = [f"{count} {name}" for name, count in counts.items() if count]
    return ", ".join([f"{setting.count(Status.DIVERGED)}/{len(setting.trials)}", *named])
