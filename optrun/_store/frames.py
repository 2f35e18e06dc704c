"""What `optrun.load` gives."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from optrun._schema.metrics import METRICS
from optrun._store import log
from optrun._store.folder import RunFolder
from optrun._store.members import FOLDER, Member, members_of
from optrun._store.reading import chunks
from optrun._store.table import keys_in, show


class Results:
    """Run folders as pandas frames. Each is read when it is first asked for."""

    def __init__(self, folders: Sequence[RunFolder]) -> None:
        self._paths, self._members = [str(each.path) for each in folders], members_of(folders)

    def __repr__(self) -> str:
        count = len(self._members)
        return f"<optrun results of {', '.join(self._paths)}: .trials ({count:,}), .metrics and .probes>"

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, with its status and final metrics."""
        columns = ["status", *METRICS, "steps", "seconds"]
        results = pd.DataFrame(
            [
                vars(each.summary) | each.summary.metrics | {"status": each.summary.status.value}
                for each in self._members
            ],
            columns=columns,
        )
        return self._keys.join(results.astype(dict.fromkeys([*METRICS, "seconds"], float)))

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The rows of every metrics.csv."""
        return self._joined(log.METRICS_LOG, log.COLUMNS)

    @cached_property
    def probes(self) -> pd.DataFrame:
        """The rows of every probes.csv."""
        return self._joined(log.PROBES_LOG, log.PROBE_COLUMNS)

    @cached_property
    def _keys(self) -> pd.DataFrame:
        rows = list(map(keys_of, self._members))
        front = [name for name in (FOLDER, "trial") if name in rows[0]]
        back = [name for name in ("seed", "phase") if any(name in row for row in rows)]
        swept = [name for name in keys_in(rows) if name not in (*front, *back)]
        return pd.DataFrame(rows, columns=[*front, *swept, *back])

    def _joined(self, name: str, columns: Sequence[str]) -> pd.DataFrame:
        owners, frames = [], []
        for place, member in enumerate(self._members):
            for frame in chunks(member.folder.log_path(member.number, name)):
                owners.append(place)
                frames.append(frame)
        rows = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=list(columns))
        places = np.repeat(np.array(owners, int), list(map(len, frames)))
        return pd.concat([self._keys.take(places).reset_index(drop=True), rows], axis=1)


def keys_of(member: Member) -> dict[str, Any]:
    """A list becomes text, as in results.csv, so that rows can be grouped by it."""
    keys = {
        key: show(value) if isinstance(value, list | dict) else value for key, value in member.keys.items()
    }
    keys |= {"trial": member.number, "seed": member.trial.seed}
    return keys | {"phase": member.trial.phase.value} if member.trial.phase else keys
