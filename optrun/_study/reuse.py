"""`reuse=DIR`: a trial that another folder has finished is copied, and not trained again."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from optrun._base.errors import InputError, listed
from optrun._base.version import VERSION
from optrun._schema.presets import GROUPS, is_import_path, option_values
from optrun._spec.interpolation import texts_in
from optrun._store import runs
from optrun._store.damage import damaged_file
from optrun._store.folder import RunFolder
from optrun._store.kept import Kept
from optrun._store.plan import NOT_OF_THE_SETTING, PlannedTrial
from optrun._store.summary import Status
from optrun._store.trial import Trial, trials_in
from optrun._user_code import inputs, sources
from optrun._user_code.inputs import Kind, PresentState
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


def checked_paths(typed: Sequence[str]) -> list[str]:
    """Return absolute paths, so that a run resumes from anywhere."""
    try:
        return [str(runs.opened(path).path.absolute()) for path in typed]
    except InputError as error:
        raise InputError(f"reuse: {error}") from None


def record_files_in_options(trials: Iterable[PlannedTrial], watch: Watch) -> None:
    """Record the file that any text among the options of the user's code may name, whatever reads it."""
    nodes = (trial.config[group] for trial in trials for group in GROUPS)
    named = {
        (sources.top_of(node["_target_"]), text)
        for node in nodes
        if is_import_path(node["_target_"])
        for text in texts_in(option_values(node))
    }
    for owner, text in sorted(named):
        watch.record(owner, Kind.OPTION, text)


def _identity(trial: PlannedTrial) -> str:
    """Return a text that is equal for trials that write the same files."""
    values = trial.values()
    return trial.setting_key() + json.dumps([values[key] for key in NOT_OF_THE_SETTING])


class Reuse:
    """Finds trials to copy. A folder that has gone since the run began has nothing to give."""

    def __init__(self, paths: Sequence[str], present: PresentState) -> None:
        self.sources: dict[str, list[Trial]] = {}
        self.present, self.fingerprints = present, cache(sources.fingerprints)
        self._what_changed = cache(self._find_change)
        for path in paths:
            try:
                folder = RunFolder.open(Path(path))
            except InputError:
                continue
            for trial in trials_in(folder):
                self.sources.setdefault(_identity(trial.planned), []).append(trial)

    def find(self, trials: Sequence[PlannedTrial], numbers: Iterable[int]) -> dict[int, Trial]:
        if not self.sources:
            return {}
        found = {}
        for number in numbers:
            equal = self.sources.get(_identity(trials[number]), ())
            usable = (source for source in equal if not self._why_unusable(source, trials[number]))
            if source := next(usable, None):
                found[number] = source
        return found

    def _why_unusable(self, source: Trial, trial: PlannedTrial) -> str | None:
        """Say why a trial with the right settings and data cannot be copied."""
        if not source.status.has_result:
            return "the trials with these settings failed, or are not finished"
        versions = source.summary.versions or {}
        if (version := versions.get("optrun")) != VERSION:
            return _by_another_version(version)
        if change := self._what_changed(source.folder, tuple(source.planned.user_code)):
            return change
        # The process that trained it may have been another machine's, or older than an installation.
        for name in ("torch", "numpy"):
            used, library = versions.get(name, ""), self.present.libraries.named(name)
            if library and used.partition("+")[0] != library.version.partition("+")[0]:
                return f"{name} {used} trained them, and this is {library.version}"
        if damaged := damaged_file(source):
            return f"{damaged} is lost or damaged"
        if not set(trial.config["train"]["keep_at"]) <= set(source.planned.config["train"]["keep_at"]):
            return "they did not keep the states of train.keep_at"
        if trial.keeps_last_state and not source.planned.keeps_last_state:
            return "they did not keep their last state. To do without it, add train.keep_last=false"
        return None

    def _find_change(self, folder: RunFolder, paths: tuple[str, ...]) -> str | None:
        """Say why the folder's trials with these import paths might give other results now."""
        before, now = folder.plan.code_fingerprints, self.fingerprints(paths)
        if changed := [name for name in now if before.get(name) != now[name]]:
            return _CHANGED[Kind.MODULE].format(listed(changed))
        needed = inputs.needed_by(folder.plan.inputs, paths)
        recorded = [entry for found in needed.values() for entry in found.items()]
        states = [(*inputs.split_key(key), state) for key, state in recorded]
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
            equal = self.sources.get(_identity(trial))
            if equal and (reason := self._why_unusable(equal[0], trial)):
                return reason
        theirs = [(source, source.planned.values()) for source, *_ in self.sources.values()]
        ours = [trial.values() for trial in trials[:: max(1, len(trials) // _MOST_COMPARED)]]
        pairs = ((_differing(new, values), source) for new in ours for source, values in theirs)
        keys, nearest = min(pairs, key=lambda pair: len(pair[0]))
        version = (nearest.summary.versions or {}).get("optrun", VERSION)
        if version != VERSION:
            return _by_another_version(version)
        if not keys:
            has_that_data = any(
                trial.data_fingerprint == nearest.planned.data_fingerprint for trial in trials
            )
            return "the file that they start from has changed" if has_that_data else "the data has changed"
        return f"no settings are equal. The nearest differ in {listed(keys, _MOST_KEYS)}"


def _by_another_version(version: str | None) -> str:
    return f"optrun {version} trained them, and this is {VERSION}"


def _differing(first: dict[str, object], second: dict[str, object]) -> list[str]:
    """Return the keys whose values differ. Where a group's choice does, its options go unnamed."""
    in_both = first.keys() & second.keys()
    keys = [key for key in first | second if key not in in_both or first[key] != second[key]]
    groups = [key.removesuffix("._target_") for key in keys if key.endswith("._target_")]
    return groups + [key for key in keys if key.partition(".")[0] not in groups]


def copy(source: Trial, folder: RunFolder, number: int, kept_steps: Iterable[int]) -> None:
    """Copy the summary last, so that a copy which is cut short is not taken for a finished trial."""
    folder.copy_logs(number, source.path)
    for step in kept_steps:
        if (file := Kept(source.path, step).file).exists():
            Kept(folder.trial_path(number), step).write(file.read_bytes())
    weights = (source.path / "model.pt").read_bytes() if source.status is Status.COMPLETED else None
    summary = replace(source.summary, reused_from=str(source.path))
    folder.finish_trial(number, summary, weights, traceback=None)
