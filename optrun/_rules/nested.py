"""Runs a built-in rule within a rule of the user's, with all that the stages would otherwise do for it."""

import copy
from collections.abc import Mapping
from typing import Any

from optrun._base.errors import suggest
from optrun._rules.base import Param, Rule, Tensor
from optrun._rules.shared import LAYERWISE, LAZY
from optrun._schema.options import defaults


def why_not_nested(rule: Rule) -> str | None:
    if rule.averaged:
        return "the model is evaluated at weights of its own"
    return "all tensors share its estimate of the rate" if rule.common_state else None


def nested_options(rule: Rule) -> dict[str, Any]:
    """Return the defaults of the options that a caller may give. Patterns and decay belong to the caller."""
    own = defaults(rule.own_options)
    return {name: value for name, value in own.items() if name not in (*LAYERWISE, *LAZY)}


def nested_direction(
    rule: Rule, outer: Param, grad: Tensor | None, given: Mapping[str, Any]
) -> Tensor | None:
    name, options = rule.update.__name__, nested_options(rule)
    if not hasattr(outer, "w"):
        raise TypeError(f"rules.{name} takes p first, as in rules.{name}(p) or rules.{name}(p, grad).")
    for key, value in given.items():
        if key not in options:
            raise TypeError(f"rules.{name} has no option {key}. {suggest(key, options)}")
        is_by_trial = hasattr(value, "shape")
        options[key] = value if is_by_trial else rule.own_options[key].check(f"rules.{name}: {key}", value)
    if (rule.period or rule.after_step) and not isinstance(outer.t, int):
        raise TypeError(f"rules.{name} does more at some steps, so a rule that calls it cannot be fused.")
    weight = outer.w  # read before the copy, so that both share this cached tensor
    p = copy.copy(outer)
    p.rule, p.state_prefix = rule, f"{outer.state_prefix}{name}_"
    p.options = {**outer.options, **options}
    p.grad = outer.grad if grad is None else grad
    p.weight_decay = 0.0
    if rule.noisy:
        p.noise = weight.new_empty(weight.shape).normal_()
    direction = p.call(rule.update)
    if rule.after_step:  # it reads only the state, so it need not wait for the weight to move
        p.call(rule.after_step)
    if direction is None:
        return None
    if rule.trust:
        return direction * p.spread(p.call(rule.trust, p.norm(weight), p.norm(direction)))
    return direction.clone()  # it may be the state itself, which the caller must not change
