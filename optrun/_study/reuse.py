"""`reuse=DIR`: a trial that another folder has finished is copied, and not trained again."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from optrun._base.errors import InputError, listed
from optrun._base.files import replace_file
from optrun._base.version import VERSION
from optrun._schema.presets import GROUPS, is_import_path, option_values
from optrun._store import runs
from optrun._store.damage import damaged_file
from optrun._store.folder import RunFolder
from optrun._store.log import LOGS
from optrun._store.plan import NOT_OF_THE_SETTING, PlannedTrial
from optrun._user_code import inputs, sources
from optrun._user_code.inputs import Inputs, Kind, PresentState
from optrun._user_code.watching import Watch

_MOST_KEYS = 4
_MOST_COMPARED = 20  # new trials, in looking for the nearest old one
_CHANGED = {
    Kind.PLATFORM: "{} has changed",
    Kind.MODULE: "your code ({}) has changed",
    Kind.IMPORT: "{} has been installed or removed",
    Kind.LIBRARY: "the package {} has changed",
    Kind.PLACE: "your code has moved, and may read other files there",
    Kind.VARIABLE: "the environment that your code reads ({}) has changed",
}


class Source(NamedTuple):
    folder: RunFolder
    number: int

    @property
    def trial(self) -> PlannedTrial:
        return self.folder.plan.trials[self.number]

    @property
    def inputs(self) -> Inputs:
        return inputs.needed_by(self.folder.plan.inputs, self.folder.plan.import_paths([self.number]))


def checked_paths(typed: Sequence[str]) -> list[str]:
    """Absolute, so that a run resumes from anywhere."""
    try:
        return [str(runs.opened(each).path.absolute()) for each in typed]
    except InputError as error:
        raise InputError(f"reuse: {error}") from None


def record_files_in_options(trials: Iterable[PlannedTrial], watch: Watch) -> None:
    """Record the file that any text among the options of the user's code may name, whatever reads it."""
    nodes = (trial.config[group] for trial in trials for group in GROUPS)
    named = {
        (sources.top_of(node["_target_"]), text)
        for node in nodes
        if is_import_path(node["_target_"])
        for text in _texts_in(option_values(node))
    }
    for owner, text in sorted(named):
        watch.record(owner, Kind.OPTION, text)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def _identity(trial: PlannedTrial) -> str:
    """Return a text that is equal for trials that write the same files."""
    values = trial.values()
    return trial.setting_key() + json.dumps([values[key] for key in NOT_OF_THE_SETTING])


class Reuse:
    """It only reads the folders. One that has gone since the run began has nothing to give."""

    def __init__(self, paths: Sequence[str], present: PresentState) -> None:
        self.sources: dict[str, list[Source]] = {}
        self.present, self.fingerprints = present, cache(sources.fingerprints)
        self._what_changed = cache(self._find_change)
        for path in paths:
            try:
                folder = RunFolder.open(Path(path))
            except InputError:
                continue
            for number, trial in enumerate(folder.plan.trials):
                self.sources.setdefault(_identity(trial), []).append(Source(folder, number))

    def find(self, trials: Sequence[PlannedTrial], numbers: Iterable[int]) -> dict[int, Source]:
        if not self.sources:
            return {}
        found = {}
        for number in numbers:
            equal = self.sources.get(_identity(trials[number]), ())
            if usable := next((each for each in equal if not self._why_unusable(each)), None):
                found[number] = usable
        return found

    def _why_unusable(self, source: Source) -> str | None:
        """Of a trial with the right settings and data."""
        folder, number = source
        summary = folder.summary(number)
        if summary.status not in ("completed", "diverged"):
            return "the trials with these settings failed, or are not finished"
        if (version := (summary.versions or {}).get("optrun")) != VERSION:
            return _by_another_version(version)
        if change := self._what_changed(folder, tuple(folder.plan.import_paths([number]))):
            return change
        # The process that trained it may have been another machine's, or older than an installation.
        for name in ("torch", "numpy"):
            used, library = (summary.versions or {}).get(name, ""), self.present.libraries.named(name)
            if library and used.partition("+")[0] != library.version.partition("+")[0]:
                return f"{name} {used} trained them, and this is {library.version}"
        if damaged := damaged_file(folder, number):
            return f"{damaged} is lost or damaged"
        return None

    def _find_change(self, folder: RunFolder, paths: tuple[str, ...]) -> str | None:
        """Say why the folder's trials with these import paths might give other results now."""
        before, now = folder.plan.code_fingerprints, self.fingerprints(paths)
        if changed := [name for name in now if before.get(name) != now[name]]:
            return _CHANGED[Kind.MODULE].format(listed(changed))
        needed = inputs.needed_by(folder.plan.inputs, paths)
        states = [
            (*inputs.split_key(key), state) for found in needed.values() for key, state in found.items()
        ]
        # A module that only the folder's other trials import may change, though it is in the same package.
        computes_imports = any(kind is Kind.ANY_MODULE for kind, _, _ in states)
        unused = set() if computes_imports else before.keys() - now.keys()
        for kind, name, state in states:
            if kind is Kind.UNSEEN:
                return name
            present = self.present.state(kind, name)
            is_unused = kind is Kind.MODULE and name in unused and present != inputs.ABSENT
            if present != state and not is_unused:
                return _CHANGED.get(kind, "{}, which your code reads, has changed").format(name)
        return None

    def why_none(self, trials: Sequence[PlannedTrial]) -> str:
        for trial in trials:
            if equal := self.sources.get(_identity(trial)):
                return self._why_unusable(equal[0]) or "they were not finished in time"
        old = [each[0] for each in self.sources.values()]
        if not old:
            return "the folders are gone"
        theirs = [(source, source.trial.values()) for source in old]
        ours = [trial.values() for trial in trials[:: max(1, len(trials) // _MOST_COMPARED)]]
        pairs = ((_differing(new, settings), source) for new in ours for source, settings in theirs)
        keys, nearest = min(pairs, key=lambda pair: len(pair[0]))
        version = (nearest.folder.summary(nearest.number).versions or {}).get("optrun", VERSION)
        if version != VERSION:
            return _by_another_version(version)
        if not keys:
            return "the data has changed"
        return f"no settings are equal. The nearest differ in {listed(keys, _MOST_KEYS)}"


def _by_another_version(version: str | None) -> str:
    return f"optrun {version} trained them, and this is {VERSION}"


def _differing(first: dict[str, object], second: dict[str, object]) -> list[str]:
    """Where a choice differs, its options go unnamed."""
    keys = [
        key for key in first | second if key not in first or key not in second or first[key] != second[key]
    ]
    groups = [key.removesuffix("._target_") for key in keys if key.endswith("._target_")]
    return groups + [key for key in keys if key.partition(".")[0] not in groups]


def copy(source: Source, folder: RunFolder, number: int) -> None:
    """The summary comes last, so a copy that is cut short is not taken for a finished trial."""
    origin, summary = source.folder.trial_path(source.number), source.folder.summary(source.number)
    for name in LOGS:
        if (origin / name).exists():
            replace_file(folder.log_path(number, name), (origin / name).read_bytes())
    weights = (origin / "model.pt").read_bytes() if summary.status == "completed" else None
    folder.finish_trial(number, replace(summary, reused_from=str(origin)), weights, traceback=None)
