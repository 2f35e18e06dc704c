"""What a comparison searches for a trial: the numbers that matter, and over them its presets' ranges."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from optrun._analysis.keys import RATE, is_number, without
from optrun._base.errors import InputError
from optrun._config.continuing import may_change
from optrun._config.draft import Draft
from optrun._config.overrides import parse
from optrun._rules import find_rule
from optrun._schema import presets
from optrun._schema.interval import Interval
from optrun._spec.assignment import Assignment
from optrun._spec.declared import declared_by, signature_of
from optrun._spec.interpolation import is_interpolated
from optrun.schedules._schedule import find_curve

WARMUP = "scheduler.warmup_steps"
_RATES = Interval(1e-4, 1.0, log=True)
_ADAMW_RATIOS = Interval(0.1, 10.0, log=True)
_WARMUPS = Interval(1.0, 60.0, log=True, percent=True)
_DECAYS = {"coupled": Interval(1e-5, 1e-2, log=True), "decoupled": Interval(1e-3, 1.0, log=True)}
_DECAYS_OF_ANY_KIND = Interval(1e-5, 1.0, log=True)
# Of a first, a second and a third moment.
_BETAS = [Interval(*ends, near_one=True) for ends in ((0.4, 0.98), (0.7, 0.999), (0.9, 0.9999))]
_NAMES_A_BETA = re.compile(r"momentum|beta|^rho$|^b\d$")


def search_space(draft: Draft) -> dict[str, Interval]:
    """Return the range of each key that neither the user nor a workload has set."""
    usual = {key: span for key, span in _usual_ranges(draft) if not is_within(key, draft.set_by_variants)}
    space: dict[str, Interval | None] = dict(usual)
    for key, text in draft.presets_ranges.items():
        space[key] = None if text is None else _interval_in(key, text, draft)
    target = draft.config["scheduler"]["_target_"]
    if not presets.is_import_path(target) and find_curve(target).absolute:
        del space[RATE]
    if draft.parent:  # its warmup is over, and its state fixes some options
        space = {key: span for key, span in space.items() if key != WARMUP and may_change(key, draft.config)}
    return {key: span for key, span in space.items() if span and not is_within(key, draft.keys_set)}


def is_within(key: str, keys: Collection[str]) -> bool:
    """Return whether the key is among them, or is an item of one that is, as optimizer.betas.0 is."""
    return key in keys or key.rpartition(".")[0] in keys


def _interval_in(key: str, text: Any, draft: Draft) -> Interval:
    if not (interval := parse(f"{key}={text}", choices_of=lambda group: []).interval):
        raise InputError(f"_search_ of {key}: expected interval(a,b) or tag(log,interval(a,b)).")
    group, _, name = key.partition(".")
    if option := declared_by(group, draft.config[group]["_target_"]).options.get(name):
        for share in (0.01, 0.99):  # an end itself may be open
            option.check(f"_search_ of {key}", interval.at(share))
    return interval


def _usual_ranges(draft: Draft) -> Iterator[tuple[str, Interval]]:
    """Yield the rate, the decay, each momentum that is on, the AdamW part's rate, and a warmup that is on."""
    node, target = draft.config["optimizer"], draft.config["optimizer"]["_target_"]
    is_rule = not declared_by("optimizer", target).is_open
    rule = find_rule(target) if is_rule else None
    values = presets.option_values(node) if is_rule else {**signature_of(target).defaults, **node}
    formulas = [name for name, written in draft.written["optimizer"].items() if is_interpolated(written)]
    options = without(values, *formulas)
    yield RATE, _RATES
    if is_number(options.get("weight_decay")):
        is_applied_for_it = rule and "weight_decay" not in rule.own_options
        mode = values["weight_decay_mode"].removesuffix("_before_clip") if is_applied_for_it else None
        yield "optimizer.weight_decay", _DECAYS.get(mode or "", _DECAYS_OF_ANY_KIND)
    yield from _ranges_of_betas(options)
    if rule and (rule.falls_back or node.get("adamw_for")) and options.get("adamw_lr_ratio"):
        yield "optimizer.adamw_lr_ratio", _ADAMW_RATIOS
    if has_warmup(draft) and not is_interpolated(draft.written["scheduler"].get("warmup_steps")):
        yield WARMUP, _WARMUPS


def has_warmup(draft: Draft) -> bool:
    """Return whether the schedule has one. 0, 0% and 0ep are none."""
    return bool(re.search("[1-9]", str(draft.config["scheduler"].get("warmup_steps"))))


def _ranges_of_betas(options: Mapping[str, Any]) -> Iterator[tuple[str, Interval]]:
    """Tell a moment's coefficient by its name and its size. One that is off, or small, is something else."""
    for name, value in options.items():
        # RMSprop calls its decay alpha. In other optimizers, alpha is a step size.
        is_decay = name == "alpha" and is_number(value) and value >= 0.9
        if not (_NAMES_A_BETA.search(name) or is_decay):
            continue
        if isinstance(value, list | tuple):
            betas = [(f"{name}.{index}", index + 1, item) for index, item in enumerate(value)]
        else:
            betas = [(name, _moment_of(name, value), value)]
        for key, moment, beta in betas:
            if is_number(beta) and 0.5 <= beta < 1:
                yield f"optimizer.{key}", _BETAS[min(moment, len(_BETAS)) - 1]


def _moment_of(name: str, value: Any) -> int:
    if name[-1] in "123":
        return int(name[-1])
    return 2 if name in ("rho", "alpha") or (is_number(value) and value > _BETAS[0].high) else 1


def assignments_of(draft: Draft, values: Mapping[str, Any]) -> list[Assignment]:
    """Return what the user would type for these values. A torch optimizer's arguments must be added."""
    lists, assignments = dict[str, Assignment](), []
    for key, value in values.items():
        group, _, option = key.partition(".")
        name, _, item = option.partition(".")
        if not _lacks(draft, group, name):
            assignments.append(Assignment(key, [value]))
        elif item:
            default = signature_of(draft.config[group]["_target_"]).defaults.get(name) or ()
            lists[name] = Assignment(f"{group}.{name}", [list(default)], prefix="+")
            assignments.append(Assignment(key, [value]))
        else:
            assignments.append(Assignment(key, [value], prefix="+"))
    return [*lists.values(), *assignments]


def _lacks(draft: Draft, group: str, name: str) -> bool:
    if group not in presets.GROUPS or name in draft.config[group]:
        return False
    return declared_by(group, draft.config[group]["_target_"]).is_open
