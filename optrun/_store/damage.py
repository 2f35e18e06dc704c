"""Finds the trials whose files cannot be trusted."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from optrun._store import log
from optrun._store.folder import RunFolder
from optrun._store.summary import Status


def damaged_trials(folder: RunFolder) -> dict[int, Path]:
    """A lost or damaged file of each. The log of an unfinished trial is checked with its checkpoint."""
    found = {number: damaged_file(folder, number) for number in range(len(folder.plan.trials))}
    return {number: path for number, path in found.items() if path}


def lost_descriptions(folder: RunFolder) -> dict[int, Path]:
    """For each trial, a lost one of the files that can be written again without training."""
    found = {}
    for number, trial in enumerate(folder.plan.trials):
        names = [
            ".hydra/config.yaml",
            ".hydra/overrides.yaml",
            *(["encoding.json"] if trial.has_encoding else []),
        ]
        for path in (folder.trial_path(number) / name for name in names):
            if folder.has_trial(number) and not (path.is_file() and path.read_bytes()[-1:].strip(b"\0")):
                found[number] = path
    return found


def damaged_file(folder: RunFolder, number: int) -> Path | None:
    place, summary = folder.trial_path(number), folder.summary(number)
    is_completed = summary.status is Status.COMPLETED
    if not folder.stored_summary(number) or (is_completed and folder.plan.rank_by not in summary.metrics):
        file = place / "summary.json"
        return file if file.exists() or _has_started(folder, number) else None
    if path := _damaged_log(folder, number):
        return path
    if is_completed and not _is_whole_archive(place / "model.pt"):
        return place / "model.pt"
    return None


def _damaged_log(folder: RunFolder, number: int) -> Path | None:
    """Of a finished trial."""
    summary, metrics = folder.summary(number), folder.log_path(number)
    if summary.status.has_result and not log.reaches(metrics, summary.steps):
        return metrics
    probes = folder.log_path(number, log.PROBES_LOG)
    if summary.probe_bytes and not log.is_whole_to(probes, summary.probe_bytes):
        return probes
    return None


def about_damaged_logs(folders: Sequence[RunFolder]) -> str | None:
    """For those who read the logs, and would not see what is missing."""
    found = (_damaged_log(each, number) for each in folders for number in range(len(each.plan.trials)))
    if not (paths := list(filter(None, found))):
        return None
    more = f" (and {len(paths) - 1:,} more)" if len(paths) > 1 else ""
    return (
        f"{paths[0]}{more} is lost, cut short or edited, so rows may be missing. optrun resume repairs that."
    )


def _has_started(folder: RunFolder, number: int) -> bool:
    """Summaries are first written in order, so one that is missing before another was lost."""
    last = len(folder.plan.trials) - 1
    return folder.is_done or folder.log_path(number).exists() or folder.has_trial(last)


def _is_whole_archive(file: Path) -> bool:
    with (
        suppress(OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile),
        zipfile.ZipFile(file) as archive,
    ):
        return archive.testzip() is None
    return False
