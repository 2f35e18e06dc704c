"""Which scores share a scale, and the order of those that do. Nothing is ranked across scales."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from optrun._analysis.keys import grouped, in_common, without
from optrun._analysis.pooling import Setting
from optrun._data import TRANSFORM
from optrun._schema.metrics import VAL_ACCURACY, VAL_LOSS, Metric
from optrun._schema.presets import is_import_path
from optrun._store.plan import PlannedTrial
from optrun._store.summary import Status

Scale = dict[str, Any]  # what gives a score its meaning, under the keys that set it
# Options that change what a model is shown, or how a file is read, but not what it must predict.
_OF_THE_INPUTS = ("standardize", "context", "categorical", "drop", "keep", "encoding", "strict", "vocabulary")


class Ranking(NamedTuple):
    keys: dict[str, Any]  # which tell its scale from the others. Empty if it is the only one
    settings: list[Setting]  # best first


def scales_of(trials: Sequence[PlannedTrial], metric: Metric) -> list[Scale]:
    """Return the scale of each trial's score: its data set or surface, and unless it is a share, its loss."""
    readings = {
        (repr(without(trial.config["data"], TRANSFORM)), trial.data_fingerprint): trial for trial in trials
    }
    versions = Counter(options for options, _ in readings)
    data_scales: dict[str, Scale] = {}  # by fingerprint, since a copy of a file is the same data
    for (options, fingerprint), trial in sorted(readings.items()):
        scale = _data_scale(trial.config["data"])
        if versions[options] > 1:  # the file was edited between two runs
            scale["data.path"] = fingerprint
        data_scales.setdefault(fingerprint, scale)
    return [data_scales[trial.data_fingerprint] | _objective_scale(trial, metric) for trial in trials]


def _data_scale(data: dict[str, Any]) -> Scale:
    of_the_inputs = () if is_import_path(data["_target_"]) else _OF_THE_INPUTS  # the user's may mean anything
    options = without(data, "_target_", TRANSFORM, *of_the_inputs)
    return {"data": data["_target_"]} | {f"data.{name}": value for name, value in options.items()}


def _objective_scale(trial: PlannedTrial, metric: Metric) -> Scale:
    if trial.config["model"]["_target_"] == "surface":
        return {"model.function": trial.config["model"]["function"]}
    loss = trial.config["train"]["loss"]
    usual_loss = "cross_entropy" if VAL_ACCURACY.name in trial.constant_scores else "mse"
    is_usual = loss == usual_loss and VAL_LOSS.name in trial.constant_scores
    return {} if metric.is_share else {"train.loss": "auto" if is_usual else loss}


def by_scale(settings: Sequence[Setting], metric: Metric) -> list[list[Setting]]:
    """Return the settings of each scale, in order of appearance."""
    scales = dict(zip(settings, scales_of([setting.planned for setting in settings], metric), strict=True))
    return grouped(settings, lambda setting: repr(sorted(scales[setting].items())))


def rankings_of(settings: Sequence[Setting], metric: Metric) -> list[Ranking]:
    """Return a ranking for each scale."""
    common = in_common([setting.keys for setting in settings])
    return [
        Ranking(without(in_common([setting.keys for setting in group]), *common), ranked(group, metric))
        for group in by_scale(settings, metric)
    ]


def ranked(settings: Sequence[Setting], metric: Metric) -> list[Setting]:
    """Sort the settings of one scale, best first.

    Those that lost seeds come after the others, since their mean is of the lucky ones.
    """
    loss_breaks_ties = metric.is_share and len(by_scale(settings, VAL_LOSS)) == 1  # shares tie often

    def order(setting: Setting) -> tuple[float, ...]:
        if (mean := setting.mean(metric)) is None:
            return (2,)
        lost = setting.count(Status.DIVERGED) + setting.count(Status.FAILED)
        loss = setting.mean(VAL_LOSS) if loss_breaks_ties else None
        return lost / len(setting.trials), -metric.sign * mean, loss or 0

    return sorted(settings, key=order)
