"""The plan of a run: everything that is decided before training, and that `resume` needs."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from optrun._data import TEXTS
from optrun._data.mnist1d import PUBLISHED_EXAMPLES
from optrun._schema.metrics import METRICS, Metric
from optrun._schema.options import check_values
from optrun._schema.presets import GROUPS, is_import_path
from optrun._schema.settings import SECTIONS, Cluster
from optrun._user_code.inputs import Inputs

FORMAT = 1
_TRAIN_DEFAULTS = check_values(SECTIONS["train"], {})
_NEAR_CONSTANT = 0.02  # of its score. It allows for an evaluation that takes only part of a split


@dataclass
class Trial:
    config: dict[str, Any]  # checked and resolved
    overrides: list[str]  # what repeats it
    swept: dict[str, Any]
    names: dict[str, str]  # of its presets
    data_fingerprint: str
    phase: str | None = None  # in a comparison: tune, final or budget
    candidate: int | None = None
    user_code: list[str] = field(default_factory=list)  # import paths; the first release had only `_target_`s
    warning: str | None = None  # why its results may mislead
    constant_scores: dict[str, float] = field(default_factory=dict)  # of the best constant predictor
    shortened_from: int | None = None  # in the phase `budget`: the steps of the full run
    search: int | None = None  # its place in the plan's `searches`

    @property
    def seed(self) -> int:
        return self.config["seed"]

    def has_collapsed(self, summary: dict[str, Any]) -> bool:
        """Whether it completed, and is by every metric no better than a constant predictor."""
        if summary["status"] != "completed" or not self.constant_scores:
            return False
        return all(
            METRICS[name].sign * (summary[name] - score) <= _NEAR_CONSTANT * abs(score)
            for name, score in self.constant_scores.items()
        )

    def settings(self) -> dict[str, Any]:
        """By dotted key, all that decides its result but the data itself and the user's code."""
        found = {"seed": self.seed, "device": self.config["device"]}
        # An earlier release stored fewer of these.
        found |= {f"train.{name}": value for name, value in _TRAIN_DEFAULTS.items()}
        for section in (*GROUPS, "train"):
            found |= {f"{section}.{name}": value for name, value in self.config[section].items()}
        found.pop("data.path", None)  # the fingerprint says more
        return found

    def identity(self, without: Collection[str] = ()) -> str:
        settings = {key: value for key, value in self.settings().items() if key not in without}
        return json.dumps([settings, self.data_fingerprint], sort_keys=True)

    @property
    def has_encoding(self) -> bool:
        return self.config["data"]["_target_"] in ("csv", "npz", *TEXTS)

    @property
    def precision(self) -> str:
        return self.config["train"]["precision"]

    @property
    def rank_by(self) -> str:
        return self.config["rank_by"]


@dataclass
class StackPlan:
    """Trials that train as one model, and everything about that which could change rounding."""

    trials: list[int]
    threads: int
    shared_batch: bool
    single: bool  # whether every stack that shares its compiled step has one trial
    seconds: float  # an estimate
    # The names in `_engine.runners`. With device=auto, only the worker knows whether it has CUDA.
    runner: str | None = None  # None in a plan of the first release, until it is resumed
    cuda_runner: str | None = None
    part_of: str | None = None  # the stack that was divided, whose checkpoint serves until this has its own

    @property
    def name(self) -> str:
        return f"{self.trials[0]}-{len(self.trials)}"


def _stored_trial(fields: dict[str, Any]) -> Trial:
    trial = Trial(**fields)
    data = trial.config["data"]
    # Without this, the command that repeats it would train on today's default.
    if data["_target_"] == "mnist1d" and "examples" not in data:
        data["examples"] = PUBLISHED_EXAMPLES
        trial.overrides.append(f"data.examples={PUBLISHED_EXAMPLES}")
    return trial


def _stored_stack(fields: dict[str, Any]) -> StackPlan:
    # The first release recorded only whether a stack compiles.
    if fields.pop("compile", "no") != "no":
        fields["runner"] = "compiled"
    return StackPlan(**fields)


@dataclass
class Plan:
    kind: str  # run, sweep or comparison
    trials: list[Trial]
    stacks: list[StackPlan]
    rank_by: str
    working_directory: str  # where the user's modules are
    repeat_with: list[str]
    cluster: Cluster
    comparison: dict[str, Any] = field(default_factory=dict)
    code_fingerprints: dict[str, str] = field(default_factory=dict)  # of the user's files
    caveats: list[str] = field(default_factory=list)  # why its trials may not compare fairly
    reuse: list[str] = field(default_factory=list)  # folders whose finished trials are copied
    searches: list[dict[str, Any]] = field(default_factory=list)  # of search.method=bayes
    inputs: Inputs = field(default_factory=dict)  # what else its results depend on

    @property
    def ranking(self) -> Metric:
        return METRICS[self.rank_by]

    @property
    def has_later_rounds(self) -> bool:
        return self.kind == "comparison" or bool(self.searches)

    def _selected(self, numbers: Iterable[int] | None) -> list[Trial]:
        return self.trials if numbers is None else [self.trials[number] for number in numbers]

    def import_paths(self, numbers: Iterable[int] | None = None) -> list[str]:
        """Of the user's code in these trials, or in all. Reading them imports nothing."""
        trials = self._selected(numbers)
        targets = {trial.config[group]["_target_"] for trial in trials for group in GROUPS}
        return sorted(
            {*filter(is_import_path, targets), *(path for each in trials for path in each.user_code)}
        )

    def data_paths(self) -> set[str]:
        return {path for trial in self.trials if (path := trial.config["data"].get("path"))}

    def move_data(self, old: str, new: str) -> None:
        for trial in self.trials:
            if trial.config["data"].get("path") == old:
                trial.config["data"]["path"] = new

    def warnings(self) -> list[str]:
        return [*dict.fromkeys(trial.warning for trial in self.trials if trial.warning), *self.caveats]

    def title(self, numbers: Iterable[int] | None = None) -> str:
        trials = self._selected(numbers)

        def names(group: str) -> str:
            found = list(dict.fromkeys(trial.names[group] for trial in trials))
            if group == "data" and "none" in found:  # that of a surface
                found.remove("none")
            return ", ".join(found) if len(found) <= 3 else f"{len(found)} {group} choices"

        problem = f"{names('model')} on {names('data')}" if names("data") else names("model")
        return f"{names('optimizer')} with {names('scheduler')}: {problem}"

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **vars(self)}, default=vars)

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Plan":
        parts: dict[str, Any] = {
            "trials": [_stored_trial(trial) for trial in fields["trials"]],
            "stacks": [_stored_stack(each) for each in fields["stacks"]],
            "cluster": Cluster(**fields["cluster"]),
        }
        return Plan(**{key: value for key, value in fields.items() if key != "format"} | parts)
