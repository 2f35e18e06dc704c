"""`reuse=DIR`: a trial that another folder has finished is copied, and not trained again."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from optrun import _user_code
from optrun._errors import InputError, listed
from optrun._files import replace_file
from optrun._results import runs
from optrun._results.damage import damaged_file
from optrun._results.folder import RunFolder
from optrun._results.log import LOGS
from optrun._results.plan import Trial
from optrun._version import VERSION

_MOST_KEYS = 4
_MOST_COMPARED = 20  # new trials, in looking for the nearest old one


class Source(NamedTuple):
    folder: RunFolder
    number: int

    @property
    def trial(self) -> Trial:
        return self.folder.plan.trials[self.number]


def checked_paths(typed: Sequence[str]) -> list[str]:
    """Absolute, so that a run resumes from anywhere."""
    try:
        return [str(runs.opened(each).path.absolute()) for each in typed]
    except InputError as error:
        raise InputError(f"reuse: {error}") from None


class Reuse:
    """It only reads the folders. One that has gone since the run began has nothing to give."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.sources: dict[str, list[Source]] = {}
        self.fingerprints = cache(_user_code.fingerprints)
        for path in paths:
            try:
                folder = RunFolder.open(Path(path))
            except InputError:
                continue
            for number, trial in enumerate(folder.plan.trials):
                self.sources.setdefault(trial.identity(), []).append(Source(folder, number))

    def find(self, trials: Sequence[Trial], numbers: Iterable[int]) -> dict[int, Source]:
        if not self.sources:
            return {}
        found = {}
        for number in numbers:
            equal = self.sources.get(trials[number].identity(), ())
            if usable := next((each for each in equal if not self._why_unusable(each)), None):
                found[number] = usable
        return found

    def _why_unusable(self, source: Source) -> str | None:
        """Of a trial with the right settings and data."""
        folder, number = source
        summary = folder.summary(number)
        if summary["status"] not in ("completed", "diverged"):
            return "the trials with these settings failed, or are not finished"
        if (version := (summary["versions"] or {}).get("optrun")) != VERSION:
            return _by_another_version(version)
        paths = tuple(folder.plan.import_paths([number]))
        if any(each.startswith("__main__.") for each in paths):
            return "code in the main program cannot be checked for changes"
        before = folder.plan.code_fingerprints
        if changed := [name for name, now in self.fingerprints(paths).items() if before.get(name) != now]:
            return f"your code ({', '.join(changed)}) has changed"
        if damaged := damaged_file(folder, number):
            return f"{damaged} is lost or damaged"
        return None

    def why_none(self, trials: Sequence[Trial]) -> str:
        for trial in trials:
            if equal := self.sources.get(trial.identity()):
                return self._why_unusable(equal[0]) or "they were not finished in time"
        old = [each[0] for each in self.sources.values()]
        if not old:
            return "the folders are gone"
        theirs = [(source, source.trial.settings()) for source in old]
        ours = [trial.settings() for trial in trials[:: max(1, len(trials) // _MOST_COMPARED)]]
        pairs = ((_differing(new, settings), source) for new in ours for source, settings in theirs)
        keys, nearest = min(pairs, key=lambda pair: len(pair[0]))
        version = (nearest.folder.summary(nearest.number)["versions"] or {}).get("optrun", VERSION)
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
    weights = (origin / "model.pt").read_bytes() if summary["status"] == "completed" else None
    folder.finish_trial(number, summary | {"reused_from": str(origin)}, weights, traceback=None)


def account(folder: RunFolder) -> str | None:
    """How many trials were copied, for the end of a run."""
    if not folder.plan.reuse:
        return None
    count = sum("reused_from" in folder.summary(number) for number in range(len(folder.plan.trials)))
    return f"{count:,} of {len(folder.plan.trials):,} trials, from {', '.join(folder.plan.reuse)}"
