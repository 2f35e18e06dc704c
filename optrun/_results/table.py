"""results.csv, and the ranking of settings."""

import csv
import io
import json
import shlex
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optrun._presets import GROUPS
from optrun._results.folder import METRICS, RunFolder
from optrun._results.plan import Plan, Trial


def show(value: Any) -> str:
    """A swept value as text."""
    if isinstance(value, list):
        return f"[{','.join(map(show, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def describe(swept: dict[str, Any]) -> str:
    """A short label: `adamw, lr=0.01`."""
    parts = (
        show(value) if key in GROUPS else f"{short_key(key, swept)}={show(value)}"
        for key, value in swept.items()
    )
    return ", ".join(parts)


def short_key(key: str, among: Iterable[str]) -> str:
    """A key without its group, where that is still unique."""
    last = key.rpartition(".")[2]
    return last if sum(each.rpartition(".")[2] == last for each in (*among, "seed")) == 1 else key


def format_metric(metric: str, value: float | None, spread: float | None = None) -> str:
    if value is None:
        return "–"
    if metric.endswith("accuracy"):
        return f"{value * 100:.1f}%" if spread is None else f"{value * 100:.1f}% ± {spread * 100:.1f}"
    return f"{value:#.4g}".rstrip(".") + ("" if spread is None else f" ± {spread:.2g}")


def to_csv(rows: Sequence[Sequence[Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            # A spreadsheet would run such text as a formula.
            return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
        return show(value) if isinstance(value, list | bool | dict) else value

    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([map(cell, row) for row in rows])
    return text.getvalue()


def swept_keys(trials: Iterable[Trial]) -> list[str]:
    return list({key: None for trial in trials for key in trial.swept})


def result_rows(folder: RunFolder) -> list[dict[str, Any]]:
    """The rows of results.csv."""
    keys, rows = swept_keys(folder.plan.trials), []
    for number, trial in enumerate(folder.plan.trials):
        row, summary = (
            {"trial": number, **{key: trial.swept.get(key) for key in keys}},
            folder.summary(number),
        )
        if trial.phase:
            row |= {"seed": trial.config["seed"], "phase": trial.phase}
        rows.append(row | {name: summary[name] for name in ("status", *METRICS)})
    return rows


def command_for(plan: Plan, trial: Trial) -> str:
    return shlex.join(["optrun", *plan.repeat_with, *trial.overrides])


def counterpart_in_test(metric: str) -> str:
    return "test_accuracy" if metric == "val_accuracy" else "test_loss"


def common_ranking(metrics: Iterable[str]) -> str:
    """Of the metrics that trials rank by, the one that all of them have."""
    used = set(metrics)
    return next(metric for metric in ("train_loss", "val_loss", "val_accuracy") if metric in used)


def sign_of(metric: str) -> int:
    """1 if higher is better, and -1 if lower is."""
    return 1 if metric.endswith("accuracy") else -1


@dataclass
class Setting:
    """Trials that differ only in their seed."""

    swept: dict[str, Any]
    trials: list[int]
    summaries: list[dict[str, Any]]
    logs: list[Path]
    command: str

    def count(self, status: str) -> int:
        return sum(summary["status"] == status for summary in self.summaries)

    def values(self, metric: str) -> list[float]:
        return [summary[metric] for summary in self.summaries if summary[metric] is not None]

    def mean(self, metric: str) -> float | None:
        return statistics.fmean(values) if (values := self.values(metric)) else None

    def spread(self, metric: str) -> float | None:
        return statistics.stdev(values) if len(values := self.values(metric)) > 1 else None


def settings_of(folder: RunFolder, numbers: Iterable[int] | None = None) -> list[Setting]:
    found: dict[str, Setting] = {}
    for number in range(len(folder.plan.trials)) if numbers is None else numbers:
        trial = folder.plan.trials[number]
        swept = {key: value for key, value in trial.swept.items() if key != "seed"}
        setting = found.setdefault(
            json.dumps([swept, trial.phase, trial.candidate]),
            Setting(swept, [], [], [], command_for(folder.plan, trial)),
        )
        setting.trials.append(number)
        setting.logs.append(folder.log_path(number))
        setting.summaries.append(folder.summary(number))
    return list(found.values())


def ranked(settings: Sequence[Setting], metric: str) -> list[Setting]:
    """Best first. Settings that lost seeds come after the others: their mean is of the lucky ones."""

    def order(setting: Setting) -> tuple[float, ...]:
        mean, lost = setting.mean(metric), setting.count("diverged") + setting.count("failed")
        if mean is None:
            return (2,)
        # Accuracies tie often, and the validation loss then decides.
        return lost / len(setting.trials), -sign_of(metric) * mean, setting.mean("val_loss") or 0

    return sorted(settings, key=order)


@dataclass
class Grid:
    """A table as text, for the terminal, HTML, Markdown and LaTeX alike."""

    header: list[str]
    rows: list[list[str]]
    text_columns: int  # the leading columns that are names; the others align to the right

    def width(self) -> int:
        return sum(max(map(len, column)) + 2 for column in zip(self.header, *self.rows, strict=True)) - 2


def ranking_grid(settings: Sequence[Setting], shown: Sequence[str] = METRICS) -> Grid:
    keys = list({key: None for setting in settings for key in setting.swept})
    metrics = [name for name in shown if any(setting.values(name) for setting in settings)]
    has_seeds = any(len(setting.trials) > 1 for setting in settings)
    has_status = any(setting.count("completed") < len(setting.trials) for setting in settings)

    def status(setting: Setting) -> str:
        if not has_seeds:
            return setting.summaries[0]["status"]
        counts = {name: setting.count(name) for name in ("failed", "interrupted", "running", "pending")}
        others = "".join(f", {count} {name}" for name, count in counts.items() if count)
        return f"{setting.count('diverged')}/{len(setting.trials)}{others}"

    rows = [
        [
            str(setting.trials[0]) + "…" * (len(setting.trials) > 1),
            *(show(setting.swept.get(key, "")) for key in keys),
            *(format_metric(name, setting.mean(name), setting.spread(name)) for name in metrics),
            *[status(setting)] * (has_seeds or has_status),
        ]
        for setting in settings
    ]
    last = ["diverged"] if has_seeds else ["status"] * has_status
    header = [
        "trial",
        *(short_key(key, keys) for key in keys),
        *(name.replace("_", " ") for name in metrics),
        *last,
    ]
    return Grid(header, rows, 1 + len(keys))
