"""AdamW in place of a rule, for the tensors that `adamw_for` names and those that Muon cannot take."""

from collections.abc import Mapping
from typing import Any

from optrun._rules.adam import moments, normalized
from optrun._rules.base import Param, Rule, Tensor
from optrun._rules.numbers import debias
from optrun._schema.options import Fraction, Positive, defaults


def adamw_direction(p: Param, beta1: Fraction = 0.9, beta2: Fraction = 0.999) -> Tensor:
    m, v = moments(p, beta1, beta2)
    direction = normalized(m, v, debias(beta1, p.t), debias(beta2, p.t), p.shared["adamw_eps"])
    return direction.mul_(p.shared["adamw_lr_ratio"])


def adamw_at_estimate(
    p: Param, beta1: Fraction = 0.9, beta2: Fraction = 0.999, d0: Positive = 1e-6
) -> Tensor:
    """AdamW at the rate lr·d. These tensors get a copy of Prodigy's estimate d after each step."""
    p.lr = p.lr * p.scalar_state("d", d0)
    return adamw_direction(p, beta1, beta2)


_ADAMW = Rule(adamw_direction, elementwise=True)
_ADAMW_AT_ESTIMATE = Rule(adamw_at_estimate, decays_last=True, common_state=("d",))
FALLBACKS = (_ADAMW, _ADAMW_AT_ESTIMATE)


def fallback_for(rule: Rule, values: Mapping[str, Any]) -> tuple[Rule, dict[str, Any]]:
    """Return the AdamW that stands in for a rule, and its values. Betas and decay may be that rule's own."""
    fallback = _ADAMW_AT_ESTIMATE if rule.shares_estimate(values) else _ADAMW
    names = (*fallback.own_options, "weight_decay")
    taken = {name: values[name] for name in names if values.get(name) is not None}
    own = defaults(fallback.own_options) | taken
    return fallback, {**rule.shared_values(values), **own, "weight_decay_mode": "decoupled"}
