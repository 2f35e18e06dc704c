"""The settings of several folders, with the seeds of equal ones taken together."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from optrun._schema.metrics import common_ranking
from optrun._store.folder import RunFolder
from optrun._store.grid import Grid
from optrun._store.members import FOLDER, typed_differently, values_of
from optrun._store.table import PLUS_MINUS, Setting, keys_in, ranked, ranking_grid

LEGEND = f"Equal settings are pooled, and each seed counts once. {PLUS_MINUS}"


def pooled(folders: Sequence[RunFolder]) -> list[Setting]:
    """Best first. A comparison's tuning trials are left out: the best of them is best partly by luck."""
    members: dict[str, dict[int, tuple[RunFolder, int]]] = {}
    disputed = _files_that_differ(folders)
    for folder in folders:
        for number, trial in enumerate(folder.plan.trials):
            if trial.phase != "tune" and folder.summary(number).status.is_finished:
                files = disputed if folder.plan.import_paths([number]) else []
                code = [folder.plan.code_fingerprints.get(name) for name in files]
                key = trial.setting_key() + json.dumps(code)
                members.setdefault(key, {}).setdefault(trial.seed, (folder, number))
    firsts = [next(iter(seeds.values())) for seeds in members.values()]
    settings = []
    for seeds, (first, number), label in zip(members.values(), firsts, _labels(firsts), strict=True):
        setting = Setting(label, first.plan.trials[number], first.plan)
        for folder, each in seeds.values():
            setting.add(folder, each)
        settings.append(setting)
    return ranked(settings, common_ranking(each.plan.rank_by for each in folders))


def _files_that_differ(folders: Sequence[RunFolder]) -> list[str]:
    codes = [folder.plan.code_fingerprints for folder in folders]
    return [name for name in keys_in(codes) if len({each[name] for each in codes if name in each}) > 1]


def _labels(firsts: Sequence[tuple[RunFolder, int]]) -> list[dict[str, Any]]:
    """The keys that were typed and that differ, and the folder if those do not tell the settings apart."""
    trials = [folder.plan.trials[number] for folder, number in firsts]
    keys = [key for key in typed_differently(trials) if key != "seed"]
    labels = [{key: each[key] for key in keys if key in each} for each in map(values_of, trials)]
    if len(set(map(repr, labels))) == len(labels):
        return labels
    return [label | {FOLDER: str(folder.path)} for label, (folder, _) in zip(labels, firsts, strict=True)]


def grid_of(settings: Sequence[Setting]) -> Grid:
    """With the count of seeds in place of a trial's number, which differs from folder to folder."""
    grid = ranking_grid(settings)
    at = grid.text_columns
    rows = [
        [*row[1:at], str(len(each.trials)), *row[at:]] for row, each in zip(grid.rows, settings, strict=True)
    ]
    return replace(grid, header=[*grid.header[1:at], "seeds", *grid.header[at:]], rows=rows)
