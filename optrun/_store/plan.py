"""The plan of a run: everything that is decided before training, and that `resume` needs."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from optrun._data import TEXTS
from optrun._rules.patterns import ROLE_LR, ROLES
from optrun._schema.interval import Interval
from optrun._schema.presets import APPLIED_BY_OPTRUN, GROUPS, is_import_path
from optrun._schema.settings import Cluster
from optrun._store.migrate import FORMAT
from optrun._user_code.inputs import Inputs

# What may differ between the trials of one setting. Probes only watch a training.
NOT_OF_THE_SETTING = ("seed", "train.probes", "train.probe_every", "train.probe_examples")
_MOST_NAMES_IN_A_TITLE = 3


def file_options_in(config: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the group and the name of each option that names a file for optrun to read."""
    found = []
    for group, name in (("data", "path"), ("data", "val_path"), ("model", "weights")):
        node = config[group]
        is_ours = not is_import_path(node["_target_"]) or name in node.get(APPLIED_BY_OPTRUN, ())
        if is_ours and node.get(name):
            found.append((group, name))
    return found


class Phase(StrEnum):
    """What a trial of a comparison is for."""

    TUNE = "tune"
    FINAL = "final"  # a fresh seed of a tuning's choice
    BUDGET = "budget"  # a shorter run of it, for the speed-up
    SENSITIVITY = "sensitivity"  # the candidate's setting, with one number halved or doubled


@dataclass
class Formulas:
    """A configuration before its `${...}` were resolved, so that they can follow new values."""

    written: dict[str, Any]
    choices: dict[str, Any]  # the name that was chosen in each group


@dataclass
class Parent:
    """The trial of another folder that `start_from` names."""

    path: str
    step: int
    fingerprint: str  # of its state and its logs at that step
    setting: str  # a text that is equal for parents that differ only in their seeds
    batches: list[list[int]]  # for each stretch of its training: the last step, and the examples in a step

    def __str__(self) -> str:
        return f"{self.path}@{self.step}"


@dataclass
class Trunk:
    """The trial of the same sweep that takes the first steps for this one, thanks to `search.branch`."""

    trial: int
    step: int


@dataclass
class PlannedTrial:
    config: dict[str, Any]  # checked and resolved
    overrides: list[str]  # the words that repeat it
    swept: dict[str, Any]
    names: dict[str, str]  # of its presets, by group
    data_fingerprint: str = ""
    weights_fingerprint: str | None = None  # of `model.weights`
    user_code: list[str] = field(default_factory=list)  # the import paths that training calls
    constant_scores: dict[str, float] = field(default_factory=dict)  # of the best constant predictor
    formulas: Formulas | None = None  # only if it has any
    typed: list[str] | None = None  # its overrides with the idle ones, if it has any. They may act elsewhere
    search: int | None = None  # its place in the plan's `searches`
    candidate: int | None = None  # its place in the comparison's `candidates`
    tuning: int | None = None  # which of that candidate's
    phase: Phase | None = None
    shortened_from: int | None = None  # the steps of the full run, for a shorter one
    parent: Parent | None = None
    trunk: Trunk | None = None
    branch_steps: list[int] = field(default_factory=list)  # after which its branches take over its state

    @property
    def first_step(self) -> int:
        """The count of steps that another trial has taken for it."""
        origin = self.parent or self.trunk
        return origin.step if origin else 0

    @property
    def keeps_last_state(self) -> bool:
        return self.config["train"]["keep_last"] and not self.phase

    @property
    def examples_in_a_step(self) -> int:
        return self.config["train"]["batch_size"] * self.config["train"]["accumulate"]

    @property
    def seed(self) -> int:
        return self.config["seed"]

    @property
    def rank_by(self) -> str:
        return self.config["rank_by"]

    @property
    def has_encoding(self) -> bool:
        target = self.config["data"]["_target_"]
        return target in ("csv", "npz", *TEXTS) or is_import_path(target)

    @property
    def files(self) -> dict[str, str]:
        """The paths in options such as `data.path`, by their keys, if optrun reads those."""
        return {f"{group}.{name}": self.config[group][name] for group, name in file_options_in(self.config)}

    def values(self) -> dict[str, Any]:
        """Return, by dotted key, all that decides its result but the content of files and the user's code."""
        values = {key: self.config[key] for key in ("seed", "device", "start_from")}
        for section in (*GROUPS, "train"):
            values |= {f"{section}.{name}": value for name, value in self.config[section].items()}
        if not is_import_path(values["data._target_"]):
            for key in ("data.path", "data.val_path"):  # the fingerprint says more
                values.pop(key, None)
        del values["train.keep_at"], values["train.keep_last"]
        # A role that is left out has a factor of 1, also in a trial from before there were any.
        key = f"optimizer.{ROLE_LR}"
        factors = values.get(key) or {}
        if isinstance(factors, dict):  # the user's code may mean something else by that name
            values.pop(key, None)
            for role, factor in (dict.fromkeys(ROLES, 1.0) | factors).items():
                values[f"{key}.{role}"] = factor
        return values

    def setting_key(self) -> str:
        """Return a text that is equal for the seeds of one setting, in any folders, and for no others."""
        values = {key: value for key, value in self.values().items() if key not in NOT_OF_THE_SETTING}
        # These count by their content, wherever they lie.
        values["start_from"] = self.parent and self.parent.fingerprint
        values["model.weights"] = self.weights_fingerprint or values.get("model.weights")
        return json.dumps([values, self.data_fingerprint], sort_keys=True)


@dataclass
class StackPlan:
    """Trials that train as one model, and everything about that which could change rounding."""

    trials: list[int]
    threads: int
    shared_batch: bool
    seconds: float  # an estimate
    # The names in `trainer.make_runner`. With device=auto, only the worker knows whether it has CUDA.
    runner: str | None = None  # None in a plan of version 0.1, until it is resumed
    cuda_runner: str | None = None
    native: bool = False  # on a CPU, the native kernels compute the gradients
    part_of: str | None = None  # the stack that was divided, whose checkpoint serves until this has its own

    @property
    def name(self) -> str:
        return f"{self.trials[0]}-{len(self.trials)}"


@dataclass
class PlannedSearch:
    method: str
    ranges: dict[str, Interval]  # as far as they have grown
    budget: int  # of points
    tried: int = 0  # how many of them are planned so far
    templates: list[int] = field(default_factory=list)  # the trials whose values it changes, one a seed
    growing: list[str] = field(default_factory=list)  # the keys whose ranges are presets', and may grow
    seed: int | None = None  # of a tuning, which has points and seeds of its own. A sweep keeps the user's


@dataclass
class Scoring:
    """How the fresh seeds of a candidate are scored."""

    metric: str
    diverged_score: float  # NaN where it is not known


@dataclass
class Carry:
    """How a candidate gets its settings from a smaller one, thanks to `compare.carry`."""

    source: int  # that one's place among the candidates
    sizes: dict[str, Any]  # the values in which it differs from that one
    steps: int  # of a full run
    work: float  # the multiply-adds of a step
    rate_trials: int = 0  # in each tuning, if the rate is tuned again
    rate_span: float = 1.0  # the rate is searched from the carried rate over this, to that rate times this


@dataclass
class PlannedCandidate:
    keys: dict[str, Any]  # the swept values that name it
    ranges: dict[str, Interval]  # of the keys that are tuned, here or in `tuned_in`, before any growth
    is_baseline: bool
    rank_by: str  # the metric that chooses its setting
    scoring: dict[str, Scoring]  # for each metric that may rank it
    can_be_shortened: bool = True  # only then has it shorter runs, and a speed-up
    gradients_per_step: int = 1  # which is what a speed-up counts
    tunings: int = 1
    tuned_in: str | None = None  # the comparison whose choices it takes
    carry: Carry | None = None  # with one, it has no trials until its source has chosen
    must_choose: bool = True  # until its fresh seeds are planned, and again if a tuning trial is retried
    first_fresh: int | None = None  # the first trial of the fresh seeds that count
    best_tuning: int = 0  # whose choice is its setting


@dataclass
class PlannedComparison:
    candidates: list[PlannedCandidate]
    group_keys: list[str]  # candidates that agree in these get one verdict
    fresh_seeds: list[list[int]]  # of each tuning, for all candidates
    test_examples: int | str | None = None  # that score a fresh seed. None leaves that to `train`
    sensitivity: bool = False
    seed: int = 0
    has_earlier_statistics: bool = False  # it began before there were tunings

    @property
    def seeds(self) -> int:
        """How many fresh seeds each candidate has."""
        return sum(map(len, self.fresh_seeds))

    @property
    def newcomers(self) -> list[int]:
        """The candidates that are tuned from nothing, in a comparison that has `settings`."""
        if not any(candidate.tuned_in for candidate in self.candidates):
            return []
        return [
            place
            for place, candidate in enumerate(self.candidates)
            if not candidate.tuned_in and not candidate.carry
        ]

    def shortens(self, candidate: PlannedCandidate) -> bool:
        """Return whether the candidate has shorter runs."""
        baselines = (rival for rival in self.candidates if rival.is_baseline)
        return candidate.can_be_shortened and any(baseline.can_be_shortened for baseline in baselines)


@dataclass
class Plan:
    kind: Literal["run", "sweep", "comparison"]
    trials: list[PlannedTrial]
    stacks: list[StackPlan]
    rank_by: str
    working_directory: str  # where the user's modules are
    repeat_with: list[str]  # the flags that a command needs, beside a trial's overrides, to repeat it
    cluster: Cluster
    comparison: PlannedComparison | None = None
    searches: list[PlannedSearch] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # why its trials may not compare fairly
    reuse: list[str] = field(default_factory=list)  # folders whose finished trials are copied
    config_files: list[str] = field(default_factory=list)  # the user's YAML files that it was made from
    code_fingerprints: dict[str, str] = field(default_factory=dict)  # of the user's files
    inputs: Inputs = field(default_factory=dict)  # what else its results depend on

    @property
    def is_adaptive(self) -> bool:
        """Whether the results of trials chose the values of later ones."""
        return any(search.method != "sobol" for search in self.searches)

    @property
    def has_later_rounds(self) -> bool:
        return bool(self.comparison) or any(search.tried < search.budget for search in self.searches)

    def import_paths(self, numbers: Iterable[int] | None = None) -> list[str]:
        """Return those of the user's code in these trials, or in all. This imports nothing."""
        trials = self.trials if numbers is None else [self.trials[number] for number in numbers]
        data_functions = filter(is_import_path, (trial.config["data"]["_target_"] for trial in trials))
        return sorted({*data_functions, *(path for trial in trials for path in trial.user_code)})

    def file_paths(self) -> set[str]:
        return {path for trial in self.trials for path in trial.files.values()}

    def move_file(self, old: str, new: str) -> None:
        for trial in self.trials:
            for group, name in file_options_in(trial.config):
                if trial.config[group][name] == old:
                    trial.config[group][name] = new

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **vars(self)}, default=vars)

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Plan":
        comparison = fields["comparison"]
        candidates = comparison["candidates"] if comparison else []
        for trial in fields["trials"]:
            trial["phase"] = trial["phase"] and Phase(trial["phase"])
            for name, record in (("formulas", Formulas), ("parent", Parent), ("trunk", Trunk)):
                trial[name] = trial.get(name) and record(**trial[name])
        for searched in (*fields["searches"], *candidates):
            searched["ranges"] = {key: Interval(**ends) for key, ends in searched["ranges"].items()}
        for candidate in candidates:
            candidate["scoring"] = {name: Scoring(**stored) for name, stored in candidate["scoring"].items()}
            candidate["carry"] = candidate.get("carry") and Carry(**candidate["carry"])
        if comparison:
            comparison["candidates"] = [PlannedCandidate(**candidate) for candidate in candidates]
            fields["comparison"] = PlannedComparison(**comparison)
        for name, part in (("trials", PlannedTrial), ("stacks", StackPlan), ("searches", PlannedSearch)):
            fields[name] = [part(**stored) for stored in fields[name]]
        fields["cluster"] = Cluster(**fields["cluster"])
        return Plan(**fields)


def title_of(trials: Iterable[PlannedTrial]) -> str:
    """Return a title such as `adamw, lion with cosine: mlp on spirals`."""
    all_names = [trial.names for trial in trials]

    def names(group: str) -> str:
        found = list(dict.fromkeys(chosen[group] for chosen in all_names))
        if group == "data" and "none" in found:  # that of a surface
            found.remove("none")
        return ", ".join(found) if len(found) <= _MOST_NAMES_IN_A_TITLE else f"{len(found)} {group} choices"

    problem = f"{names('model')} on {names('data')}" if names("data") else names("model")
    return f"{names('optimizer')} with {names('scheduler')}: {problem}"
