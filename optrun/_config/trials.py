"""Checks a draft against its data and its model. What passes is a trial, ready to train."""

import re
from typing import Any

from optrun import _data, _limits, _presets
from optrun._config.draft import TRIAL_KEYS, Draft, options_for
from optrun._config.request import is_trial_key
from optrun._config.timing import Timing, schedule_of, timing_of
from optrun._data.dataset import Dataset
from optrun._errors import InputError
from optrun._models.architecture import size_of
from optrun._results.plan import Trial
from optrun._rules import find_rule
from optrun._rules.base import PATTERN_OPTIONS
from optrun.schedules._curves import CURVES
from optrun.schedules._schedule import Schedule, find_curve


def checked_schedule(draft: Draft, timing: Timing) -> Schedule:
    node, lr = draft.config["scheduler"], draft.config["optimizer"]["lr"]
    curve, name = find_curve(node["_target_"]), draft.choices.get("scheduler", node["_target_"])
    if curve.absolute and "optimizer.lr" in draft.given:
        raise InputError(
            f"optimizer.lr={lr:g}: scheduler={name} holds absolute rates. Set scheduler.values instead."
        )
    schedule = schedule_of(draft.config, timing)
    if curve.function in CURVES:
        # Only an expression can go wrong between the ends.
        stride = max(1, timing.steps // 2000) if "expression" in node else timing.steps
        for step in (*range(0, timing.steps, stride), timing.steps - 1):
            schedule(step)
    return schedule


def _check_schedule(draft: Draft, data: Dataset, timing: Timing) -> None:
    node = draft.config["scheduler"]
    if options_for("scheduler", node["_target_"])[1]:
        return  # the user's module fails to import, which fails the trial
    schedule = checked_schedule(draft, timing)
    if schedule.warmup_steps > timing.steps:
        raise InputError(
            f"scheduler.warmup_steps={node['warmup_steps']}: the warmup is longer than training, "
            f"{timing.steps:,} steps."
        )
    if schedule.plateau and (reason := _why_unmeasured(node["monitor"], data)):
        raise InputError(f"scheduler.monitor={node['monitor']}: {reason}. Set scheduler.monitor=train_loss.")


def _why_unmeasured(metric: str, data: Dataset) -> str | None:
    if metric.startswith("val_") and data.val is None:
        return "data.val_fraction=0 leaves no validation split"
    return "regression has no accuracy" if metric == "val_accuracy" and not data.classes else None


def _check_model(draft: Draft, data: Dataset) -> None:
    config, train = draft.config, draft.config["train"]
    size, batch = (
        size_of(config["model"], data.shape, data.outputs),
        train["batch_size"] * train["accumulate"],
    )
    needed = size.bytes_in_training(batch) + 4 * batch * data.train.x.shape[1]
    what = f"A model of {size.parameters:,} parameters with {batch:,} examples in each update"
    _limits.check_memory(what, needed * (2 if train["precision"] == "float64" else 1))
    rule = find_rule(config["optimizer"]["_target_"])
    if rule is None:
        return
    rule.check(_presets.option_values(config["optimizer"]), "optimizer.")
    for option in PATTERN_OPTIONS:
        key, entries = f"optimizer.{option}", config["optimizer"].get(option, [])
        for pattern in (each if isinstance(each, str) else each[0] for each in entries):
            is_users = any(each == key or each.startswith(f"{key}.") for each in draft.given)
            if is_users and size.tensors and not any(re.search(pattern, name) for name in size.tensors):
                raise InputError(
                    f"{key}: the pattern {pattern} matches none of {', '.join(list(size.tensors)[:12])}."
                )


def make_trial(draft: Draft) -> Trial:
    config = {key: draft.config[key] for key in TRIAL_KEYS}
    data = _data.load(config["data"])
    _check_schedule(draft, data, timing_of(config["train"], len(data.train.y)))
    _check_model(draft, data)
    if reason := _why_unmeasured(config["rank_by"], data):
        if "rank_by" in draft.given:
            raise InputError(f"rank_by={config['rank_by']}: {reason}.")
        config["rank_by"] = "val_loss" if data.val else "train_loss"
    overrides = [str(each) for each in draft.assignments if is_trial_key(each.key)]
    names: dict[str, Any] = {
        group: draft.choices.get(group, config[group]["_target_"]) for group in _presets.GROUPS
    }
    return Trial(config, overrides, draft.swept, names, data.fingerprint)
