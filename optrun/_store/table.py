"""results.csv, and the ranking of settings."""

import csv
import io
import json
import shlex
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from optrun._schema.metrics import METRICS, VAL_LOSS, Metric
from optrun._schema.presets import GROUPS
from optrun._store.folder import RunFolder
from optrun._store.grid import Grid
from optrun._store.plan import Plan, PlannedTrial
from optrun._store.summary import Summary

PLUS_MINUS = "± is a 95% interval for the mean over seeds."


def show(value: Any) -> str:
    """A swept value as text."""
    if isinstance(value, list):
        return f"[{','.join(map(show, value))}]"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def describe(swept: dict[str, Any]) -> str:
    """A short label: `adamw, lr=0.01`."""
    parts = (
        show(value) if key in (*GROUPS, "workload") else f"{short_key(key, swept)}={show(value)}"
        for key, value in swept.items()
    )
    return ", ".join(parts)


def short_key(key: str, among: Iterable[str]) -> str:
    """A key without its group, where that is still unique."""
    if key.startswith("optimizer.vary."):
        return key.removeprefix("optimizer.")
    last = key.rpartition(".")[2]
    return last if sum(each.rpartition(".")[2] == last for each in (*among, "seed")) == 1 else key


def to_csv(rows: Sequence[Sequence[Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            # A spreadsheet would run such text as a formula.
            return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
        return show(value) if isinstance(value, list | bool | dict) else value

    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([map(cell, row) for row in rows])
    return text.getvalue()


def keys_in(mappings: Iterable[Mapping[str, Any]]) -> list[str]:
    """Every key, in order of first appearance."""
    return list({key: None for each in mappings for key in each})


def result_rows(folder: RunFolder) -> list[dict[str, Any]]:
    """The rows of results.csv."""
    keys = keys_in(trial.swept for trial in folder.plan.trials)
    rows = []
    for number, trial in enumerate(folder.plan.trials):
        row = {"trial": number, **{key: trial.swept.get(key) for key in keys}}
        summary = folder.summary(number)
        if trial.phase:
            row |= {"seed": trial.seed, "phase": trial.phase.value}
        row["status"] = summary.status.value
        rows.append(row | {name: summary.metrics.get(name) for name in METRICS})
    return rows


def command_of(words: Sequence[str]) -> str:
    def quoted(word: str) -> str:
        # Hydra's single quotes read better inside double ones, where the shell would change nothing.
        return f'"{word}"' if "'" in word and not set(word) & set('"$`!\\') else shlex.quote(word)

    return " ".join(map(quoted, ["optrun", *words]))


@dataclass
class Setting:
    """Trials that differ only in their seed."""

    swept: dict[str, Any]
    first: PlannedTrial
    plan: Plan = field(repr=False)  # of the first
    trials: list[int] = field(default_factory=list)
    summaries: list[Summary] = field(default_factory=list)
    logs: list[Path] = field(default_factory=list)
    collapsed: int = 0  # how many of its trials

    @property
    def command(self) -> str:
        return command_of([*self.plan.repeat_with, *self.first.overrides])

    def add(self, folder: RunFolder, number: int) -> None:
        self.trials.append(number)
        self.logs.append(folder.log_path(number))
        self.summaries.append(summary := folder.summary(number))
        self.collapsed += _has_collapsed(folder.plan.trials[number], summary)

    def count(self, status: str) -> int:
        return sum(summary.status == status for summary in self.summaries)

    def values(self, metric: Metric) -> list[float]:
        return [each.metrics[metric.name] for each in self.summaries if metric.name in each.metrics]

    def mean(self, metric: Metric) -> float | None:
        return statistics.fmean(values) if (values := self.values(metric)) else None

    def margin(self, metric: Metric) -> float | None:
        """Return half the width of Student's 95% interval for the mean, as a comparison's ± is."""
        if (seeds := len(values := self.values(metric))) < 2:
            return None
        from scipy.special import stdtrit  # slow to load

        return float(stdtrit(seeds - 1, 0.975)) * statistics.stdev(values) / seeds**0.5


def _has_collapsed(trial: PlannedTrial, summary: Summary) -> bool:
    if summary.status != "completed" or not trial.constant_scores:
        return False
    return all(
        METRICS[name].sign * (summary.metrics[name] - score) <= 0.02 * abs(score)
        for name, score in trial.constant_scores.items()
    )


def settings_of(folder: RunFolder, numbers: Iterable[int] | None = None) -> list[Setting]:
    """A trial that repeats an earlier one is left out: it is no further seed."""
    found: dict[str, Setting] = {}
    seen = set[tuple[str, int]]()
    for number in range(len(folder.plan.trials)) if numbers is None else numbers:
        trial = folder.plan.trials[number]
        swept = {key: value for key, value in trial.swept.items() if key != "seed"}
        key = repr(json.loads(json.dumps([swept, trial.phase, trial.candidate]), parse_int=float))  # 0 is 0.0
        if (key, trial.seed) in seen:
            continue
        seen.add((key, trial.seed))
        found.setdefault(key, Setting(swept, trial, folder.plan)).add(folder, number)
    return list(found.values())


def grouped_by(settings: Iterable[Setting], keys: Sequence[str]) -> list[list[Setting]]:
    """Those that agree in these keys, in order of appearance."""
    groups: dict[str, list[Setting]] = {}
    for setting in settings:
        groups.setdefault(show([setting.swept.get(key, ...) for key in keys]), []).append(setting)
    return list(groups.values())


def ranked(settings: Sequence[Setting], metric: Metric) -> list[Setting]:
    """Best first. Settings that lost seeds come after the others: their mean is of the lucky ones."""

    def order(setting: Setting) -> tuple[float, ...]:
        mean, lost = setting.mean(metric), setting.count("diverged") + setting.count("failed")
        if mean is None:
            return (2,)
        # Shares tie often, and the validation loss then decides.
        return lost / len(setting.trials), -metric.sign * mean, setting.mean(VAL_LOSS) or 0

    return sorted(settings, key=order)


def ranking_grid(settings: Sequence[Setting]) -> Grid:
    keys = keys_in(setting.swept for setting in settings)
    metrics = [metric for metric in METRICS.values() if any(setting.values(metric) for setting in settings)]
    header = ["trial", *(short_key(key, keys) for key in keys), *(metric.heading for metric in metrics)]
    rows = [
        [
            f"{setting.trials[0]}…" if len(setting.trials) > 1 else str(setting.trials[0]),
            *(show(setting.swept.get(key, "")) for key in keys),
            *(metric.format(setting.mean(metric), setting.margin(metric)) for metric in metrics),
        ]
        for setting in settings
    ]
    if any(len(setting.trials) > 1 for setting in settings):
        header.append("diverged")
        for row, setting in zip(rows, settings, strict=True):
            row.append(_lost_seeds(setting))
    elif any(setting.collapsed or not setting.count("completed") for setting in settings):
        header.append("status")
        for row, setting in zip(rows, settings, strict=True):
            row.append("collapsed" if setting.collapsed else setting.summaries[0].status)
    return Grid(header, rows, 1 + len(keys))


def _lost_seeds(setting: Setting) -> str:
    counts = {name: setting.count(name) for name in ("failed", "interrupted", "running", "pending")}
    counts["collapsed"] = setting.collapsed
    others = "".join(f", {count} {name}" for name, count in counts.items() if count)
    return f"{setting.count('diverged')}/{len(setting.trials)}{others}"
