"""A trial's logs as training writes them, and whether they are whole. `reading.py` reads them."""

from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from optrun._schema.metrics import TRAIN_LOSS, VALIDATION

COLUMNS = ("step", "lr", TRAIN_LOSS.name, *(metric.name for metric in VALIDATION))
METRICS_LOG, PROBES_LOG = "metrics.csv", "probes.csv"
LOGS = (METRICS_LOG, PROBES_LOG)  # in the order in which a checkpoint has their sizes
PROBE_COLUMNS = ("step", "name", "tensor", "value")
LARGEST = 1e30  # of the values that are drawn: a log axis cannot reach the end of the floats
_CHUNK_BYTES = 2**20


def headers(further_columns: Sequence[str], is_probed: bool) -> dict[str, str]:
    """Return the first line of each of a trial's logs."""
    columns = {METRICS_LOG: (*COLUMNS, *further_columns)}
    if is_probed:
        columns[PROBES_LOG] = PROBE_COLUMNS
    return {name: ",".join(names) + "\n" for name, names in columns.items()}


def format_rows(
    steps: Sequence[int], start: int, rates: Sequence[float], measures: np.ndarray, score: Mapping[str, Any]
) -> str:
    """Return the rows of these steps. `rates` and `measures` begin at `start`; `score` is the last step's."""
    if not steps:
        return ""
    losses = measures[:, 0].tolist()
    heads = [f"{step},{rates[step - start]!r},{losses[step - start]!r}" for step in steps]
    unscored = "," * len(VALIDATION)
    scored = "".join(f",{score[metric.name]!r}" if metric.name in score else "," for metric in VALIDATION)
    lines = [head + unscored for head in heads[:-1]] + [heads[-1] + scored]
    if measures.shape[1] > 1:
        further = (",".join(map(repr, measures[step - start, 1:].tolist())) for step in steps)
        lines = [f"{line},{cells}" for line, cells in zip(lines, further, strict=True)]
    return "\n".join(lines) + "\n"


def reaches(path: Path, steps: int) -> bool:
    """Return whether a finished trial's log is whole."""
    return path.exists() and _last_row(path, path.stat().st_size).startswith(b"%d," % (steps - 1))


def is_whole_to(path: Path, size: int) -> bool:
    return path.exists() and bool(_last_row(path, size))


def _last_row(path: Path, size: int) -> bytes:
    """Return the last row within `size` bytes, or nothing if they are cut short or damaged."""
    header = ",".join(PROBE_COLUMNS if path.name == PROBES_LOG else COLUMNS).encode()
    tail = b""
    with path.open("rb") as file:
        if not file.read(len(BOM_UTF8 + header)).removeprefix(BOM_UTF8).startswith(header):
            return b""
        file.seek(0)
        while chunk := file.read(min(_CHUNK_BYTES, size - file.tell())):
            if b"\0" in chunk:  # as a power cut leaves them
                return b""
            tail = tail[-_CHUNK_BYTES:] + chunk
        is_whole = file.tell() == size and tail.endswith(b"\n")
    return tail[:-1].rpartition(b"\n")[2] if is_whole else b""
