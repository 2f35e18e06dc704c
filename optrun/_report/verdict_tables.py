"""A comparison's tables: the verdicts, the speed-ups, and the standings over several workloads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from optrun._analysis.candidates import Candidate
from optrun._analysis.keys import describe, only
from optrun._analysis.speedup import AT_LEAST, AT_MOST, EITHER, Speedup
from optrun._analysis.standings import by_workload, standings_of
from optrun._analysis.statistics import Estimate
from optrun._analysis.verdict import Group, candidates_in
from optrun._base.text import counted
from optrun._report.sentences import interval_text
from optrun._report.text_table import NONE, Column, TextTable, key_columns
from optrun._schema.metrics import Metric
from optrun._store.summary import Status

_BOUND_NAMES = {AT_LEAST: "at least", AT_MOST: "at most", EITHER: "mixed"}
_WIN = "*"
_ABOUT_SPEEDUPS = (
    "A speed-up is how many times more gradients the baseline needs for the same score, by complete runs "
    "of a half and a quarter of the steps. It is limited to ¼ and 4."
)
_ABOUT_SETTINGS = "A candidate's setting is the choice that is expected to do best in validation."


def verdict_tables(groups: Sequence[Group]) -> list[TextTable]:
    """Return the verdicts of one workload, and with a baseline its speed-ups."""
    candidates, metric = candidates_in(groups), groups[0].metric
    keys = key_columns([candidate.keys for candidate in candidates])
    commands = [candidate.setting.command if candidate.setting else "" for candidate in candidates]
    tables = [TextTable(keys + _verdict_columns(candidates, metric), "Verdict", _legend(groups))]
    if groups[0].baseline:
        differences, speedups = _baseline_columns(candidates, metric)
        tables.append(TextTable(keys + speedups + differences, "Against the baseline", _ABOUT_SPEEDUPS))
    if not any(candidate.tuned_values for candidate in candidates):
        return [replace(tables[0], commands=commands), *tables[1:]]
    note = _ABOUT_SETTINGS if any(group.tunings > 1 for group in groups) else ""
    return [*tables, TextTable([*keys, _settings_column(candidates)], "Settings", note, commands)]


def comparison_csv(groups: Sequence[Group]) -> str:
    candidates, metric = candidates_in(groups), groups[0].metric
    columns = key_columns([candidate.keys for candidate in candidates]) + _verdict_columns(candidates, metric)
    columns.append(_settings_column(candidates))
    if groups[0].baseline:
        differences, speedups = _baseline_columns(candidates, metric)
        columns += differences + speedups
    if by_workload(groups):
        names = [group.metric.name for group in groups for _ in group.candidates]
        columns.append(Column("metric", names, {"metric": names}))
    return TextTable(columns).to_csv()


def _verdict_columns(candidates: Sequence[Candidate], metric: Metric) -> list[Column]:
    scores = [candidate.score for candidate in candidates]
    gaps = [candidate.difference for candidate in candidates]
    verdicts = [candidate.verdict.value for candidate in candidates]
    seconds = [candidate.step_seconds for candidate in candidates]
    microseconds = [NONE if step is None else f"{step * 1e6:,.0f}" for step in seconds]
    tuning = [sum(tried.count(Status.DIVERGED) for tried in candidate.tried) for candidate in candidates]
    finals = [candidate.diverged_in_finals for candidate in candidates]
    diverged = [f"{in_tuning} + {in_finals}" for in_tuning, in_finals in zip(tuning, finals, strict=True)]
    score_cells = [metric.format(score.mean, score.margin) if score else NONE for score in scores]
    gap_values = _estimates(("difference", "difference_low", "difference_high"), gaps)
    return [
        Column(metric.heading, score_cells, _estimates(("mean", "ci_low", "ci_high"), scores)),
        Column("verdict", verdicts, {"verdict": verdicts}, is_text=True),
        Column("from leader", _difference_cells(gaps, metric), gap_values),
        _p_column("p_value", gaps),
        Column("µs/step", microseconds, {"seconds_per_step": seconds}, is_detail=True),
        Column("diverged", diverged, {"diverged_tune": tuning, "diverged_final": finals}, is_detail=True),
    ]


def _settings_column(candidates: Sequence[Candidate]) -> Column:
    cells = [describe(candidate.tuned_values) for candidate in candidates]
    return Column("settings", cells, {"settings": list(map(_as_typed, candidates))}, is_text=True)


def _as_typed(candidate: Candidate) -> str:
    """Return the words that give its setting. An item, such as optimizer.betas.0, may need its list added."""
    overrides = candidate.setting.planned.overrides if candidate.setting else []
    words, keys = {word.lstrip("+").partition("=")[0]: word for word in overrides}, []
    for key in candidate.tuned_values:
        whole, _, last = key.rpartition(".")
        keys += [whole, key] if last.isdecimal() else [key]
    return " ".join(only(words, keys).values())


def _baseline_columns(candidates: Sequence[Candidate], metric: Metric) -> tuple[list[Column], list[Column]]:
    """Return the columns of the differences, and those of the speed-ups."""
    gaps = [candidate.baseline_difference for candidate in candidates]
    means = {"baseline_difference": [gap and gap.mean for gap in gaps]}
    differences = [
        Column("from baseline", _difference_cells(gaps, metric), means),
        _p_column("baseline_p", gaps),
    ]
    speedups = [candidate.speedup for candidate in candidates]
    factors = [candidate.time_speedup for candidate in candidates]
    in_time = Column("in time", list(map(_times, factors, speedups)), {"time_speedup": factors})
    return differences, [*_speedup_columns(speedups), in_time]


def _difference_cells(gaps: Sequence[Estimate | None], metric: Metric) -> list[str]:
    return [metric.format_difference(gap.mean, gap.margin) if gap else NONE for gap in gaps]


def _estimates(names: Sequence[str], estimates: Sequence[Estimate | None]) -> dict[str, list[Any]]:
    """Return the means, the low ends and the high ends under these three names."""
    return {name: [found and found[place] for found in estimates] for place, name in enumerate(names)}


def _p_column(name: str, gaps: Sequence[Estimate | None]) -> Column:
    def text(p: float) -> str:
        return "<0.001" if p < 0.001 else f"{p:.3f}"

    p_values = [gap.p_value if gap else None for gap in gaps]
    return Column("p", [NONE if p is None else text(p) for p in p_values], {name: p_values})


def _times(factor: float | None, speedup: Speedup | None) -> str:
    return f"{speedup.bound}{factor:.2f}×" if speedup and factor else NONE


def _speedup_columns(speedups: Sequence[Speedup | None]) -> list[Column]:
    estimates = [speedup.estimate if speedup else None for speedup in speedups]
    values = _estimates(("speedup", "speedup_low", "speedup_high"), estimates)
    values["speedup_bound"] = [speedup and _BOUND_NAMES.get(speedup.bound) for speedup in speedups]
    return [
        Column("speed-up", list(map(_times, values["speedup"], speedups)), values),
        Column("95% interval", [(speedup and interval_text(speedup)) or NONE for speedup in speedups]),
    ]


def _legend(groups: Sequence[Group]) -> str:
    candidates, seeds = candidates_in(groups), groups[0].seeds
    tunings, chosen = max(group.tunings for group in groups), f"by {candidates[0].planned.rank_by}"
    if tunings > 1:
        each = f" on {seeds // tunings} fresh seeds" if seeds > tunings else " again"
        sentences = [f"Each of {tunings} tunings chose a setting {chosen}, which was trained{each}."]
    elif any(group.is_tuned for group in groups):
        sentences = [f"Settings were chosen {chosen}, then trained on {counted(seeds, 'fresh seed')}."]
    else:
        sentences = [f"Nothing was tuned. Each was trained on {counted(seeds, 'seed')}."]
    are_exact = [candidate.score.is_exact for candidate in candidates if candidate.score]
    if are_exact and all(are_exact):
        sentences.append("Seeds change nothing here, so candidates are ranked without intervals or tests.")
    else:
        luck = "tunings and seeds" if tunings > 1 else "seeds"
        corrected = "p is Holm's" if groups[0].has_earlier_statistics else "corrected for all pairs"
        sentences.append(f"± is a 95% interval over {luck}. Differences are paired by seed, and {corrected}.")
        if any(are_exact):
            sentences.append("Where there is no ±, seeds change nothing.")
    return " ".join([*sentences, "Diverged: in tuning + among the fresh seeds."])


def overall_table(groups: Sequence[Group]) -> TextTable:
    standings = [standing for rivals in standings_of(groups) for standing in rivals]
    columns = key_columns([standing.keys for standing in standings])
    for workload, (group, *_) in by_workload(groups).items():
        cells = [_score_on(standing.entries.get(workload), group.metric) for standing in standings]
        columns.append(Column(f"{workload} {group.metric.heading}", cells))
    ranks = [standing.mean_rank for standing in standings]
    wins = [standing.wins for standing in standings]
    columns += [
        Column("mean rank", [f"{rank:.2f}" if rank else NONE for rank in ranks], {"mean_rank": ranks}),
        Column("wins", list(map(str, wins)), {"wins": wins}),
    ]
    if groups[0].baseline:
        columns += _speedup_columns([standing.speedup for standing in standings])
    note = f"{_WIN} marks a win: a workload on which it is not worse."
    return TextTable(columns, "Candidates by workloads", note)


def _score_on(entry: Candidate | None, metric: Metric) -> str:
    if not (entry and entry.score):
        return NONE
    return metric.format(entry.score.mean) + (_WIN if entry.is_a_win else "")
