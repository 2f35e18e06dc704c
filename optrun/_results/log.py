"""metrics.csv: its rows as training writes them, and its curves as figures need them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from optrun._metrics import TRAIN_LOSS, VALIDATION

COLUMNS = ("step", "lr", TRAIN_LOSS.name, *(each.name for each in VALIDATION))
NORMS = ("grad_norm", "update_norm", "weight_norm")
LARGEST = 1e30  # a log axis cannot be drawn up to the end of the floats
METRICS_LOG, PROBES_LOG = "metrics.csv", "probes.csv"
LOGS = (METRICS_LOG, PROBES_LOG)  # in the order in which a checkpoint has their sizes
PROBE_BYTES = "probe_bytes"  # in a summary. The rows of probes.csv do not show whether it is whole
PROBE_COLUMNS = ("step", "name", "tensor", "value")
_CHUNK_BYTES = 2**20
Curves = dict[str, tuple[np.ndarray, np.ndarray]]  # the steps and the values of each column


def headers(further_columns: Sequence[str], is_probed: bool) -> dict[str, str]:
    """The first line of each of a trial's logs."""
    columns = {METRICS_LOG: (*COLUMNS, *further_columns)}
    if is_probed:
        columns[PROBES_LOG] = PROBE_COLUMNS
    return {name: ",".join(each) + "\n" for name, each in columns.items()}


def format_rows(
    steps: Sequence[int], start: int, rates: Sequence[float], measures: np.ndarray, score: Mapping[str, Any]
) -> str:
    """`rates` and `measures` (the loss and further columns) begin at `start`. `score` is the last step's."""
    if not steps:
        return ""
    losses = measures[:, 0].tolist()
    heads = [f"{step},{rates[step - start]!r},{losses[step - start]!r}" for step in steps]
    unscored = "," * len(VALIDATION)
    scored = "".join(f",{score[each.name]!r}" if each.name in score else "," for each in VALIDATION)
    lines = [head + unscored for head in heads[:-1]] + [heads[-1] + scored]
    if measures.shape[1] > 1:
        further = (",".join(map(repr, measures[step - start, 1:].tolist())) for step in steps)
        lines = [f"{line},{cells}" for line, cells in zip(lines, further, strict=True)]
    return "\n".join(lines) + "\n"


def reaches(path: Path, steps: int) -> bool:
    """Whether a finished trial's log is whole."""
    with suppress(FileNotFoundError):
        return _last_row(path, path.stat().st_size).startswith(b"%d," % (steps - 1)) and _has_header(path)
    return False


def is_whole_to(path: Path, size: int) -> bool:
    with suppress(FileNotFoundError):
        return bool(_last_row(path, size)) and _has_header(path)
    return False


def _has_header(path: Path) -> bool:
    expected = ",".join(PROBE_COLUMNS if path.name == PROBES_LOG else COLUMNS)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(expected)) == expected


def _last_row(path: Path, size: int) -> bytes:
    """Of the first `size` bytes. Empty if they are cut short, or hold the NULs that a power cut leaves."""
    tail = b""
    with path.open("rb") as file:
        while chunk := file.read(min(_CHUNK_BYTES, size - file.tell())):
            if b"\0" in chunk:
                return b""
            tail = tail[-_CHUNK_BYTES:] + chunk
        is_whole = file.tell() == size and tail.endswith(b"\n")
    return tail[:-1].rpartition(b"\n")[2] if is_whole else b""


def read_curves(path: Path, points: int) -> Curves:
    """Each column, averaged down to at most twice `points` values. Memory does not grow with the file."""
    series = {name: _Thinned(points, average=name != "lr") for name in (*COLUMNS[1:], *NORMS)}
    for columns in _chunks(path, needed=["step"]):
        steps = _floats(columns["step"])
        for name in series.keys() & columns.keys():
            values = _floats(columns[name])
            series[name].add(np.stack([steps, values])[:, np.abs(steps + values) < LARGEST])
    return {name: thinned.result() for name, thinned in series.items() if thinned.last.size}


def read_rows(path: Path, names: Sequence[str], in_full: int) -> np.ndarray:
    """These columns as they were logged: the first `in_full` rows, then ever fewer, and the last."""
    kept, last, count = [], np.empty((0, len(names))), 0
    for columns in _chunks(path, needed=names):
        rows = np.stack([_floats(columns[name]) for name in names], 1)
        numbers = count + np.arange(len(rows))
        strides = 2 ** np.ceil(np.log2(numbers // in_full + 1))
        is_drawable = (np.abs(rows) < LARGEST).all(1)
        kept.append(rows[is_drawable & (numbers % strides == 0)])
        last = np.vstack([last, rows[is_drawable]])[-1:]
        count += len(rows)
    return np.vstack([*kept, last if count > in_full else last[:0]])


def _chunks(path: Path, needed: Sequence[str]) -> Iterator[dict[str, Sequence[str]]]:
    """The cells of each column, for one part of the file after another."""
    try:
        file = path.open(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return
    with file:
        names = file.readline().strip().split(",")
        while set(needed) <= set(names) and (lines := file.readlines(_CHUNK_BYTES)):
            # A line without its end is still being written, or was torn.
            rows = [
                row for line in lines if line[-1] == "\n" and len(row := line[:-1].split(",")) == len(names)
            ]
            if rows:
                yield dict(zip(names, zip(*rows, strict=True), strict=True))


def _floats(cells: Sequence[str]) -> np.ndarray:
    try:
        return np.array([float(cell) if cell else math.nan for cell in cells])
    except ValueError:  # a damaged stretch leaves a gap
        return np.full(len(cells), math.nan)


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

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        # A rate ends on its true last value; an averaged curve would only gain a noisy one.
        pairs = self.bins if self.average or self.width == 1 else np.hstack([self.bins, self.last])
        return pairs[0], pairs[1]
