"""The verdict of a comparison, read from its folder, and its table."""

import re
import statistics
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optrun._config.interval import Interval
from optrun._metrics import METRICS, Metric
from optrun._results.folder import RunFolder
from optrun._results.table import Grid, Setting, describe, keys_in, short_key, show, to_csv
from optrun._study.compare import phase_settings
from optrun._study.statistics import Judgement, judge

_EDGE = 0.05  # the share of a range, at each end, that counts as its edge


@dataclass
class Candidate:
    keys: dict[str, Any]
    ranges: dict[str, Interval]
    tuning: list[Setting]
    final: Setting | None
    scores: list[float] | None  # None until every seed has a result
    judgement: Judgement | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return {key: self.final.swept[key] for key in self.ranges} if self.final else {}

    @property
    def verdict(self) -> str:
        return self.judgement.verdict if self.judgement else "inconclusive"

    @property
    def step_seconds(self) -> float | None:
        completed = [
            each for each in (self.final.summaries if self.final else []) if each["status"] == "completed"
        ]
        return statistics.median(each["seconds"] / each["steps"] for each in completed) if completed else None

    def diverged(self) -> tuple[int, int]:
        """In tuning, and among the final seeds."""
        return sum(each.count("diverged") for each in self.tuning), self.final.count(
            "diverged"
        ) if self.final else 0

    def warnings(self) -> list[str]:
        if self.scores is None:
            return [f"{describe(self.keys)} has no result: its trials failed or are not finished."]
        found = []
        for key, value in self.settings.items():
            interval, tried = self.ranges[key], [each.swept[key] for each in self.tuning]
            best = f"{describe(self.keys)}: the best {key}, {value:g},"
            if not _EDGE <= interval.share_of(value) <= 1 - _EDGE:
                found.append(
                    f"{best} is at the edge of its range, {interval.low:g} to {interval.high:g}. Widen it."
                )
            elif value in (min(tried), max(tried)):
                found.append(
                    f"{best} is at the edge of the values tried. Widen its range, or raise search.trials."
                )
        return found


def read_candidates(folder: RunFolder) -> list[Candidate]:
    """Judged, and in order: by the value of `compare.by`, then best first."""
    about = folder.plan.comparison
    metric, groups = METRICS[about["metric"]], dict[str, list[Candidate]]()
    for index, planned in enumerate(about["candidates"]):
        final, scores = next(iter(phase_settings(folder, index, "final")), None), None
        if final and final.count("completed") + final.count("diverged") == about["seeds"]:
            scores = [
                planned["diverged_score"] if each[metric.name] is None else each[metric.name]
                for each in final.summaries
            ]
        ranges = {key: Interval(**fields) for key, fields in planned["ranges"].items()}
        candidate = Candidate(planned["keys"], ranges, phase_settings(folder, index, "tune"), final, scores)
        groups.setdefault(show(planned["keys"].get(about["by"])), []).append(candidate)
    ordered = []
    for group in groups.values():
        scored = [each for each in group if each.scores]
        judgements = judge(np.array([each.scores for each in scored]), metric.sign) if scored else []
        for candidate, judgement in zip(scored, judgements, strict=True):
            # Nothing is best while a rival has no result.
            is_early = judgement.verdict == "best" and len(scored) < len(group)
            candidate.judgement = replace(judgement, verdict="inconclusive") if is_early else judgement
        ordered += sorted(
            group, key=lambda each: -metric.sign * np.mean(each.scores) if each.scores else np.inf
        )
    return ordered


def verdict_grid(candidates: list[Candidate], metric: Metric) -> Grid:
    keys = keys_in(each.keys for each in candidates)

    def cells(candidate: Candidate) -> list[str]:
        judged, seconds = candidate.judgement, candidate.step_seconds
        score = metric.format(judged.score.mean, judged.score.high - judged.score.mean) if judged else "–"
        gap = "–"
        if judged and (difference := judged.difference):
            gap = metric.format_difference(difference.mean, difference.high - difference.mean)
        p = judged.p_value if judged else None
        return [
            *(show(candidate.keys.get(key, "")) for key in keys),
            candidate.verdict,
            describe(candidate.settings),
            score,
            gap,
            "–" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}",
            "–" if seconds is None else f"{seconds * 1e6:,.0f}",
            "{} + {}".format(*candidate.diverged()),
        ]

    header = [
        "verdict",
        "settings",
        metric.heading,
        "from leader",
        "p (Holm)",
        "µs/step",
        "diverged",
    ]
    return Grid(
        [*(short_key(key, keys) for key in keys), *header],
        [cells(each) for each in candidates],
        len(keys) + 2,
    )


def legend(folder: RunFolder) -> str:
    about = folder.plan.comparison
    return (
        f"Settings were chosen by {folder.plan.rank_by}, then trained on {about['seeds']} fresh seeds. "
        "± is a 95% interval, and differences are paired by seed. Diverged: in tuning + among those seeds."
    )


def verdict_csv(candidates: list[Candidate]) -> str:
    keys = keys_in(each.keys for each in candidates)
    header = [
        *keys,
        "mean",
        "ci_low",
        "ci_high",
        "verdict",
        "difference",
        "difference_low",
        "difference_high",
    ]
    rows: list[list[Any]] = [
        [*header, "p_value", "seconds_per_step", "diverged_tune", "diverged_final", "settings"]
    ]
    for each in candidates:
        judged = each.judgement
        score, difference = (
            list(vars(estimate).values()) if estimate else [None] * 3
            for estimate in ((judged.score, judged.difference) if judged else (None, None))
        )
        settings = " ".join(f"{key}={show(value)}" for key, value in each.settings.items())
        details = [judged and judged.p_value, each.step_seconds, *each.diverged(), settings]
        rows.append([*map(each.keys.get, keys), *score, each.verdict, *difference, *details])
    return to_csv(rows)


def to_markdown(grid: Grid) -> str:
    def line(cells: list[str]) -> str:
        # An underscore inside a word is plain text already.
        escaped = (re.sub(r"[\\`*\[\]<>|$&~]|\b_|_\b", r"\\\g<0>", " ".join(cell.split())) for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    rule = "|" + "---|" * grid.text_columns + "---:|" * (len(grid.header) - grid.text_columns) + "\n"
    return line(grid.header) + rule + "".join(map(line, grid.rows))


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "[": "{[}",
        "]": "{]}",
    }
    | {"±": r"$\pm$", "µ": r"$\mu$", "–": "--", "<": "$<$", ">": "$>$", "|": "$|$"}
)


def to_latex(grid: Grid) -> str:
    header, *rows = (
        " & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in (grid.header, *grid.rows)
    )
    columns = "l" * grid.text_columns + "r" * (len(grid.header) - grid.text_columns)
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\hline",
            header,
            r"\hline",
            *rows,
            r"\hline",
            "\\end{tabular}\n",
        ]
    )
