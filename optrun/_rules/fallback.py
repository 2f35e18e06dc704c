"""AdamW in place of a rule, for the tensors that `adamw_for` names and those that Muon cannot take."""

from collections.abc import Mapping
from typing import Any

from optrun._options import Fraction, defaults
from optrun._rules.adam import moments, normalized
from optrun._rules.base import Rule
from optrun._rules.numbers import debias
from optrun._rules.view import Param, Tensor


def adamw_direction(p: Param, beta1: Fraction = 0.9, beta2: Fraction = 0.999) -> Tensor:
    m, v = moments(p, beta1, beta2)
    direction = normalized(m, v, debias(beta1, p.t), debias(beta2, p.t), p.shared["adamw_eps"])
    return direction.mul_(p.shared["adamw_lr_ratio"])


FALLBACK = Rule(adamw_direction, elementwise=True)


def fallback_options(rule: Rule, values: Mapping[str, Any]) -> dict[str, Any]:
    """From the values of the rule that it stands in for. The betas and the decay may be that rule's own."""
    taken = {
        name: values[name] for name in ("beta1", "beta2", "weight_decay") if values.get(name) is not None
    }
    return {
        **rule.shared_values(values),
        **defaults(FALLBACK.own_options),
        **taken,
        "weight_decay_mode": "decoupled",
    }
