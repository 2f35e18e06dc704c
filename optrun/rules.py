"""The built-in rules and Muon's parts, for a rule of your own to call.

`rules.adam(p, grad=None, **options)` updates Adam's state and returns its direction, for `grad` if that is
given. Each rule keeps its state apart from yours, so call it once in a step. One that sets the weights
itself, as FTRL does, changes `p.w` and returns None. `kron` and `sgld` draw their noise from torch's global
generator, which a state dict does not hold.
"""

import inspect as _inspect
from collections.abc import Callable as _Callable
from typing import Any as _Any

from optrun._rules import built_in_rules as _built_in_rules
from optrun._rules import nested as _nested
from optrun._rules.base import Rule as _Rule
from optrun._rules.muon import muon_momentum, muon_scale
from optrun._rules.orthogonal import orthogonalize


def _as_function(rule: _Rule) -> _Callable[..., _Any]:
    def direction(p: _Any, grad: _Any = None, **options: _Any) -> _Any:
        return _nested.nested_direction(rule, p, grad, options)

    positional = list(_inspect.signature(direction).parameters.values())[:2]
    keywords = [
        _inspect.Parameter(name, _inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, default in _nested.nested_options(rule).items()
    ]
    direction.__signature__ = _inspect.Signature(positional + keywords)  # type: ignore[attr-defined]
    direction.__name__ = direction.__qualname__ = rule.update.__name__
    direction.__doc__ = rule.update.__doc__
    return direction


_FUNCTIONS = {
    name: _as_function(rule) for name, rule in _built_in_rules().items() if not _nested.why_not_nested(rule)
}
globals().update(_FUNCTIONS)
__all__ = ["muon_momentum", "muon_scale", "orthogonalize", *_FUNCTIONS]


def __getattr__(name: str) -> _Any:
    if rule := _built_in_rules().get(name):
        raise AttributeError(f"{name} cannot run within another rule: {_nested.why_not_nested(rule)}.")
    raise AttributeError(f"optrun.rules has no {name}. It has {', '.join(sorted(__all__))}.")
