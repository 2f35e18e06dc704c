"""Brings the state dicts and pickles of earlier releases up to date, so that no other reader guesses.

Every release has written format 1. Later ones only added keys, which these functions fill in.
"""

from collections.abc import Iterable
from typing import Any

from optrun._base.errors import InputError
from optrun._rules.base import Rule
from optrun.optim._groups import RULE_KEY, SEED_KEY, spread_tuples

FORMAT = 1
_IN_EVERY_GROUP = "weight_decay_mode"  # of every release, and of no torch optimizer


def _refuse_a_newer_format(header: dict[str, Any]) -> None:
    if header.get("format", 0) > FORMAT:
        raise InputError(f"This state dict has format {header['format']}, and needs a newer optrun.")


def optimizer_state_dict(saved: dict[str, Any], rule: Rule) -> dict[str, Any]:
    """Return a copy whose groups name their rule and seed, which release 0.1 kept only in the header."""
    header = saved.get("optrun", {})  # torch.distributed.checkpoint drops it
    _refuse_a_newer_format(header)
    groups = [dict(group) for group in saved.get("param_groups", [])]
    for group in groups:
        if _IN_EVERY_GROUP in group:
            group.setdefault(RULE_KEY, rule.update.__name__)
        if rule.noisy and "seed" in header:
            group.setdefault(SEED_KEY, header["seed"])
    return {**saved, "param_groups": groups}


def add_later_options(groups: Iterable[dict[str, Any]], rule: Rule, own_keys: dict[str, Any]) -> None:
    """Give loaded or unpickled groups, in place, the options and `optrun_` keys that were added since."""
    for group in groups:
        for key, value in (own_keys | rule.later_options(spread_tuples(group, rule))).items():
            group.setdefault(key, value)


def scheduler_state_dict(saved: dict[str, Any]) -> dict[str, Any]:
    """Return a copy that has `is_in_charge`. In release 0.1, loading always set the optimizer's rates."""
    _refuse_a_newer_format(saved)
    return {"is_in_charge": True, **saved}


def scheduler_attributes(pickled: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled scheduler's attributes, with the later ones as a scheduler has them in mid-run."""
    flags = dict.fromkeys(("_has_observed", "_has_warned", "_was_overruled"), False)
    return {**flags, "_step_count": 1, "_first_group": None, "_factors": {}, **pickled}
