"""Checks parameter groups, whose keys are the rule's options, torch's own, and those of other code."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import chain, repeat
from typing import Any

from torch import Tensor

from optrun._base.errors import InputError, listed, shorten
from optrun._rules.base import Rule
from optrun._rules.patterns import (
    PATTERN_OPTIONS,
    ROLE_LR,
    ROLES,
    matches,
    patterns_in,
    role_factors,
    role_in,
)
from optrun._schema.options import Option, items_in, one_of

Group = Mapping[str, Any]

# torch.distributed.checkpoint keeps only the state and the groups, so the groups hold these too.
RULE_KEY = "optrun_rule"
SEED_KEY = "optrun_seed"
EVALUATING_KEY = "optrun_evaluating"
TRAINING_WEIGHTS = "training_weights"  # in the state of each tensor, while its group is evaluating
# torch.distributed.checkpoint asks a checkpoint for every key of a group, and older ones lack these. So a
# group holds them only where they are in use.
_OPTIONAL: Group = {"hyperball": [], "sam_rho": None, "orthogonalize": "newton_schulz"}
_ROLE = Option(one_of(*ROLES), default=None, nullable=True)
_TYPO_SIMILARITY = 0.8  # `weight_deacy` is more like an option than this, and layer decay's `lr_scale` less
_LISTED_TENSORS = 12
_TUPLES = {"betas": "beta", "eps": "eps"}
_SYNONYMS = {
    "learning_rate": "lr",
    "epsilon": "eps",
    "momentum": "beta1",
    "betas": "momentum",
    "alpha": "rho",
}


def described_tensors(group: Group) -> Iterator[tuple[Tensor, str | None, str | None, bool]]:
    """Yield each tensor with its name, its role and whether it is a bank, as far as the group knows them."""
    keys = ("param_names", "param_roles", "param_banks")
    # Tensors that were appended to a group are in none of these lists.
    names, roles, banks = (chain(group.get(key) or (), repeat(None)) for key in keys)
    for tensor, name, role, is_bank in zip(group["params"], names, roles, banks, strict=False):
        yield tensor, name, group.get("role") or role, bool(is_bank)


def checked_group(group: Group, defaults: Group, rule: Rule) -> dict[str, Any]:
    """Return every option's checked value, and the group's other keys as they are."""
    given = spread_tuples(group, rule)
    others = {key: value for key, value in given.items() if key not in rule.options}
    for key, value in others.items():
        if meant := _option_meant_by(str(key), value, rule):
            raise InputError(f"{key}={shorten(value)}: there is no such option. Did you mean {meant}?")
    _refuse_vary(given, rule)
    if others.get("maximize"):
        raise InputError("maximize=true: optrun's optimizers only minimise. Negate the loss.")
    _ROLE.check("role", others.get("role"))
    values = options_in(defaults, rule) | given
    others.pop(RULE_KEY, None)  # the group may be another optimizer's
    checked = checked_options({name: values[name] for name in rule.options}, rule)
    # torch would fill in the optimizer's own value of an option that this group switches off.
    switched_off = {name: values[name] for name in _OPTIONAL if name in defaults and name not in checked}
    return others | checked | switched_off


def options_in(group: Group, rule: Rule) -> dict[str, Any]:
    """Return a group's keys, with every option of the rule among them."""
    unused = {name: value for name, value in _OPTIONAL.items() if name in rule.options}
    return unused | spread_tuples(group, rule)


def checked_options(values: Mapping[str, Any], rule: Rule) -> dict[str, Any]:
    """Return the checked options as a group holds them, with beta1 and beta2 as torch's `betas`."""
    _refuse_vary(values, rule)
    checked = rule.check(values)
    if "beta1" in checked and "beta2" in checked:
        checked["betas"] = (checked.pop("beta1"), checked.pop("beta2"))
    if isinstance(values.get("lr"), Tensor):
        checked["lr"] = values["lr"]  # its owner may change it in place
    unused = [name for name, off in _OPTIONAL.items() if name in checked and checked[name] == off]
    return {name: value for name, value in checked.items() if name not in unused}


def refuse_a_second_estimate(groups: list[dict[str, Any]], rule: Rule) -> None:
    """Refuse groups that share an estimate, such as Prodigy's d, and would compute it differently."""
    sharing = [spread_tuples(group, rule) for group in groups if rule.shares_estimate(group)]
    for name in rule.common_options:
        if len({values[name] for values in sharing}) > 1:
            raise InputError(
                f"{name}={sharing[-1][name]}: the groups share one estimate, so they need the same {name}. "
                "With share_estimate=False, each has its own."
            )


def _refuse_vary(values: Mapping[str, Any], rule: Rule) -> None:
    if isinstance(values.get("vary"), Mapping) and "vary" not in rule.options:
        raise InputError(
            "vary is for the command line. Here, set the option in param_groups before each step."
        )


def _option_meant_by(key: str, value: Any, rule: Rule) -> str | None:
    """Return the option that `key` is a typo or a synonym of, or None if it is a key of other code."""
    if (name := _SYNONYMS.get(key)) in rule.options:
        return name
    names = [*rule.options, "betas"] if "beta2" in rule.options else list(rule.options)
    for name in get_close_matches(key.lower(), names, cutoff=_TYPO_SIMILARITY):
        # A further word shows another meaning, as in `weight_decay_end`.
        if set(name.split("_")) < set(key.lower().split("_")):
            continue
        # So does a value that the option could not take, as in `lr_multiplier: 0.5`.
        with suppress(InputError):
            for option, number in spread_tuples({name: value}, rule).items():
                rule.options[option].check(key, number)
            return name
    return None


def spread_tuples(options: Mapping[str, Any], rule: Rule) -> dict[str, Any]:
    """Replace torch's `betas` by beta1, beta2 and so on, and the `eps` of its Adafactor by eps1 and eps2."""
    values = dict(options)
    for key, stem in _TUPLES.items():
        if key not in values or key in rule.options or f"{stem}2" not in rule.options:
            continue
        given = values.pop(key)
        items = items_in(given)
        if len(items) < 2 or f"{stem}{len(items)}" not in rule.options:
            raise InputError(f"{key}={given}: expected ({stem}1, {stem}2).")
        for index, item in enumerate(items, 1):
            if f"{stem}{index}" in values:
                raise InputError(f"{key} and {stem}{index} are both given: keep one.")
            values[f"{stem}{index}"] = item
    return values


def refuse_idle_patterns(groups: Sequence[Group], rule: Rule, exempt: Sequence[Group]) -> None:
    """Refuse a list of patterns that picks no tensor of its groups, unless one of `exempt` has it too."""
    for option in (*PATTERN_OPTIONS, ROLE_LR):
        exempt_lists = [_patterns_of(values, option, rule) for values in exempt]
        tensors_by_list: dict[tuple[str, ...], list[tuple[str | None, str | None]]] = {}
        for group in groups:
            if patterns := _patterns_of(group, option, rule):
                for _, name, role, _ in described_tensors(group):
                    tensors_by_list.setdefault(patterns, []).append((name, role))
        for patterns, tensors in tensors_by_list.items():
            names = [name for name, _ in tensors if name]
            asks_for_names = not all(map(role_in, patterns))
            if asks_for_names and not names:
                raise InputError(
                    f"{option}={list(patterns)} matches names, and these tensors have none. Pass the model "
                    f"or model.named_parameters(), or set {option}=[]."
                )
            picks_any = any(matches(pattern, name, role) for pattern in patterns for name, role in tensors)
            # Without roles, a preset with Hyperball would be the plain rule under another name.
            is_blind = option == "hyperball" and not any(role for _, role in tensors)
            if picks_any or (patterns in exempt_lists and not is_blind):
                continue
            reason = "no tensor has a role. Pass the model itself, or set a group's role."
            if offered := (names if asks_for_names else [f"role:{role}" for _, role in tensors if role]):
                reason = f"it matches none of {listed(offered, _LISTED_TENSORS)}."
            raise InputError(f"{option}={list(patterns)}: {reason}")


def _patterns_of(group: Group, option: str, rule: Rule) -> tuple[str, ...]:
    shared = rule.shared_values(group)
    if option == ROLE_LR and option in shared:
        return tuple(f"role:{role}" for role in role_factors(shared))
    return tuple(patterns_in(shared.get(option, [])))
