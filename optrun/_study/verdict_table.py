"""A comparison's table: for the terminal and the report, and as CSV, Markdown and LaTeX."""

from typing import Any

from optrun._metrics import Metric
from optrun._results.grid import NONE, Grid
from optrun._results.table import describe, keys_in, short_key, show, to_csv
from optrun._study.statistics import Estimate
from optrun._study.verdict import Candidate

_CSV_COLUMNS = (
    *("mean", "ci_low", "ci_high", "verdict", "difference", "difference_low", "difference_high"),
    *("p_value", "seconds_per_step", "diverged_tune", "diverged_final", "settings"),
)


def _p_text(p: float | None) -> str:
    if p is None:
        return NONE
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _judgement_cells(candidate: Candidate, metric: Metric) -> list[str]:
    if not (judged := candidate.judgement):
        return [NONE, NONE, NONE]
    score, gap = judged.score, judged.difference

    def margin(estimate: Estimate) -> float | None:
        return None if judged.is_exact else estimate.high - estimate.mean

    return [
        metric.format(score.mean, margin(score)),
        metric.format_difference(gap.mean, margin(gap)) if gap else NONE,
        _p_text(judged.p_value),
    ]


def grid_of(candidates: list[Candidate], metric: Metric) -> Grid:
    keys = keys_in(each.keys for each in candidates)
    texts = [*(short_key(key, keys) for key in keys), "verdict", "settings"]
    rows = [
        [
            *(show(each.keys.get(key, "")) for key in keys),
            each.verdict,
            describe(each.settings),
            *_judgement_cells(each, metric),
            NONE if each.step_seconds is None else f"{each.step_seconds * 1e6:,.0f}",
            "{} + {}".format(*each.diverged()),
        ]
        for each in candidates
    ]
    return Grid([*texts, metric.heading, "from leader", "p (Holm)", "µs/step", "diverged"], rows, len(texts))


def _estimate_cells(estimate: Estimate | None) -> list[float | None]:
    return [estimate.mean, estimate.low, estimate.high] if estimate else [None, None, None]


def to_csv_text(candidates: list[Candidate]) -> str:
    keys = keys_in(each.keys for each in candidates)
    rows: list[list[Any]] = [[*keys, *_CSV_COLUMNS]]
    for each in candidates:
        judged = each.judgement
        rows.append(
            [
                *map(each.keys.get, keys),
                *_estimate_cells(judged.score if judged else None),
                each.verdict,
                *_estimate_cells(judged.difference if judged else None),
                judged.p_value if judged else None,
                each.step_seconds,
                *each.diverged(),
                " ".join(f"{key}={show(value)}" for key, value in each.settings.items()),
            ]
        )
    return to_csv(rows)
