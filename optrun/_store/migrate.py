"""Turns what an earlier release stored into today's format, so that no other reader has to guess.

Each file says its own format, because a resumed folder keeps its finished trials as they were written.
These functions change only what was read into memory.
"""

import math
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from optrun._base.errors import InputError
from optrun._data.generated import PUBLISHED_EXAMPLES
from optrun._rules import built_in_rules
from optrun._schema.metrics import RANKINGS
from optrun._schema.options import check_values
from optrun._schema.presets import GROUPS, is_import_path
from optrun._schema.settings import SECTIONS
from optrun._user_code import inputs

FORMAT = 2
Fields = dict[str, Any]

_TRAIN_DEFAULTS = check_values(SECTIONS["train"], {})
# What each later option was in effect before it existed, by the group and the target.
_BEFORE_THEY_EXISTED: dict[tuple[str, str], Fields] = {
    **{("data", source): {"strict": False} for source in ("csv", "npz", "text", "shakespeare")},
    ("model", "cnn"): {"layout": "channels_first"},
    ("model", "mlp"): {"base_width": None},
    ("model", "gpt"): {
        "head_width": None,
        "norm": "layer",
        "positions": "learned",
        "mlp": "gelu",
        "output_scale": 1.0,
        "base_width": None,
    },
}
_MOST_VALUES = 4  # of one key, in a command
_MOVED_MODULES = {"optrun.optim._pieces": "optrun._updates.pieces"}


class Unpickler(pickle.Unpickler):
    """Finds the classes that have moved. `torch.load` takes this file as its `pickle_module`."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("optrun._rules.") and name in built_in_rules():  # wherever it lies today
            return built_in_rules()[name]
        return super().find_class(_MOVED_MODULES.get(module, module), name)


def plan(file: Path, fields: Fields) -> Fields:
    if _format_of(file, fields) == 1:
        _plan_from_format_1(fields)
    for trial in fields["trials"]:
        _add_later_options(trial["config"])
    return fields


def summary(file: Path, fields: Fields, stack_width: int | None) -> Fields:
    if _format_of(file, fields) == 1 and fields.get("seconds"):
        fields["timed_among"] = stack_width  # it held a share of its stack's time
    return fields


def snapshot(fields: Fields, layout: Any, new_torch_state: Callable[[], Fields]) -> Fields:
    """Turn a loaded checkpoint of format 1, which named no format, into the fields of today's `Snapshot`.

    `layout` is the model's `flat.Layout`. `new_torch_state` gives the state of a newly made torch optimizer.
    """
    from optrun._models.own.instances import replace_tensors

    state = fields.pop("stack")
    if "tensors" in state:  # of a torch optimizer, only its attributes were kept, with the tensors in them
        tensors, attributes = state["tensors"], state["optimizer"]
        state = new_torch_state()
        replace_tensors(state["module"], tensors)
        state["optimizer"].__dict__.update(attributes)
        state["weights"] = {name: tensor.detach()[None] for name, tensor in tensors.items()}
        state["rates"]["scheduled"] = 0.0  # it is not known, so the groups keep their first ratios
    buffers = state.get("buffers", {})
    if "all" in buffers and "all" not in layout.shapes:  # the flat runner kept one vector
        buffers = layout.split_state(buffers["all"])
        state = {"weights": layout.split(state["weights"]["all"]), "buffers": buffers}
    # AdamW keeps both of these moments, and Muon only the first.
    state["without_adamw"] = [name for name, kept in buffers.items() if "m" in kept and "v" not in kept]
    del fields["compile"]
    return fields | {"state": state}


def command(kind: str, all_overrides: list[list[str]]) -> list[str]:
    """Return the likely words of the command that began a run. 0.1 kept only those of each trial."""
    values: dict[str, list[str]] = {}
    for override in dict.fromkeys(word for overrides in all_overrides for word in overrides):
        key, _, value = override.partition("=")
        values.setdefault(key, []).append(value)
    words = {"run": [], "sweep": ["-m"], "comparison": ["compare"]}[kind]
    for key, found in values.items():
        shown = found if len(found) <= _MOST_VALUES else [*found[:_MOST_VALUES], "..."]
        words.append(f"{key}={','.join(shown)}".removesuffix("="))
    return words


def _format_of(file: Path, fields: Fields) -> int:
    found = fields.pop("format", FORMAT)
    if found not in range(1, FORMAT + 1):
        raise InputError(f"{file} has format {found}, and this optrun reads up to {FORMAT}. Upgrade optrun.")
    return found


def _add_later_options(config: Fields) -> None:
    """A new option needs no new format. A trial that lacks it gets the value that keeps its meaning."""
    config.setdefault("start_from", None)
    if config["data"]["_target_"] != "none":
        config["data"].setdefault("transform", None)
        if not is_import_path(config["model"]["_target_"]):
            config["model"].setdefault("weights", None)
    config["train"] = _TRAIN_DEFAULTS | config["train"]
    if rule := built_in_rules().get(config["optimizer"]["_target_"]):
        config["optimizer"] |= rule.later_options(config["optimizer"])
    for (group, target), options in _BEFORE_THEY_EXISTED.items():
        if config[group]["_target_"] == target:
            config[group] |= {name: value for name, value in options.items() if name not in config[group]}


def _plan_from_format_1(plan: Fields) -> None:
    """Version 0.1 wrote format 1, and 0.2 added keys to it."""
    for trial in plan["trials"]:
        _trial_from_format_1(trial)
    for stack in plan["stacks"]:
        del stack["single"]
        # Both versions could compile the whole step. 0.1 named no runners.
        if stack.pop("compile", "no") != "no" or stack.get("runner") == "compiled":
            stack["runner"] = "eager"
    warnings = [trial.pop("warning", None) for trial in plan["trials"]]
    plan["caveats"] = [*dict.fromkeys(filter(None, warnings)), *plan.get("caveats", [])]
    if not plan.get("inputs"):
        cause = inputs.key_of(inputs.Kind.UNSEEN, "an earlier version of optrun began that run")
        plan["inputs"] = {inputs.EVERY_TRIAL: {cause: ""}}
    plan["searches"] = [_search_from_format_1(search, plan["trials"]) for search in plan.get("searches", [])]
    plan["comparison"] = _comparison_from_format_1(plan) if plan["comparison"] else None


def _trial_from_format_1(trial: Fields) -> None:
    config = trial["config"]
    if not trial.get("user_code"):  # in 0.1, only a group's target could be the user's
        targets = (config[group]["_target_"] for group in GROUPS)
        trial["user_code"] = list(filter(is_import_path, targets))
    if config["data"]["_target_"] == "mnist1d" and "examples" not in config["data"]:
        config["data"]["examples"] = PUBLISHED_EXAMPLES
        # Without this, the command that repeats it would train on today's default.
        trial["overrides"].append(f"data.examples={PUBLISHED_EXAMPLES}")


def _search_from_format_1(search: Fields, trials: list[Fields]) -> Fields:
    """Only Bayesian searches were stored. They kept the formulas that a trial now keeps itself."""
    recipes = search.pop("seeds")
    templates = [recipe["trial"] for recipe in recipes]
    for recipe in recipes:
        formulas = {"written": recipe["written"], "choices": recipe["choices"]}
        trials[recipe["trial"]] |= {"formulas": formulas, "typed": recipe.get("overrides")}
    planned = sum(trial["search"] == trials[templates[0]]["search"] for trial in trials)
    return search | {"method": "bayes", "tried": planned // len(templates), "templates": templates}


def _comparison_from_format_1(plan: Fields) -> Fields:
    comparison = plan["comparison"]
    if "group_keys" not in comparison:  # 0.1 had no workloads
        by = comparison.pop("by")
        comparison["group_keys"] = [by] if by else []
    metric = comparison.pop("metric", None)
    for candidate in comparison["candidates"]:
        score = {"metric": candidate.pop("metric", metric), "diverged_score": candidate.pop("diverged_score")}
        candidate.setdefault("is_baseline", False)
        candidate.setdefault("rank_by", plan["rank_by"])
        if "scoring" not in candidate:  # 0.1 knew what a diverged seed scores by one metric only
            candidate["scoring"] = {
                ranking.name: {"metric": counterpart.name, "diverged_score": math.nan}
                for ranking, counterpart in RANKINGS.items()
            }
            candidate["scoring"][plan["rank_by"]] = score
    # 0.2 gave a speed-up to a schedule that it could not shorten, and said so in a caveat.
    caveats = " ".join(plan["caveats"])
    for trial in plan["trials"]:
        scheduler = trial["config"]["scheduler"]
        is_named = f"scheduler={scheduler['_target_']} does not use total_steps" in caveats
        if is_named and "total_steps" not in scheduler.get("expression", ""):
            comparison["candidates"][trial["candidate"]]["can_be_shortened"] = False
    seed, count = plan["trials"][0]["config"]["seed"], comparison.pop("seeds")
    comparison["fresh_seeds"] = [[(seed + offset) % 2**32 for offset in range(1, count + 1)]]
    for place, candidate in enumerate(comparison["candidates"]):
        _one_tuning_from_format_1(plan, place, candidate)
    return comparison | {"has_earlier_statistics": True}


def _one_tuning_from_format_1(plan: Fields, place: int, candidate: Fields) -> None:
    """A candidate had one tuning. Sobol's was planned whole, so it was not stored as a search."""
    trials = {number: trial for number, trial in enumerate(plan["trials"]) if trial["candidate"] == place}
    tuning = [number for number, trial in trials.items() if trial["phase"] == "tune"]
    first = trials[tuning[0]]
    if first.get("search") is None:
        search = {"method": "sobol", "ranges": candidate["ranges"], "templates": tuning[:1]}
        plan["searches"].append(search | {"budget": len(tuning), "tried": len(tuning)})
        for number in tuning:
            trials[number]["search"] = len(plan["searches"]) - 1
    plan["searches"][first["search"]]["seed"] = first["config"]["seed"]
    for trial in trials.values():
        trial["tuning"] = 0
    # A tuning trial that was tried again may have become the best. Then only the last fresh seeds count.
    if finals := {number: trial["swept"] for number, trial in trials.items() if trial["phase"] == "final"}:
        last_choice = finals[max(finals)]
        first_fresh = min(number for number, swept in finals.items() if swept == last_choice)
        candidate |= {"must_choose": False, "first_fresh": first_fresh}
