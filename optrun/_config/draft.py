"""One trial's configuration: the chosen presets, every default, and the user's values on top."""

import copy
import inspect
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

from optrun._base.errors import InputError, first_line, shorten, suggest
from optrun._config.compose import Composed, Composer, Selection
from optrun._config.continuing import START_FROM, on_top_of
from optrun._data import TEXTS
from optrun._problems import WEIGHTS
from optrun._rules.shared import CLIPPING, RATE, SHARED
from optrun._schema import presets
from optrun._schema.metrics import VAL_LOSS
from optrun._schema.options import check_values, defaults
from optrun._schema.settings import SECTIONS, TOP
from optrun._spec.assignment import Assignment, assign, leaf_keys, merge, spell
from optrun._spec.declared import declared_by, signature_of
from optrun._spec.environment import restore_interpolations
from optrun._spec.interpolation import is_interpolated, leaves, resolve, sections_of
from optrun._spec.varying import VARY
from optrun._store import runs
from optrun._store.parents import Found
from optrun._store.plan import file_options_in

_HYDRA_KEYS = ("mode", "run.dir", "sweep.dir", "sweeper.params", "job.name")
_WINDOWS_OF_TOKENS = 256  # that are evaluated by default, since all of a token file may take days
_MISSING = "???"  # by which a file asks for a value
TRIAL_KEYS = (*presets.GROUPS, "train", "seed", "device", "rank_by", START_FROM)


@dataclass
class Draft:
    config: dict[str, Any]  # every key, checked
    written: dict[str, Any]  # the same before its interpolations are resolved
    choices: dict[str, Any]  # each group's chosen name
    given: set[str]  # the keys that the user set, on the command line or in an experiment
    keys_set: set[str]  # those, and the keys that the workload set
    assignments: Sequence[Assignment]
    presets_ranges: dict[str, str | None]  # what `_search_` says of each key. None takes its range away
    set_by_variants: frozenset[str]  # as in `Composed`
    parent: Found | None

    @property
    def swept(self) -> dict[str, Any]:
        return {sweep.key: sweep.values[0] for sweep in self.assignments if sweep.is_sweep}

    @property
    def names(self) -> dict[str, Any]:
        """The name of the optimizer, schedule, model and data: a preset's, or else the `_target_`."""
        return {group: self.choices.get(group, self.config[group]["_target_"]) for group in presets.GROUPS}


def _selects_a_file(composer: Composer, assignment: Assignment) -> bool:
    return composer.is_group(assignment.key.partition("@")[0]) and not isinstance(assignment.values[0], dict)


def _selection(assignment: Assignment) -> Selection:
    group, name, typed = assignment.key.partition("@")[0], assignment.values[0], str(assignment)
    if assignment.key not in (*presets.GROUPS, *presets.BUNDLES, "cluster"):  # a group of the user's
        return Selection(group, name if isinstance(name, str) else "", typed, typed)
    if group in presets.BUNDLES and (name is None or assignment.prefix == "~"):
        return Selection(group, "", f"~{group}", f"~{group}")
    if assignment.prefix == "~" or not isinstance(name, str) or not name:
        raise InputError(f"{typed}: expected the name of one {group}. See optrun list {group}.")
    # + is Hydra's habit for experiments, and changes nothing.
    return Selection(group, name, f"{group}={spell(name)}", typed)


def compose_draft(composer: Composer, assignments: Sequence[Assignment], check: bool = True) -> Draft:
    """Apply assignments of one value each. Without `check`, presets may still lack required values."""
    composed, parent = _composed(composer, assignments)
    written, given = _with_defaults(composed.config), set(composed.given)
    for assignment in assignments:
        if not _selects_a_file(composer, assignment):
            assign(written, assignment, composed.choices)
            given |= assignment.leaf_keys
    _check_sections(written)
    if check:
        _refuse_missing(written)
    else:
        _default_missing(written)
    inherits_epochs = "train.epochs" not in given and (parent or "train.epochs" in composed.from_workload)
    if "train.steps" in given and inherits_epochs:
        written["train"]["epochs"] = None  # which would replace the steps
    ranges = {
        f"{group}.{key}": text
        for group in presets.GROUPS
        for key, text in _ranges_in(composer, group, written[group], composed.choices.get(group)).items()
    }
    config = resolved_and_checked(written, composed.choices, check)
    if check and declared_by("optimizer", config["optimizer"]["_target_"]).is_open:
        if "lr" not in composed.config.get("optimizer", {}) and "optimizer.lr" not in given:
            marked = _with_clipping_marked(config["optimizer"], composed.from_workload)
            written["optimizer"]["lr"] = _default_rate(marked)
            config = resolved_and_checked(written, composed.choices)  # other keys may be built from it
        config["optimizer"] = _with_clipping_marked(config["optimizer"], composed.from_workload)
    if parent:
        config[START_FROM] = str(parent.parent)
    keys_set = given | composed.from_workload
    return Draft(
        config,
        written,
        composed.choices,
        given,
        keys_set,
        assignments,
        ranges,
        composed.set_by_variants,
        parent,
    )


def _composed(composer: Composer, assignments: Sequence[Assignment]) -> tuple[Composed, Found | None]:
    """Merge the files that are chosen, over the parent's configuration if there is a parent."""
    selecting = [assignment for assignment in assignments if _selects_a_file(composer, assignment)]
    composed = composer.compose(tuple(map(_selection, selecting)))
    typed = _start_from_in(composed, [other for other in assignments if other not in selecting])
    if typed in (None, _MISSING):
        return composed, None
    parent = composer.find_parent(TOP[START_FROM].check(START_FROM, typed))
    return on_top_of(parent, composed, composer), parent


def _start_from_in(composed: Composed, assignments: Sequence[Assignment]) -> Any:
    typed = [assignment.values[0] for assignment in assignments if assignment.key == START_FROM]
    value = typed[-1] if typed else composed.config.get(START_FROM)
    if not is_interpolated(value):
        return value
    config = _with_defaults(composed.config)
    for assignment in assignments:  # some may name options that only the parent's choices have
        assign(config, replace(assignment, prefix="++"), composed.choices)
    return resolve(config, composed.choices)[START_FROM]


def _with_defaults(from_files: dict[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {group: {} for group in presets.GROUPS}
    config |= {name: defaults(options) for name, options in SECTIONS.items()} | defaults(TOP) | {"hydra": {}}
    merge(config, copy.deepcopy(from_files))
    _check_sections(config)
    restore_interpolations(config)
    for group in presets.GROUPS:
        target = config[group].get("_target_")
        config[group] = {"_target_": target, **defaults(declared_by(group, target).options), **config[group]}
    if "rank_by" not in from_files and config["data"]["_target_"] in TEXTS:
        config["rank_by"] = VAL_LOSS.name  # as language models are compared
    if config["data"]["_target_"] == "tokens" and "eval_examples" not in (from_files.get("train") or {}):
        config["train"]["eval_examples"] = _WINDOWS_OF_TOKENS
    return config


def _refuse_missing(config: dict[str, Any]) -> None:
    for path, value in leaves(config):
        # A sweep's parameter is asked for under its own key, unless one that is typed replaces it.
        if value == _MISSING and path[:2] != ("hydra", "sweeper"):
            key = ".".join(path)
            raise InputError(f"{key} needs a value, in place of ???. Add {key}=VALUE.")


def _default_missing(config: dict[str, Any]) -> None:
    """Put defaults in place of ???, for a draft that is read before all that was typed is applied."""
    sections = [(config[name], options) for name, options in sections_of(config).items()]
    for node, options in [(config, TOP), *sections]:
        for name, default in defaults(options).items():
            if node.get(name) == _MISSING:
                node[name] = default


def _ranges_in(composer: Composer, group: str, node: dict[str, Any], choice: Any) -> dict[str, Any]:
    """Return a group's `_search_`. A workload may give ranges for just some choices, under `only`."""
    ranges: dict[str, Any] = dict(node.get("_search_") or {})
    if not isinstance(ranges.get("only"), dict):
        return ranges
    by_choice = ranges.pop("only")
    for name, own in by_choice.items():
        key = f"{group}._search_.only.{name}"
        if not (presets.is_import_path(name) or composer.repository.config_exists(f"{group}/{name}")):
            raise InputError(f"{key}: there is no such {group}. {suggest(name, composer.choices(group))}")
        if not isinstance(own, dict):
            raise InputError(f"{key}: expected `KEY: interval(a,b)` lines.")
    return ranges | by_choice.get(choice, {})


def _check_sections(config: dict[str, Any]) -> None:
    for name in (*presets.GROUPS, *SECTIONS, "hydra"):
        if not isinstance(config.get(name), dict):
            message = f"{name}={shorten(config.get(name))}: {name} holds keys, as in {name}.KEY=VALUE."
            if name in presets.GROUPS:
                message += f" In a file, choose one with `defaults: [override /{name}: NAME]`."
            raise InputError(message)


def resolved_and_checked(
    written: dict[str, Any], choices: dict[str, Any], with_presets: bool = True
) -> dict[str, Any]:
    config = resolve(written, choices) if is_interpolated(written) else written
    checked = {group: config[group] for group in presets.GROUPS}
    for group in presets.GROUPS if with_presets else ():
        target, values = config[group].get("_target_"), presets.option_values(config[group])
        declared = declared_by(group, target)
        ours = {name: values[name] for name in values if name in declared.options or not declared.is_open}
        checked[group] = {"_target_": target, **values, **check_values(declared.options, ours, f"{group}.")}
    if with_presets:
        _mark_weights(checked["model"])
        for group, name in file_options_in(checked):
            typed = checked[group][name]
            path = runs.named(typed) if group == "model" else Path(typed).expanduser()
            checked[group][name] = str(path.absolute())
    for name, options in SECTIONS.items():
        checked[name] = check_values(options, config[name], f"{name}.")
    for key in leaf_keys(config["hydra"]):
        if not key.startswith(_HYDRA_KEYS):
            raise InputError(
                f"hydra.{key} is not used. optrun reads only hydra.{', hydra.'.join(_HYDRA_KEYS)}."
            )
    rest = {key: value for key, value in config.items() if key not in checked and key != "hydra"}
    for key in map(str, rest):
        if key.partition(".")[0] == "only":
            raise InputError(f"{key}: in a file, write only.CHOICE.KEY lines under hydra.sweeper.params.")
        if key.partition(".")[0] in checked:
            raise InputError(f"{key}: in a file, nest it, as in `{key.replace('.', ': {', 1)}: VALUE}}`.")
    return checked | check_values(TOP, rest) | {"hydra": config["hydra"]}


def _mark_weights(node: dict[str, Any]) -> None:
    """Mark `model.weights` as optrun's to load, unless the user's function has an argument of that name."""
    target = node["_target_"]
    if "weights" not in node or not presets.is_import_path(target) or "weights" in signature_of(target).names:
        return
    if path := WEIGHTS.check("model.weights", node.pop("weights")):
        node |= {"weights": path, presets.APPLIED_BY_OPTRUN: ["weights"]}


def _default_rate(node: dict[str, Any]) -> float:
    """Return `optimizer.lr` for a torch optimizer, if the user gave none."""
    target, signature = node["_target_"], signature_of(node["_target_"])
    try:
        factory = presets.import_target(target)
    except presets.UserCodeError:  # its trials will show what is wrong
        return RATE["lr"].default
    if not signature.takes("lr"):
        return 1.0  # a factor on the rates that it chooses
    if "lr" in signature.names:
        rate = inspect.signature(factory).parameters["lr"].default
        if rate is None:  # it may work one out
            rate = _first_param_group(node).get("lr")
    else:
        rate = _first_param_group(node).get("lr", 1.0)
    if rate is inspect.Parameter.empty:
        return RATE["lr"].default
    if not isinstance(rate, Real):
        raise InputError(f"optimizer={target}: its default rate is {rate}, not a number. Give optimizer.lr.")
    return float(rate)


def _first_param_group(node: dict[str, Any]) -> dict[str, Any]:
    from optrun._updates.torch_optimizer import group_without_a_rate

    ours = ("lr", *node.get(presets.APPLIED_BY_OPTRUN, ()))
    options = {name: value for name, value in presets.option_values(node).items() if name not in ours}
    try:
        return group_without_a_rate(node["_target_"], options)
    except Exception as error:
        raise InputError(
            f"optimizer={node['_target_']}: making it, to find its default rate, raised {first_line(error)}"
        ) from None


def _with_clipping_marked(node: dict[str, Any], from_workload: Collection[str]) -> dict[str, Any]:
    """Check a torch optimizer's options, and mark the clipping that optrun applies as its class lacks it."""
    target, signature = node["_target_"], signature_of(node["_target_"])
    if signature.first == "optimizer" and "optimizer" in node:
        raise InputError(
            f"optimizer={target}: it wraps an optimizer that is made already. Name a function of "
            "yours, f(params, lr), that makes both."
        )
    if VARY in node and VARY not in signature.names:
        raise InputError(f"optimizer.vary: only a rule's options can vary, and {target} is not a rule.")
    for name in SHARED:
        if name not in node or name in CLIPPING or signature.takes(name):
            continue
        if f"optimizer.{name}" in from_workload:
            raise InputError(
                f"The workload sets optimizer.{name}, which {target} does not take. "
                f"To go without it, add '~optimizer.{name}'."
            )
        raise InputError(f"optimizer.{name}: it is an option of rules, and {target} does not take it.")
    names = [name for name in CLIPPING if name in node and name not in signature.names]
    checked = {name: CLIPPING[name].check(f"optimizer.{name}", node[name]) for name in names}
    return node | checked | {presets.APPLIED_BY_OPTRUN: names} if names else node
