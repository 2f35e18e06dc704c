"""A parameter group's keys: the options of its rule, torch's own, and those that other code keeps there."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from itertools import chain, repeat
from typing import Any

from torch import Tensor

from optrun._base.errors import InputError, shorten
from optrun._rules.base import Rule
from optrun._schema.options import Option, choice, items_in
from optrun._schema.roles import ROLES

# torch.distributed.checkpoint keeps only the state and the groups, so the groups hold these too.
RULE_KEY = "optrun_rule"
SEED_KEY = "optrun_seed"
EVALUATING_KEY = "optrun_evaluating"
TRAINING_WEIGHTS = "training_weights"  # in the state of each tensor, while its group is evaluating
_ROLE = Option(choice(*ROLES), default=None, nullable=True)
_NEARNESS = 0.8  # `weight_deacy` is nearer than this to an option, and layer decay's `lr_scale` is not
_TUPLES = {"betas": "beta", "eps": "eps"}
_ELSEWHERE_CALLED = {
    "learning_rate": "lr",
    "epsilon": "eps",
    "momentum": "beta1",
    "betas": "momentum",
    "alpha": "rho",
}


def described_tensors(group: Mapping[str, Any]) -> Iterator[tuple[Tensor, str | None, str | None, bool]]:
    """Yield each tensor with its name, its role and whether it is a bank, as far as the group knows them."""
    keys = ("param_names", "param_roles", "param_banks")
    # Tensors that were appended to a group are in none of these lists.
    names, roles, banks = (chain(group.get(key) or (), repeat(None)) for key in keys)
    for tensor, name, role, is_bank in zip(group["params"], names, roles, banks, strict=False):
        yield tensor, name, group.get("role") or role, bool(is_bank)


def checked_group(group: Mapping[str, Any], defaults: Mapping[str, Any], rule: Rule) -> dict[str, Any]:
    """Every option's checked value, and the group's other keys as they are."""
    given = spread_tuples(group, rule)
    others = {key: value for key, value in given.items() if key not in rule.options}
    for key, value in others.items():
        if meant := _option_meant_by(str(key), value, rule):
            raise InputError(f"{key}={shorten(value)}: there is no such option. Did you mean {meant}?")
    _refuse_vary(given, rule)
    if others.get("maximize"):
        raise InputError("maximize=true: optrun's optimizers only minimise. Negate the loss.")
    _ROLE.check("role", others.get("role"))
    values = spread_tuples(defaults, rule) | given
    others.pop(RULE_KEY, None)  # the group may be another optimizer's
    return others | checked_options({name: values[name] for name in rule.options}, rule)


def checked_options(values: Mapping[str, Any], rule: Rule) -> dict[str, Any]:
    """As a group holds them. A rate that is a tensor stays one, since its owner may change it in place."""
    _refuse_vary(values, rule)
    checked = gather_betas(rule.check(values))
    return checked | {"lr": values["lr"]} if isinstance(values.get("lr"), Tensor) else checked


def refuse_a_second_estimate(groups: list[dict[str, Any]], rule: Rule) -> None:
    """Groups that share an estimate must compute it alike."""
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
    """None for a key that other code keeps in the group."""
    if (name := _ELSEWHERE_CALLED.get(key)) in rule.options:
        return name
    names = [*rule.options, "betas"] if "beta2" in rule.options else list(rule.options)
    for name in get_close_matches(key.lower(), names, cutoff=_NEARNESS):
        # A further word shows another meaning, as in `weight_decay_end`.
        if set(name.split("_")) < set(key.lower().split("_")):
            continue
        # So does a value that the option could not take, as in `lr_multiplier: 0.5`.
        with suppress(InputError):
            for each, number in spread_tuples({name: value}, rule).items():
                rule.options[each].check(key, number)
            return name
    return None


def spread_tuples(options: Mapping[str, Any], rule: Rule) -> dict[str, Any]:
    """Replace torch's `betas` by beta1, beta2 and so on, and the `eps` of its Adafactor by eps1 and eps2."""
    values = dict(options)
    for key, stem in _TUPLES.items():
        if key not in values or key in rule.options or f"{stem}2" not in rule.options:
            continue
        items = items_in(given := values.pop(key))
        if len(items) < 2 or f"{stem}{len(items)}" not in rule.options:
            raise InputError(f"{key}={given}: expected ({stem}1, {stem}2).")
        for index, item in enumerate(items, 1):
            if f"{stem}{index}" in values:
                raise InputError(f"{key} and {stem}{index} are both given: keep one.")
            values[f"{stem}{index}"] = item
    return values


def gather_betas(values: dict[str, Any]) -> dict[str, Any]:
    if "beta1" in values and "beta2" in values:
        values["betas"] = (values.pop("beta1"), values.pop("beta2"))
    return values
