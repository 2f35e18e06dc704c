"""What `optrun.load` gives."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from optrun._analysis.keys import FOLDER, PHASE, SEED, TUNING, keys_in
from optrun._analysis.pooling import settings_of
from optrun._analysis.table import table_of
from optrun._base.text import show
from optrun._schema.metrics import METRICS
from optrun._store import log
from optrun._store.folder import RunFolder
from optrun._store.reading import chunks
from optrun._store.trial import Trial


class Frames:
    """Run folders as pandas frames. Each is read when it is first asked for."""

    def __init__(self, folders: Sequence[RunFolder]) -> None:
        self._paths, self._table = [str(folder.path) for folder in folders], table_of(folders)

    def __repr__(self) -> str:
        count = len(self._table)
        return f"<optrun results of {', '.join(self._paths)}: .trials ({count:,}), .metrics and .probes>"

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, with its status, its final metrics and the number of its setting."""
        summaries = [trial.summary for trial in self._table]
        results: dict[str, Any] = {"status": [summary.status.value for summary in summaries]}
        for name in METRICS:
            results[name] = np.array([summary.metrics.get(name) for summary in summaries], float)
        results["steps"] = [summary.steps for summary in summaries]
        results["seconds"] = np.array([summary.seconds for summary in summaries], float)
        settings = settings_of(self._table)
        numbers = {trial: place for place, setting in enumerate(settings) for trial in setting.trials}
        repeats = {trial: place for place, setting in enumerate(settings) for trial in setting.repeats}
        numbers |= repeats
        results["setting"] = [numbers[trial] for trial in self._table]
        results["is_repeat"] = [trial in repeats for trial in self._table]
        return self._keys.assign(**results)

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
        rows = list(map(_keys_of, self._table))
        places = {FOLDER: -2, "trial": -1, SEED: 1, PHASE: 2, TUNING: 3}  # the swept keys stand between these
        return pd.DataFrame(rows, columns=sorted(keys_in(rows), key=lambda name: places.get(name, 0)))

    def _joined(self, name: str, columns: Sequence[str]) -> pd.DataFrame:
        owners, frames = [], []
        for place, trial in enumerate(self._table):
            for frame in chunks(trial.path / name):
                owners.append(place)
                frames.append(frame)
        rows = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=list(columns))
        places = np.repeat(np.array(owners, int), list(map(len, frames)))
        return pd.concat([self._keys.take(places).reset_index(drop=True), rows], axis=1)


def _keys_of(trial: Trial) -> dict[str, Any]:
    """Return its keys, with lists and nulls as text: pandas cannot group by a list, and drops a null."""
    keys = {
        key: show(value) if isinstance(value, list | dict | None) else value
        for key, value in trial.keys.items()
    }
    return keys | {"trial": trial.number, SEED: trial.planned.seed} | trial.comparison_keys
