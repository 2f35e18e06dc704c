"""optrun's optimizers and schedules, for any torch code.

Each core preset has a class of its usual name (`LAMB`, `AdamW`, `SGD`, ...), with the default rate of
torch or of its paper. `create` takes the command line's names and defaults.
"""

import inspect as _inspect
from typing import Any as _Any

from optrun import _presets
from optrun._options import defaults as _defaults
from optrun._rules import built_in_rules as _built_in_rules
from optrun._rules.base import Rule as _Rule
from optrun.optim._optimizer import Optimizer as _Optimizer
from optrun.optim._scheduler import LRScheduler


def create(name: str | _Rule, params: _Any, **options: _Any) -> _Optimizer:
    """An optimizer from a preset's name, a rule, or a rule's import path.

    `params` is what torch's optimizers take, or a module, whose tensors then have names and roles.
    """
    return _Optimizer(params, name, **options)


def _define_class(name: str, preset: dict[str, _Any]) -> type:
    rule, default_lr = _built_in_rules()[preset["_target_"]], preset["_class_"]["lr"]

    def __init__(self: _Optimizer, params: _Any, lr: float = default_lr, **options: _Any) -> None:
        _Optimizer.__init__(self, params, name, lr=lr, **options)

    values = _defaults(rule.options) | _presets.option_values(preset) | {"fused": False}
    keyword = _inspect.Parameter.KEYWORD_ONLY
    positional = list(_inspect.signature(__init__).parameters.values())[1:3]
    keywords = [
        _inspect.Parameter(key, keyword, default=value) for key, value in values.items() if key != "lr"
    ]
    members = {
        "__init__": __init__,
        "__module__": __name__,
        "__doc__": f"{preset['_doc_']}\n\n{_inspect.getdoc(rule.update)}",
        "__signature__": _inspect.Signature(positional + keywords),
    }
    return type(preset["_class_"]["name"], (_Optimizer,), members)


def _define_classes() -> dict[str, type]:
    presets = {name: _presets.load_preset("optimizer", name) for name in _presets.preset_names("optimizer")}
    return {
        each["_class_"]["name"]: _define_class(name, each)
        for name, each in presets.items()
        if "_class_" in each
    }


_CLASSES = _define_classes()
globals().update(_CLASSES)
__all__ = ["LRScheduler", "create", *_CLASSES]
