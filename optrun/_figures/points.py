"""What a panel draws, as a frame with a row for each point.

line            the points of one line have the same number
keys            of the point's setting, and its tensor
x, y            y is the mean over seeds
low, high       the range over seeds
seeds           how many have a value
limit           beside sharpness: 2/lr, where the optimizer is plain SGD
diverged        against a key: whether a seed did
collapsed       likewise
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from optrun._analysis.keys import TENSOR, text_of
from optrun._analysis.pooling import Setting
from optrun._schema.metrics import METRICS
from optrun._store.log import PROBES_LOG
from optrun._store.reading import Curve, Curves, read_curves
from optrun._store.summary import Status
from optrun._store.trial import Trial

OVER_TRAINING = ("step", "seconds")
FINALS = (*METRICS, "seconds", "steps")  # what a summary has of a trial
UPDATE_RATIO = "update_ratio"
_COLUMNS = ["line", "keys", "x", "y", "low", "high", "seeds"]
_CHANGE_PLAIN_SGD = (
    *("momentum", "weight_decay", "vary", "lr_multipliers", "adamw_for", "cautious", "lookahead_steps"),
    *("clip_value", "clip_norm", "clip_norm_per_tensor"),
)


@dataclass
class Panel:
    x: str  # step, seconds or a key
    y: str
    points: pd.DataFrame
    title: str = ""
    y_label: str = ""  # in place of the usual one


class Logs:
    """The curves of settings' seeds. Each is read once, and thinned to about so many points."""

    def __init__(self, points: int, most_seeds: int | None = None, with_probes: bool = True) -> None:
        self.points, self.most_seeds, self.with_probes = points, most_seeds, with_probes
        self._read: dict[Path, Curves] = {}

    def of(self, setting: Setting) -> list[Curves]:
        paths = [trial.log_path for trial in setting.trials[: self.most_seeds]]
        for path in paths:
            if path not in self._read:
                probes = read_curves(path.with_name(PROBES_LOG), self.points) if self.with_probes else {}
                self._read[path] = read_curves(path, self.points) | _update_ratios(probes) | probes
        return [self._read[path] for path in paths]

    def names_in(self, settings: Iterable[Setting], by_tensor: bool) -> list[str]:
        """Of the curves that each tensor has, or else of those of the whole model."""
        found = (key for setting in settings for curves in self.of(setting) for key in curves)
        return list(dict.fromkeys(name for name, tensor in found if bool(tensor) == by_tensor))


def _curves_named(name: str, seeds: Iterable[Curves], by_tensor: bool) -> dict[str, list[Curve]]:
    """For each tensor, or for the empty name of the whole model."""
    found: dict[str, list[Curve]] = {}
    for curves in seeds:
        for (own, tensor), curve in curves.items():
            if own == name and bool(tensor) == by_tensor:
                found.setdefault(tensor, []).append(curve)
    return found


def _update_ratios(probes: Curves) -> Curves:
    ratios = {}
    for (name, tensor), update in probes.items():
        if name == "update_norm" and (weight := probes.get(("weight_norm", tensor))):
            norms = np.interp(update.steps, weight.steps, weight.values)
            if (is_defined := norms > 0).any():
                values = update.values[is_defined] / norms[is_defined]
                last = update.last / weight.last if weight.last else np.nan
                ratios[UPDATE_RATIO, tensor] = Curve(update.steps[is_defined], values, last, update.averaged)
    return ratios


def over_training(
    settings: Sequence[Setting], name: str, logs: Logs, by_tensor: bool = False, in_seconds: bool = False
) -> pd.DataFrame:
    """A line for each setting and tensor. Seconds are steps at the setting's mean pace."""
    lines: list[dict[str, Any]] = []
    for setting in settings:
        if in_seconds and not (pace := setting.step_seconds or 0):
            continue
        for tensor, seeds in _curves_named(name, logs.of(setting), by_tensor).items():
            steps = max((each.steps for each in seeds), key=lambda each: each[-1])
            values = np.array([np.interp(steps, each.steps, each.values, right=np.nan) for each in seeds])
            columns = {
                "line": np.full(len(steps), len(lines)),
                "keys": np.full(len(steps), _with_tensor(setting, tensor)),
                "x": (steps + 1) * pace if in_seconds else steps,
                **_over_seeds(values),
            }
            if name == "sharpness" and _is_plain_sgd(setting):
                columns["limit"] = _stable_sharpness(logs.of(setting)[0], steps)
            lines.append(columns)
    return _end_to_end(lines) if lines else pd.DataFrame(columns=_COLUMNS)


def _end_to_end(lines: Sequence[dict[str, np.ndarray]]) -> pd.DataFrame:
    """A frame for each line would take longer than drawing it. Only some lines have a limit."""
    columns = {}
    for name in dict.fromkeys(name for line in lines for name in line):
        columns[name] = np.concatenate([line.get(name, np.full(len(line["x"]), np.nan)) for line in lines])
    return pd.DataFrame(columns)


def against_key(
    settings: Sequence[Setting],
    key: str,
    name: str,
    lines: Sequence[str],
    logs: Logs,
    by_tensor: bool = False,
) -> pd.DataFrame:
    """Final values. Points that agree in the keys `lines` are on one line."""
    rows: list[dict[str, Any]] = []
    numbers: dict[object, int] = {}
    for setting in (each for each in settings if key in each.keys):
        for tensor, values in _final_values(setting, name, logs, by_tensor).items():
            keys = _with_tensor(setting, tensor)
            rows.append(
                {
                    "line": numbers.setdefault(text_of(keys, [*lines, TENSOR]), len(numbers)),
                    "keys": keys,
                    "y": np.mean(values) if values else np.nan,
                    "low": min(values, default=np.nan),
                    "high": max(values, default=np.nan),
                    "seeds": len(values),
                    "diverged": bool(setting.count(Status.DIVERGED)),
                    "collapsed": bool(setting.collapsed),
                }
            )
    frame = pd.DataFrame(rows, columns=[*_COLUMNS, "diverged", "collapsed"])
    return frame.assign(x=pd.Series([row["keys"][key] for row in rows], dtype=object))


def _final_values(setting: Setting, name: str, logs: Logs, by_tensor: bool) -> dict[str, list[float]]:
    """Of the seeds that completed, for each tensor."""
    is_completed = [trial.status is Status.COMPLETED for trial in setting.trials]
    if name in FINALS:
        values = [final_value(trial, name) for trial in compress(setting.trials, is_completed)]
        return {"": [each for each in values if each is not None]}
    found: dict[str, list[float]] = {} if by_tensor else {"": []}
    for tensor, seeds in _curves_named(name, compress(logs.of(setting), is_completed), by_tensor).items():
        found[tensor] = [curve.last for curve in seeds]
    return found


def final_value(trial: Trial, name: str) -> float | None:
    return trial.summary.metrics.get(name) if name in METRICS else getattr(trial.summary, name)


def _with_tensor(setting: Setting, tensor: str) -> dict[str, Any]:
    return setting.keys | {TENSOR: tensor} if tensor else setting.keys


def _over_seeds(values: np.ndarray) -> dict[str, np.ndarray]:
    """`values` is [seeds, steps]. The longest seed has every step."""
    return {
        "y": np.nanmean(values, 0),
        "low": np.nanmin(values, 0),
        "high": np.nanmax(values, 0),
        "seeds": np.isfinite(values).sum(0),
    }


def _is_plain_sgd(setting: Setting) -> bool:
    options = setting.planned.config["optimizer"]
    is_sgd = options["_target_"] in ("sgd", "torch.optim.SGD")
    return is_sgd and options.get("grad_scale", 1) == 1 and not any(map(options.get, _CHANGE_PLAIN_SGD))


def _stable_sharpness(curves: Curves, steps: np.ndarray) -> np.ndarray:
    if not (rate := curves.get(("lr", ""))):
        return np.full(len(steps), np.nan)
    rates = np.interp(steps, rate.steps, rate.values)
    return 2 / np.where(rates > 0, rates, np.nan)
