"""Finds the trials whose files cannot be trusted."""

import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from optrun._store import log
from optrun._store.folder import FINISHED, UNFINISHED, RunFolder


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
    if not _is_whole_summary(file := place / "summary.json", folder.plan.rank_by):
        return file if file.exists() or _has_started(folder, number) else None
    if path := _damaged_log(folder, number):
        return path
    if summary["status"] == "completed" and not _is_whole_archive(place / "model.pt"):
        return place / "model.pt"
    return None


def _damaged_log(folder: RunFolder, number: int) -> Path | None:
    """Of a finished trial."""
    summary, metrics = folder.summary(number), folder.log_path(number)
    if summary["status"] in ("completed", "diverged") and not log.reaches(metrics, summary["steps"]):
        return metrics
    probes = folder.log_path(number, log.PROBES_LOG)
    if log.PROBE_BYTES in summary and not log.is_whole_to(probes, summary[log.PROBE_BYTES]):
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


def _is_whole_summary(file: Path, rank_by: str) -> bool:
    with suppress(OSError, ValueError, TypeError, KeyError):
        fields = json.loads(file.read_bytes())
        has_result = isinstance(fields[rank_by], float | int)
        is_known = fields["status"] in (*FINISHED, *UNFINISHED) and isinstance(fields["steps"], int)
        return is_known and (has_result or fields["status"] != "completed")
    return False


def _is_whole_archive(file: Path) -> bool:
    with (
        suppress(OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile),
        zipfile.ZipFile(file) as archive,
    ):
        return archive.testzip() is None
    return False
