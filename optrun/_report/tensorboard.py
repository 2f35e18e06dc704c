"""Writes trials as TensorBoard's event files."""

import io
import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from optrun._analysis.keys import FOLDER, describe, keys_in, without
from optrun._analysis.table import table_of, values_of
from optrun._base.files import replace_file
from optrun._base.text import show
from optrun._store import log
from optrun._store.folder import RunFolder, start_of
from optrun._store.reading import chunks
from optrun._store.trial import Trial

_EVENTS = "events.out.tfevents.{}.optrun"
_SOURCE = ".optrun-source"  # names the run folder that the runs beside it came from
_LONGEST_NAME = 60  # characters, which stay within any file system's limit on bytes


def export(folders: Sequence[RunFolder], out: Path) -> int:
    """Write a run out/FOLDER/TRIAL for each trial, in place of those that it had. Return their count."""
    trials = table_of(folders)
    homes = {folder: _home_of(folder, out) for folder in folders}
    runs = [homes[trial.folder] / _name_of(trial) for trial in trials]
    for trial, settings, run in zip(trials, _hparams_of(trials), runs, strict=True):
        writer = RecordWriter(content := io.BytesIO())
        for event in _events(trial, settings, run.relative_to(out).as_posix()):
            writer.write(event.SerializeToString())
        _write_run(run, content.getvalue())
    exported = {run for folder, home in homes.items() for run in _runs_of(folder, home)}
    for run in exported.difference(runs):
        for file in run.glob(_EVENTS.format("*")):
            file.unlink()
        with suppress(OSError):  # it holds files of someone else's
            run.rmdir()
    return len(trials)


def _write_run(run: Path, content: bytes) -> None:
    """Write under a later name, since a running TensorBoard never sees a file that was replaced."""
    older = sorted(run.glob(_EVENTS.format("*")))
    if older and older[-1].read_bytes() == content:
        return
    run.mkdir(exist_ok=True)
    replace_file(run / _EVENTS.format(time.time_ns()), content)
    for file in older[:-1]:
        file.unlink()
    if older:  # TensorBoard's reader in Python stops for good if the file that it is at disappears
        older[-1].write_bytes(b"")


def _home_of(folder: RunFolder, out: Path) -> Path:
    """Return the place for a folder's runs: its name, with a number if another folder has taken that."""
    source = folder.path.resolve().parent if folder.is_part_of_a_sweep else folder.path.resolve()
    relative = os.fsencode(os.path.relpath(source, out.resolve()))  # which holds if both move together
    for attempt in count(1):
        home = out / (source.name if attempt == 1 else f"{source.name}_{attempt}")
        if not (home / _SOURCE).exists() or (home / _SOURCE).read_bytes() == relative:
            break
    home.mkdir(parents=True, exist_ok=True)
    replace_file(home / _SOURCE, relative)
    return home


def _runs_of(folder: RunFolder, home: Path) -> list[Path]:
    """Return the runs that were exported from a folder. One trial of a sweep leaves the others alone."""
    runs = [file.parent for file in home.glob(f"*/{_EVENTS.format('*')}")]
    if not folder.is_part_of_a_sweep:
        return runs
    return [run for run in runs if run.name.partition("_")[0] == folder.path.resolve().name]


def _name_of(trial: Trial) -> str:
    number = trial.path.resolve().name if trial.folder.is_part_of_a_sweep else str(trial.number)
    parts = [number, trial.planned.phase, describe(without(trial.keys, FOLDER)).replace(", ", ",")]
    return re.sub(r"[^\w.,=+\[\]-]", "_", "_".join(filter(None, parts)))[:_LONGEST_NAME].rstrip(".")


def _hparams_of(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Give each trial every key, in one type. TensorBoard hides a run whose keys or types differ."""
    rows: list[dict[str, Any]] = []
    for trial in trials:
        rows.append(values_of(trial.planned) | {"status": trial.status} | trial.comparison_keys)
    all_settings: list[dict[str, Any]] = [{} for _ in rows]
    for key in (key for key in keys_in(rows) if not key.endswith("._target_")):
        is_numeric = all(type(row.get(key)) in (int, float) and math.isfinite(row[key]) for row in rows)
        for settings, row in zip(all_settings, rows, strict=True):
            settings[key] = row[key] if is_numeric else show(row.get(key, "–"))
    return all_settings


def _events(trial: Trial, settings: dict[str, Any], name: str) -> Iterator[Event]:
    began, summary = start_of(trial.folder.path).time, trial.summary
    step_seconds = (summary.seconds or 0) / max(1, summary.steps)
    yield Event(wall_time=began, file_version="brain.Event:2")
    # This makes a running TensorBoard forget the steps that it has read before.
    yield Event(wall_time=began, step=0, session_log=SessionLog(status=SessionLog.START))
    hparams = hparams_pb(settings, trial_id=name, start_time_secs=began)
    plugin = hparams.value[0].metadata.plugin_data  # its settings come in another order in each process
    plugin.content = HParamsPluginData.FromString(plugin.content).SerializeToString(deterministic=True)
    yield Event(wall_time=began, summary=hparams)
    for step, values in _scalars(trial):
        event = Event(wall_time=began + (step + 1) * step_seconds, step=step)
        for tag, value in values.items():
            if not math.isnan(value):
                event.summary.value.add(tag=tag, simple_value=value)
        yield event


def _scalars(trial: Trial) -> Iterator[tuple[int, dict[str, float]]]:
    """Yield steps with the values of their tags: the metrics, then the probes, then the final results."""
    for frame in chunks(trial.log_path):
        steps, tags = frame.pop("step").tolist(), list(frame.columns)
        for step, row in zip(steps, frame.to_numpy(float).tolist(), strict=True):
            yield step, dict(zip(tags, row, strict=True))
    for frame in chunks(trial.path / log.PROBES_LOG):
        for step, name, tensor, value in frame[list(log.PROBE_COLUMNS)].itertuples(index=False):
            yield step, {f"{name}/{tensor}" if tensor else name: value}
    if metrics := trial.summary.metrics:
        yield trial.summary.steps - 1, {f"final/{name}": value for name, value in metrics.items()}
