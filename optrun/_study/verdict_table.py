"""A comparison's tables, as text and as CSV."""

from typing import Any

from optrun._schema.metrics import Metric
from optrun._store.grid import NONE, Grid
from optrun._store.table import describe, keys_in, short_key, show, to_csv
from optrun._study.speedup import AT_LEAST, AT_MOST, EITHER, Speedup
from optrun._study.statistics import Estimate
from optrun._study.verdict import Candidate, Group

_CSV_COLUMNS = (
    *("mean", "ci_low", "ci_high", "verdict", "difference", "difference_low", "difference_high"),
    *("p_value", "seconds_per_step", "diverged_tune", "diverged_final", "settings"),
)
SPEEDUP_COLUMNS = ("speedup", "speedup_low", "speedup_high", "speedup_bound")
_BOUND_NAMES = {AT_LEAST: "at least", AT_MOST: "at most", EITHER: "mixed"}
_BASELINE_COLUMNS = ("baseline_difference", "baseline_p", *SPEEDUP_COLUMNS, "time_speedup")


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


def grids_of(groups: list[Group]) -> list[Grid]:
    """Of one workload: the verdicts, and with a baseline the speed-ups."""
    candidates, metric = [each for group in groups for each in group.candidates], groups[0].metric
    verdicts = _verdict_grid(candidates, metric)
    return [verdicts, _baseline_grid(candidates, metric)] if groups[0].baseline else [verdicts]


def _verdict_grid(candidates: list[Candidate], metric: Metric) -> Grid:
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


def with_settings_apart(verdicts: Grid) -> list[Grid]:
    """For a narrow terminal: the results, and then the settings with their time and divergences."""
    *keys, verdict, settings = range(verdicts.text_columns)
    *results, time, diverged = range(verdicts.text_columns, len(verdicts.header))
    return [verdicts.select([*keys, verdict, *results]), verdicts.select([*keys, settings, time, diverged])]


def speedup_cells(speedup: Speedup | None) -> list[str]:
    """The value and its interval."""
    if not speedup:
        return [NONE, NONE]
    return [f"{speedup.bound}{speedup.estimate.mean:.2f}×", speedup.interval_text() or NONE]


def speedup_values(speedup: Speedup | None) -> list[Any]:
    """For `SPEEDUP_COLUMNS`."""
    if not speedup:
        return [None] * len(SPEEDUP_COLUMNS)
    return [*_estimate_cells(speedup.estimate), _BOUND_NAMES.get(speedup.bound)]


def _baseline_grid(candidates: list[Candidate], metric: Metric) -> Grid:
    keys, rows = keys_in(each.keys for each in candidates), []
    for each in candidates:
        gap, bound = each.baseline_difference, each.speedup.bound if each.speedup else ""
        margin = gap.high - gap.mean if gap and each.baseline_p is not None else None
        rows.append(
            [
                *(show(each.keys.get(key, "")) for key in keys),
                *speedup_cells(each.speedup),
                NONE if each.time_speedup is None else f"{bound}{each.time_speedup:.2f}×",
                metric.format_difference(gap.mean, margin) if gap else NONE,
                _p_text(each.baseline_p),
            ]
        )
    numbers = ["speed-up", "95% interval", "in time", "from baseline", "p (Holm)"]
    return Grid([*(short_key(key, keys) for key in keys), *numbers], rows, len(keys))


def _estimate_cells(estimate: Estimate | None) -> list[float | None]:
    return [estimate.mean, estimate.low, estimate.high] if estimate else [None, None, None]


def to_csv_text(groups: list[Group], names_metric: bool) -> str:
    keys = keys_in(each.keys for group in groups for each in group.candidates)
    header = [*keys, *_CSV_COLUMNS, *(_BASELINE_COLUMNS if groups[0].baseline else ())]
    rows: list[list[Any]] = [[*header, "metric"] if names_metric else header]
    for group in groups:
        for each in group.candidates:
            row = [*map(each.keys.get, keys), *_verdict_cells(each)]
            row += _baseline_cells(each) if group.baseline else []
            rows.append([*row, group.metric.name] if names_metric else row)
    return to_csv(rows)


def _verdict_cells(candidate: Candidate) -> list[Any]:
    judged = candidate.judgement
    return [
        *_estimate_cells(judged.score if judged else None),
        candidate.verdict,
        *_estimate_cells(judged.difference if judged else None),
        judged.p_value if judged else None,
        candidate.step_seconds,
        *candidate.diverged(),
        " ".join(f"{key}={show(value)}" for key, value in candidate.settings.items()),
    ]


def _baseline_cells(candidate: Candidate) -> list[Any]:
    return [
        candidate.baseline_difference.mean if candidate.baseline_difference else None,
        candidate.baseline_p,
        *speedup_values(candidate.speedup),
        candidate.time_speedup,
    ]
