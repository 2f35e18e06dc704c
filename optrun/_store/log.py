"""A trial's logs as training writes them, and whether they are whole. `reading.py` reads them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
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
    return {name: ",".join(own) + "\n" for name, own in columns.items()}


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
    """Return the last row within `size` bytes. It is empty if they are cut short, or hold any NULs."""
    tail = b""
    with path.open("rb") as file:
        while chunk := file.read(min(_CHUNK_BYTES, size - file.tell())):
            if b"\0" in chunk:  # as a power cut leaves them
                return b""
            tail = tail[-_CHUNK_BYTES:] + chunk
        is_whole = file.tell() == size and tail.endswith(b"\n")
    return tail[:-1].rpartition(b"\n")[2] if is_whole else b""
