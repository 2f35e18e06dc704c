"""Makes a class of each core preset, with a signature that lists its options."""

import inspect
from collections.abc import Sequence
from inspect import Parameter
from typing import Any

from optrun._rules import built_in_rules
from optrun._rules.base import Rule
from optrun._schema import presets
from optrun._schema.options import defaults
from optrun.optim._optimizer import Optimizer

_OPTIONAL = ("betas", "seed")
_BETAS = ("beta1", "beta2", "beta3")


def define_classes() -> dict[str, type]:
    shipped = {name: presets.load_preset("optimizer", name) for name in presets.preset_names("optimizer")}
    return {
        each["_class_"]["name"]: _define_class(name, each)
        for name, each in shipped.items()
        if "_class_" in each
    }


def _define_class(name: str, preset: dict[str, Any]) -> type:
    rule, default_lr = built_in_rules()[preset["_target_"]], preset["_class_"]["lr"]
    keywords = _keywords(rule, preset)
    default_of = {each.name: each.default for each in keywords}

    def __init__(self: Optimizer, params: Any, lr: float = default_lr, **options: Any) -> None:
        # A tool that reads the signature passes every default back, also for both ways to give the betas.
        options = {key: each for key, each in options.items() if each is not None or key not in _OPTIONAL}
        if "betas" in options:
            options = {
                key: each for key, each in options.items() if key not in _BETAS or each != default_of.get(key)
            }
        Optimizer.__init__(self, params, name, lr=lr, **options)

    self_and_positional = list(inspect.signature(__init__).parameters.values())[:3]
    __init__.__signature__ = inspect.Signature(self_and_positional + keywords)  # type: ignore[attr-defined]
    members = {
        "__init__": __init__,
        "__module__": __package__,
        "__doc__": f"{preset['_doc_']}\n\n{inspect.getdoc(rule.update)}",
    }
    return type(preset["_class_"]["name"], (Optimizer,), members)


def _keywords(rule: Rule, preset: dict[str, Any]) -> list[Parameter]:
    values = defaults(rule.options) | presets.option_values(preset)
    declared: dict[str, tuple[Any, Any]] = {
        name: (values[name], option.kind.annotation | None if option.nullable else option.kind.annotation)
        for name, option in rule.options.items()
        if name != "lr"
    }
    if "beta2" in rule.options:
        declared["betas"] = (None, Sequence[float] | None)
    if rule.noisy:
        declared["seed"] = (None, int | None)
    declared["fused"] = (False, bool)
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, (default, annotation) in declared.items()
    ]
