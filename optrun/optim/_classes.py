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


def define_classes() -> dict[str, type]:
    classes = {}
    for name in presets.preset_names("optimizer"):
        preset = presets.load_preset("optimizer", name)
        if "_class_" in preset:
            classes[preset["_class_"]["name"]] = _define_class(name, preset)
    return classes


def _define_class(name: str, preset: dict[str, Any]) -> type:
    rule, default_lr = built_in_rules()[preset["_target_"]], preset["_class_"]["lr"]
    keywords = _keywords(rule, preset)
    default_of = {keyword.name: keyword.default for keyword in keywords}

    def __init__(self: Optimizer, params: Any, lr: float = default_lr, **options: Any) -> None:
        # A tool that reads the signature passes every default back, also for both ways to give the betas.
        for key in ("betas", "seed"):
            if key in options and options[key] is None:
                del options[key]
        for key in ("beta1", "beta2", "beta3"):
            if "betas" in options and key in options and options[key] == default_of.get(key):
                del options[key]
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
    declared: list[tuple[str, Any, Any]] = []  # name, default, annotation
    for name, option in rule.options.items():
        annotation = option.kind.annotation
        declared.append((name, values[name], annotation | None if option.nullable else annotation))
    if "beta2" in rule.options:
        declared.append(("betas", None, Sequence[float] | None))
    if rule.noisy:
        declared.append(("seed", None, int | None))
    declared.append(("fused", False, bool))
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, default, annotation in declared
        if name != "lr"
    ]
