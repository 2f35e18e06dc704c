"""Writes trials as TensorBoard's event files."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from optrun._analysis.keys import FOLDER, describe, keys_in
from optrun._analysis.table import table_of, values_of
from optrun._base.files import replace_file
from optrun._base.text import show
from optrun._store import log
from optrun._store.folder import RunFolder, start_of
from optrun._store.reading import chunks
from optrun._store.summary import Summary
from optrun._store.trial import Trial

_FILE_NAME = "events.out.tfevents.0.optrun"  # always the same, so that exporting again replaces it
_LONGEST_NAME = 60  # characters, which stay within any file system's limit on bytes
Scalars = Iterator[tuple[int, dict[str, float]]]  # steps, and the values of their tags


def export(folders: Sequence[RunFolder], out: Path) -> int:
    """Returns the count of TensorBoard's runs: out/FOLDER/TRIAL."""
    trials = table_of(folders)
    names = [each.path.resolve().name for each in folders]
    if len(set(names)) < len(names):
        names = [f"{place}_{name}" for place, name in enumerate(names)]
    for trial, settings in zip(trials, _settings_of(trials), strict=True):
        run = Path(names[folders.index(trial.folder)], _name_of(trial))
        (out / run).mkdir(parents=True, exist_ok=True)
        writer = RecordWriter(content := io.BytesIO())
        for event in _events(trial, settings, run.as_posix()):
            writer.write(event.SerializeToString())
        replace_file(out / run / _FILE_NAME, content.getvalue())
    return len(trials)


def _name_of(trial: Trial) -> str:
    keys = {key: value for key, value in trial.keys.items() if key != FOLDER}
    parts = [str(trial.number), trial.planned.phase, describe(keys).replace(", ", ",")]
    return re.sub(r"[^\w.,=+\[\]-]", "_", "_".join(filter(None, parts)))[:_LONGEST_NAME].rstrip(".")


def _settings_of(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Each has every key, of one type. TensorBoard's table hides a run whose keys or types differ."""
    rows: list[dict[str, Any]] = [
        values_of(each.planned) | {"status": each.summary.status.value} for each in trials
    ]
    for row, trial in zip(rows, trials, strict=True):
        if trial.planned.phase:
            row["phase"] = trial.planned.phase.value
    settings: list[dict[str, Any]] = [{} for _ in rows]
    for key in keys_in(rows):
        if key.endswith("._target_"):
            continue
        is_numeric = all(type(row.get(key)) in (int, float) and math.isfinite(row[key]) for row in rows)
        for own, row in zip(settings, rows, strict=True):
            own[key] = row[key] if is_numeric else show(row.get(key, "–"))
    return settings


def _events(trial: Trial, settings: dict[str, Any], name: str) -> Iterator[Event]:
    began, summary = start_of(trial.folder.path).time, trial.summary
    step_seconds = (summary.seconds or 0) / max(1, summary.steps)
    yield Event(wall_time=began, file_version="brain.Event:2")
    yield Event(wall_time=began, summary=hparams_pb(settings, trial_id=name, start_time_secs=began))
    for scalars in (_metrics(trial), _probes(trial), _finals(summary)):
        for step, values in scalars:
            event = Event(wall_time=began + (step + 1) * step_seconds, step=step)
            for tag, value in values.items():
                if not math.isnan(value):
                    event.summary.value.add(tag=tag, simple_value=value)
            yield event


def _metrics(trial: Trial) -> Scalars:
    for frame in chunks(trial.log_path):
        steps, tags = frame.pop("step").tolist(), list(frame.columns)
        for step, row in zip(steps, frame.to_numpy(float).tolist(), strict=True):
            yield step, dict(zip(tags, row, strict=True))


def _probes(trial: Trial) -> Scalars:
    for frame in chunks(trial.path / log.PROBES_LOG):
        for step, name, tensor, value in frame[list(log.PROBE_COLUMNS)].itertuples(index=False):
            yield step, {f"{name}/{tensor}" if tensor else name: value}


def _finals(summary: Summary) -> Scalars:
    if finals := {f"final/{name}": value for name, value in summary.metrics.items()}:
        yield summary.steps - 1, finals
