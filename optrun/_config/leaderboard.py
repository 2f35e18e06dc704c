"""`settings=leaderboard`: the shipped choices, and the conditions under which they hold.

`make leaderboard` writes the file. It keeps only the values that differ from an option's default.
"""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from optrun._analysis.keys import BASE_WIDTH, STEPS, WIDTHS, only, without
from optrun._base.errors import InputError, listed
from optrun._base.text import show
from optrun._config.draft import Draft
from optrun._config.entries import Entry
from optrun._config.search_space import WARMUP
from optrun._schema.interval import Interval
from optrun._schema.options import defaults
from optrun._schema.settings import SECTIONS
from optrun._spec.declared import declared_by

LEADERBOARD = "leaderboard"
FILE = Path(__file__).with_name("leaderboard.json")
SIZES = (*WIDTHS, BASE_WIDTH, "model.layers", "model.heads", "model.head_width", STEPS, "train.epochs")
PROBLEM = ("data", "model", "scheduler", "train")
# The other keys of `train` change only what is measured or kept, or how it is computed.
_OF_TRAINING = ("steps", "epochs", "batch_size", "accumulate", "precision", "loss")

Values = dict[str, Any]  # by dotted key


def stated_values(config: Mapping[str, Any], sections: Collection[str]) -> Values:
    """Return each section's `_target_`, and the options that differ from their defaults."""
    values: Values = {}
    for section in sections:
        if section != "train":
            values[f"{section}._target_"] = config[section]["_target_"]
        for name, default in _defaults(section, config[section].get("_target_")).items():
            if _plain(config[section][name]) != _plain(default):
                values[f"{section}.{name}"] = _plain(config[section][name])
    return without(values, WARMUP)  # which is tuned


def _defaults(section: str, target: Any) -> dict[str, Any]:
    if section == "train":
        return only(defaults(SECTIONS["train"]), _OF_TRAINING)
    return defaults(declared_by(section, target).options)


def _plain(value: Any) -> Any:
    """Return one form for the ways in which a list, or an empty option, can be written."""
    if isinstance(value, list | tuple | dict) and not value:
        return []
    return list(value) if isinstance(value, tuple) else value


def _differing(ours: Values, theirs: Values) -> list[str]:
    """Return the keys that differ, with the `_target_`s first, since the rest depend on those."""
    keys = [key for key in theirs | ours if ours.get(key, ...) != theirs.get(key, ...)]
    return sorted(keys, key=lambda key: not key.endswith("._target_"))


def _stated(key: str, values: Values) -> str:
    section, _, name = key.partition(".")
    default = _defaults(section, values.get(f"{section}._target_")).get(name)
    return f"{key}={show(values.get(key, _plain(default)))}"


class Leaderboard:
    def __init__(self) -> None:
        self.workloads: dict[str, Any] = json.loads(FILE.read_bytes())

    def entries_for(self, draft: Draft, notes: list[str]) -> list[Entry]:
        """Return the entries that were tuned on the draft's problem, or refuse."""
        if draft.parent:
            raise InputError(f"settings={LEADERBOARD}: they were tuned for runs that start afresh.")
        ours = stated_values(draft.config, PROBLEM)
        name, workload = self._workload_with(ours, draft)
        if resized := _differing(ours, workload["problem"]):
            tuned_at = listed(_stated(key, workload["problem"]) for key in resized)
            notes.append(
                f"The leaderboard was tuned at {tuned_at}, so a rival that is tuned here has an edge."
            )
        if fields := workload["optimizers"].get(draft.names["optimizer"]):
            _check_optimizer(draft, fields, name)
        return [_entry(optimizer, fields, draft) for optimizer, fields in workload["optimizers"].items()]

    def option_changed_in(self, draft: Draft, searched: Collection[str]) -> str | None:
        """Return an option as it was tuned, if the draft makes a variant of the entry by changing it."""
        _, workload = self._workload_with(stated_values(draft.config, PROBLEM), draft)
        if fields := workload["optimizers"].get(draft.names["optimizer"]):
            return _first_change(draft, fields, searched)
        return None

    def _workload_with(self, ours: Values, draft: Draft) -> tuple[str, Any]:
        def changes(name: str) -> list[str]:
            return [key for key in _differing(ours, self.workloads[name]["problem"]) if key not in SIZES]

        nearest = min(self.workloads, key=lambda name: len(changes(name)))
        if not (keys := changes(nearest)):
            return nearest, self.workloads[nearest]
        if draft.choices.get("workload") in self.workloads:
            nearest = draft.choices["workload"]
            keys = changes(nearest)
        if keys[0] in ("data._target_", "model._target_"):
            tuned_on = f"only on workload={listed(self.workloads)}, with their own model and data"
        elif keys[0] == "scheduler._target_":
            tuned_on = f"with the schedule of workload={nearest}"
        else:
            tuned_on = f"with {_stated(keys[0], self.workloads[nearest]['problem'])}, on workload={nearest}"
        raise InputError(
            f"settings={LEADERBOARD}: they were tuned {tuned_on}. Only the model's size and the length of "
            "training may differ. To tune for this problem, use optrun compare without settings."
        )


def _check_optimizer(draft: Draft, fields: Mapping[str, Any], workload: str) -> None:
    """Refuse a difference that the user did not type, as when a file of theirs replaces the preset."""
    if option := _first_change(draft, fields, draft.given):
        raise InputError(
            f"settings={LEADERBOARD}: {draft.names['optimizer']} was tuned with {option}, "
            f"on workload={workload}. Type that, or your own value."
        )


def _first_change(draft: Draft, fields: Mapping[str, Any], allowed: Collection[str]) -> str | None:
    """Return the entry's value of an option that differs in the draft, and is neither tuned nor allowed."""
    ours, theirs = stated_values(draft.config, ["optimizer"]), fields["options"]
    open_keys = [*fields["ranges"], *allowed]
    for key in _differing(ours, theirs):
        if not any(f"{other}.".startswith(f"{key}.") for other in open_keys):
            return _stated(key, theirs)
    return None


def _entry(optimizer: str, fields: Mapping[str, Any], draft: Draft) -> Entry:
    ranges = {key: Interval(**interval) for key, interval in fields["ranges"].items()}
    names = draft.names | {"optimizer": optimizer}
    return Entry({"optimizer": optimizer}, names, ranges, fields["choices"], fields["best_tuning"])
