"""What a reader needs in order to check a result: the command, the ranges, the versions and the files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from optrun._analysis.candidates import Candidate
from optrun._analysis.keys import RATE, short_key
from optrun._analysis.results import Results
from optrun._base.text import command_of, show
from optrun._report.text_table import Column, TextTable, key_columns
from optrun._store.folder import start_of
from optrun._user_code.inputs import concealed_files_in

_ABOUT_RANGES = "A range that has grown is given as far as any tuning took it."


def tables(results: Results) -> list[TextTable]:
    if not any(candidate.planned.ranges for candidate in results.candidates):
        return [_repeating_table(results)]
    return [_ranges_table(results.candidates), _repeating_table(results)]


def _ranges_table(candidates: Sequence[Candidate]) -> TextTable:
    rows = [(candidate, key) for candidate in candidates for key in _searched_for(candidate)]
    chosen = [[show(choice.planned.swept[key]) for choice in rival.choices] for rival, key in rows]
    columns = {
        "number": [short_key(key, rival.planned.ranges) for rival, key in rows],
        "range": [_range_of(rival, key) for rival, key in rows],
        "grown to": [_growth_of(rival, key) for rival, key in rows],
        "each tuning's choice": list(map(", ".join, chosen)),
    }
    keys = key_columns([rival.keys for rival, _ in rows])
    return TextTable([*keys, *_text_columns(columns)], "Ranges searched", _ABOUT_RANGES)


def _searched_for(candidate: Candidate) -> list[str]:
    if carry := candidate.planned.carry:
        return [RATE] if carry.rate_trials else []
    return list(candidate.planned.ranges)


def _range_of(candidate: Candidate, key: str) -> str:
    if carry := candidate.planned.carry:
        return f"within {carry.rate_span:.3g}× of the carried rate"
    return str(candidate.planned.ranges[key])


def _growth_of(candidate: Candidate, key: str) -> str:
    if candidate.planned.carry:
        return ""
    first = candidate.planned.ranges[key]
    ranges = [first, *(search.ranges.get(key, first) for search in candidate.searches)]
    widest = replace(first, low=min(span.low for span in ranges), high=max(span.high for span in ranges))
    return "" if widest == first else f"{widest.value_of(widest.low)} to {widest.value_of(widest.high)}"


def _repeating_table(results: Results) -> TextTable:
    plan, words = results.folder.plan, start_of(results.folder.path).words
    versions = [pair for trial in results.trials for pair in (trial.summary.versions or {}).items()]
    read = concealed_files_in(plan.inputs)  # a path may come from a variable that holds a secret
    needed = [*plan.config_files, *plan.code_fingerprints, *read, *sorted(plan.file_paths())]
    sources = {rival.planned.tuned_in for rival in results.candidates if rival.planned.tuned_in}
    facts = {
        "Command": command_of(words) if words else "",
        "Versions": ", ".join(f"{name} {version}" for name, version in dict.fromkeys(versions)),
        "Your files": _listed(needed, plan.working_directory) or "None is needed",
        "Settings from": _listed(sorted(sources), plan.working_directory),
    }
    known = {name: text for name, text in facts.items() if text}
    return TextTable(_text_columns({"what": list(known), "was": list(known.values())}), "To repeat it")


def _listed(paths: Sequence[str], folder: str) -> str:
    """Join the paths, each from the folder in which the command ran if it lies there."""
    shown = (Path(path).relative_to(folder) if Path(path).is_relative_to(folder) else path for path in paths)
    return ", ".join(dict.fromkeys(map(str, shown)))


def _text_columns(cells: dict[str, list[str]]) -> list[Column]:
    return [Column(heading, texts, is_text=True) for heading, texts in cells.items()]
