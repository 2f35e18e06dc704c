"""Reads a trial's logs, also while they are written: whole, or thinned for a figure."""

import codecs
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from optrun._store.log import LARGEST, PROBE_COLUMNS, PROBES_LOG

_CHUNK_BYTES = 2**20
# Before 3.1, pandas rounds the last digits unless it is asked not to. Since then, asking is deprecated.
_EVERY_DIGIT = {"float_precision": "round_trip"} if pd.__version__.startswith(("2.", "3.0.")) else {}
# A tensor may be called 0, and a rule may log the name `nan`.
_FOR_PROBES = {"dtype": {"name": str, "tensor": str}, "keep_default_na": False, "na_values": {"value": [""]}}


class Curve(NamedTuple):
    steps: np.ndarray
    values: np.ndarray
    last: float  # as it was logged


Curves = dict[tuple[str, str], Curve]  # by name and tensor, which is empty for the whole model


def chunks(path: Path) -> Iterator[pd.DataFrame]:
    """Yield one part of a log after another, so that memory need not grow with it. A lost log has none."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        header = file.readline()
        if not header.removeprefix(codecs.BOM_UTF8).startswith(b"step,"):
            return
        while chunk := file.read(_CHUNK_BYTES) + file.readline():
            lines = chunk[: chunk.rfind(b"\n") + 1]  # a line without its end is still being written
            if b"\0" in lines:  # which is what a power cut leaves
                lines = b"".join(line for line in io.BytesIO(lines) if b"\0" not in line)
            if (frame := _parsed(header + lines, path.name == PROBES_LOG)) is not None:
                yield frame


def _parsed(content: bytes, is_probes: bool) -> pd.DataFrame | None:
    options: dict[str, Any] = _EVERY_DIGIT | (_FOR_PROBES if is_probes else {})
    try:
        frame = pd.read_csv(
            io.BytesIO(content),
            index_col=False,
            on_bad_lines="skip",
            encoding_errors="replace",
            low_memory=False,
            **options,
        )
    except ValueError:
        return None
    if not set(PROBE_COLUMNS if is_probes else ["step"]) <= set(frame.columns):
        return None
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "if" and name not in options.get("dtype", ()):
            frame[name] = pd.to_numeric(frame[name], errors="coerce")  # a damaged cell leaves a gap
    if frame["step"].dtype.kind != "i":
        frame = frame[frame["step"].abs() < 2**53].astype({"step": "int64"})
    return frame if len(frame) else None


def read_curves(path: Path, points: int) -> Curves:
    """Return each column or probe, averaged down to at most twice `points` values."""
    series: dict[tuple[str, str], _Thinned] = {}
    for frame in chunks(path):
        for key, pairs in _pairs_in(frame, is_probes=path.name == PROBES_LOG):
            thinned = series.setdefault(key, _Thinned(points, average=key != ("lr", "")))
            thinned.add(pairs[:, np.abs(pairs[1]) < LARGEST])
    return {key: thinned.result() for key, thinned in series.items() if thinned.last.size}


def _pairs_in(frame: pd.DataFrame, is_probes: bool) -> Iterator[tuple[tuple[str, str], np.ndarray]]:
    """Yield the steps and the values of each curve."""
    if is_probes:
        pairs = frame[["step", "value"]].to_numpy(float).T
        places: dict[Any, Any] = frame.groupby(["name", "tensor"], sort=False).indices
        for key, rows in sorted(places.items(), key=lambda pair: pair[1][0]):
            yield key, pairs[:, rows]
        return
    columns = dict(zip(frame.columns, frame.to_numpy(float).T, strict=True))
    steps = columns.pop("step")
    for name, values in columns.items():
        yield (name, ""), np.stack([steps, values])


def read_rows(path: Path, names: Sequence[str], in_full: int) -> np.ndarray:
    """Return these columns as they were logged: the first `in_full` rows, then ever fewer, and the last."""
    kept, last, count = [], np.empty((0, len(names))), 0
    for frame in chunks(path):
        rows = frame.reindex(columns=list(names)).to_numpy(float)
        numbers = count + np.arange(len(rows))
        strides = 2 ** np.ceil(np.log2(numbers // in_full + 1))
        is_drawable = (np.abs(rows) < LARGEST).all(1)
        kept.append(rows[is_drawable & (numbers % strides == 0)])
        last = np.vstack([last, rows[is_drawable]])[-1:]
        count += len(rows)
    return np.vstack([*kept, last if count > in_full else last[:0]])


class _Thinned:
    """Bins of (step, value) whose width doubles whenever there are too many."""

    def __init__(self, points: int, average: bool) -> None:
        self.points, self.average, self.width = points, average, 1
        self.bins = self.pending = self.last = np.empty((2, 0))

    def _bin(self, pairs: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        whole = pairs.shape[1] // width * width
        grouped = pairs[:, :whole].reshape(2, -1, width)
        return grouped.mean(2) if self.average else grouped[:, :, 0], pairs[:, whole:]

    def add(self, pairs: np.ndarray) -> None:
        self.last = pairs[:, -1:] if pairs.size else self.last
        binned, self.pending = self._bin(np.hstack([self.pending, pairs]), self.width)
        self.bins = np.hstack([self.bins, binned])
        while self.bins.shape[1] > 2 * self.points:
            self.bins, self.width = self._bin(self.bins, 2)[0], self.width * 2

    def result(self) -> Curve:
        # A rate ends on its true last value; an averaged curve would only gain a noisy one.
        steps, values = self.bins if self.average or self.width == 1 else np.hstack([self.bins, self.last])
        return Curve(steps, values, self.last[1, 0])
