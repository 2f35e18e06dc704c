"""The tables of trials and of settings."""

from collections.abc import Sequence
from typing import Any

from optrun._analysis.keys import PHASE, SEED, keys_in
from optrun._analysis.pooling import Setting
from optrun._analysis.ranking import Ranking
from optrun._report.text_table import Column, TextTable, key_columns
from optrun._schema.metrics import METRICS
from optrun._store.summary import Status
from optrun._store.trial import Trial

PLUS_MINUS = "± is a 95% interval for the mean over seeds."


def result_rows(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Return the rows of results.csv, as `optrun.run` gives them."""
    names, rows = keys_in(trial.keys for trial in trials), []
    for trial in trials:
        row = {"trial": trial.number, **{name: trial.keys.get(name) for name in names}}
        if trial.planned.phase:
            row |= {SEED: trial.seed, PHASE: trial.planned.phase.value}
        row["status"] = trial.status.value
        rows.append(row | {name: trial.summary.metrics.get(name) for name in METRICS})
    return rows


def results_csv(trials: Sequence[Trial]) -> str:
    rows = result_rows(trials)
    every_value = Column("", [], {name: [row[name] for row in rows] for name in rows[0]})
    # The keys keep their place, and get the cells in which a null is spelt out.
    return TextTable([every_value, *key_columns([trial.keys for trial in trials])]).to_csv()


def ranking_table(
    rankings: Sequence[Ranking],
    title: str,
    note: str,
    most_rows: int | None,
    rest_in: str,
    is_pooled: bool = False,
) -> TextTable:
    """Return one scale's settings below another's. If there are too many, each scale keeps its best."""
    rows_each = most_rows and max(1, most_rows // len(rankings))
    settings, marked = list[Setting](), []
    for ranking in rankings[:most_rows]:
        if len(ranking.settings) > 1:
            marked.append(len(settings))
        settings += ranking.settings[:rows_each]
    if rest := sum(len(ranking.settings) for ranking in rankings) - len(settings):
        note += f" {rest:,} more settings are in {rest_in}."
    columns = setting_columns(settings, is_pooled)
    return TextTable(columns, title, note, [setting.command for setting in settings], marked)


def setting_columns(settings: Sequence[Setting], is_pooled: bool) -> list[Column]:
    """Return their keys and results. Pooled ones have a count of seeds in place of a trial's number."""
    columns = key_columns([setting.keys for setting in settings])
    if is_pooled:
        columns.append(Column("seeds", [str(len(setting.trials)) for setting in settings]))
    else:
        columns.insert(0, Column("trial", list(map(_first_trial, settings)), is_text=True, is_key=True))
    for metric in METRICS.values():
        if any(setting.values(metric) for setting in settings):
            cells = [metric.format(setting.mean(metric), setting.margin(metric)) for setting in settings]
            columns.append(Column(metric.heading, cells))
    if any(len(setting.trials) > 1 for setting in settings):
        columns.append(Column("diverged", list(map(_lost_seeds, settings))))
    elif any(_state(setting) != Status.COMPLETED for setting in settings):
        columns.append(Column("status", list(map(_state, settings))))
    return columns


def _first_trial(setting: Setting) -> str:
    return f"{setting.trials[0].number}{'…' if len(setting.trials) > 1 else ''}"


def _state(setting: Setting) -> str:
    return "collapsed" if setting.collapsed else setting.trials[0].status


def _lost_seeds(setting: Setting) -> str:
    others = (Status.FAILED, Status.INTERRUPTED, Status.RUNNING, Status.PENDING)
    counts = {status.value: setting.count(status) for status in others} | {"collapsed": setting.collapsed}
    named = [f"{count} {name}" for name, count in counts.items() if count]
    return ", ".join([f"{setting.count(Status.DIVERGED)}/{len(setting.trials)}", *named])
