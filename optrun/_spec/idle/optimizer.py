"""When an optimizer's option cannot change a trial's result."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from optrun._rules.base import Rule
from optrun._rules.patterns import treatment
from optrun._rules.shared import SHARED
from optrun._spec.spec import TrialSpec

# Some options, and the circumstance that leaves them idle. It ends the sentence "It has no effect ...".
Findings = Iterator[tuple[tuple[str, ...], str]]

_HALF_PRECISIONS = ("bfloat16", "float16")
_WITHOUT_HALF_PRECISION = "without train.precision=bfloat16 or float16"
_START_AT_THEIR_PEAK = (
    "constant",
    "cosine",
    "cosine_restarts",
    "inverse_sqrt",
    "linear",
    "plateau",
    "polynomial",
    "wsd",
)

# For each built-in rule, options that act only while another is on: true, or not 0.
_NEEDS: dict[str, dict[str, tuple[str, ...]]] = {
    "adagrad": {"eps": ("eps_inside_root",)},
    "adam": {"eps": ("eps_before_correction",), "bias_correction": ("eps_before_correction",)},
    "ademamix": {"alpha": ("beta3", "ramp_steps")},
    "dgc": {"momentum": ("nesterov",)},
    "ftrl": {"l2": ("double_l2",), "lr_power": ("negate_lr_power",)},
    "lars": {"momentum": ("nesterov",)},
    "lion": {"beta1": ("beta2",)},
    "mars": {"beta1": ("gamma",)},
    "muon": {"momentum": ("nesterov",)},
    "nadam": {"beta1": ("momentum_decay",)},
    "normuon": {"momentum": ("nesterov",)},
    "rmsprop": {"eps": ("eps_inside_root",), "momentum": ("lr_in_momentum", "momentum_needs_centering")},
    "sgd": {
        "momentum": ("nesterov", "dampening", "dampen_first_step", "lr_in_momentum"),
        "dampening": ("dampen_first_step",),
    },
}


class _Training:
    """One trial's rule, and the tensors that it gets. Of a module that fails to build, none are known."""

    def __init__(self, spec: TrialSpec, rule: Rule) -> None:
        self.spec, self.rule, self.options = spec, rule, spec.optimizer.options
        self.shared, size = rule.shared_values(self.options), spec.problem.size
        treatments = {name: treatment(name, size.roles.get(name), self.shared) for name in size.tensors}
        self.knows_tensors = bool(treatments)
        self.has_adamw_for = any(each.gets_adamw for each in treatments.values())
        self.treatments = {name: each for name, each in treatments.items() if not each.gets_adamw}
        self.shapes = [size.tensors[name] for name in self.treatments]


def is_on(spec: TrialSpec, name: str) -> bool:
    """Return whether an option of the rule is true, or not 0, at any step."""
    variation = next((each for each in spec.optimizer.variations if each.key == name), None)
    if variation is None or not (rule := spec.optimizer.rule):
        return bool(spec.optimizer.options[name])
    if spec.scheduler.user_code:
        return True  # it is not called here, so that an error in it fails only its own trials
    return any(values.any() for values in variation.in_chunks(rule, spec.schedule(), spec.timing.steps))


def idle_options(spec: TrialSpec) -> Findings:
    rule = spec.optimizer.rule
    if rule is None:
        yield from _of_clipping(spec.optimizer.clipping)
        return
    training = _Training(spec, rule)
    for names, circumstance in _of_shared_options(training):
        # An option that the user's rule declares itself means what that rule makes of it.
        yield tuple(name for name in names if name not in rule.own_options), circumstance
    if rule.is_built_in:
        yield from _of_own_options(training)


def _of_clipping(options: Mapping[str, Any]) -> Findings:
    if not (options.get("clip_norm") or options.get("clip_norm_per_tensor")):
        yield tuple(options.keys() & {"clip_norm_type", "clip_norm_eps"}), "without optimizer.clip_norm"


def _of_shared_options(training: _Training) -> Findings:
    shared, steps = training.shared, training.spec.timing.steps
    yield from _of_clipping(shared)
    if not is_on(training.spec, "weight_decay"):
        names = ("weight_decay_mode", "weight_decay_multipliers", "cautious_decay")
        shares_exclusions = shared.get("share_exclusions") and not shared.get("exclude_from_layer_adaptation")
        if not shares_exclusions:
            yield ("exclude_from_weight_decay",), "while optimizer.weight_decay is 0"
        yield names, "while optimizer.weight_decay is 0"
    if training.knows_tensors and not _has_adamw_part(training):
        yield ("adamw_lr_ratio", "adamw_eps"), "without optimizer.adamw_for"
    if training.spec.train.precision not in _HALF_PRECISIONS:
        yield ("master_weights",), _WITHOUT_HALF_PRECISION
    if not shared["lookahead_steps"]:
        yield ("lookahead_alpha",), "without optimizer.lookahead_steps"
    elif shared["lookahead_steps"] > steps:
        yield ("lookahead_steps", "lookahead_alpha"), f"since Lookahead is not due within {steps:,} steps"
    if shared["average"] != "ema":
        yield ("average_decay",), "without optimizer.average=ema"
    if shared["average"] != "window":
        yield ("average_window",), "without optimizer.average=window"


def _has_adamw_part(training: _Training) -> bool:
    falls_back = training.rule.falls_back and any(len(shape) != 2 for shape in training.shapes)
    return training.has_adamw_for or falls_back


def _of_own_options(training: _Training) -> Findings:
    rule_name = training.rule.update.__name__
    yield ("lazy",), "in a run, whose gradients are dense"
    if training.knows_tensors and not training.shapes:
        own = training.rule.own_options.keys() - {"beta1", "beta2", "d0", "share_estimate", *SHARED}
        yield tuple(own), "since optimizer.adamw_for takes every tensor"
    if training.knows_tensors and not training.has_adamw_for:
        yield ("share_estimate",), "without optimizer.adamw_for"
    for needed, names in _NEEDS.get(rule_name, {}).items():
        if not is_on(training.spec, needed):
            # The tensors that get AdamW use the betas in their own way.
            names = tuple(name for name in names if name != "beta2" or not training.has_adamw_for)
            yield names, f"without optimizer.{needed}"
    if training.shapes and max(map(len, training.shapes)) < 3:
        yield ("flatten_kernels", "split_banks"), "since the rule gets no tensor of three axes or more"
    if training.shapes and rule_name in _FURTHER:
        yield from _FURTHER[rule_name](training)


def _of_rmsprop(training: _Training) -> Findings:
    if training.options["centered"]:
        yield ("momentum_needs_centering",), "with optimizer.centered=true"
    elif training.options["momentum_needs_centering"]:
        yield ("momentum", "lr_in_momentum"), "without optimizer.centered=true, in this variant"


def _of_layer_adaptation(training: _Training, of_the_trust_ratio: tuple[str, ...]) -> Findings:
    if not any(each.adapt for each in training.treatments.values()):
        yield of_the_trust_ratio, "since every tensor is excluded from layer adaptation"
    if training.options["exclude_from_layer_adaptation"]:
        yield ("share_exclusions",), "with optimizer.exclude_from_layer_adaptation"
    elif not training.options["exclude_from_weight_decay"]:
        yield ("share_exclusions",), "without optimizer.exclude_from_weight_decay"


def _of_lamb(training: _Training) -> Findings:
    yield from _of_layer_adaptation(training, ("lower_bound", "upper_bound", "always_adapt", "round_squares"))
    adapted = [each for each in training.treatments.values() if each.adapt]
    decays_throughout = training.options["weight_decay"] and not training.spec.optimizer.variations
    if decays_throughout and all(each.decay_factor for each in adapted):
        yield ("always_adapt",), "since every tensor has weight decay"
    if training.spec.train.precision not in _HALF_PRECISIONS:
        yield ("round_squares",), _WITHOUT_HALF_PRECISION


def _of_lars(training: _Training) -> Findings:
    of_the_trust_ratio = ("trust_coefficient", "eps", "trust_clip", "zero_norm_fallback")
    yield from _of_layer_adaptation(training, of_the_trust_ratio)
    if not is_on(training.spec, "weight_decay"):
        yield ("decay_unadapted",), "while optimizer.weight_decay is 0"
    elif not any(each.decay_factor and not each.adapt for each in training.treatments.values()):
        yield ("decay_unadapted",), "since no tensor with decay is excluded from layer adaptation"


def _of_muon(training: _Training) -> Findings:
    if max(map(len, training.shapes)) < 2:
        yield ("momentum", "nesterov", "ns_steps", "eps", "lr_scaling"), "since the rule gets no matrix"
    if not _has_adamw_part(training):
        # NorMuon averages its rows with beta2.
        is_muon = training.rule.update.__name__ == "muon"
        yield ("beta1", "beta2") if is_muon else ("beta1",), "since no tensor gets AdamW"


def _of_soap(training: _Training) -> Findings:
    if max(map(len, training.shapes)) < 2:
        yield ("max_dimension", "precondition_frequency"), "since the rule gets no matrix"


def _of_shampoo(training: _Training) -> Findings:
    steps = training.spec.timing.steps
    if all(size > training.options["max_dimension"] for shape in training.shapes for size in shape):
        yield ("eps", "precondition_frequency"), "since every axis is longer than optimizer.max_dimension"
    elif training.options["precondition_frequency"] > steps:
        yield ("eps",), f"since no root is taken within {steps:,} steps"


def _of_schedule_free(training: _Training) -> Findings:
    spec = training.spec
    if spec.scheduler.target in _START_AT_THEIR_PEAK and not spec.schedule().warmup_steps:
        yield ("weight_lr_power",), "without a warmup, since it weighs steps by the highest rate so far"


def _of_dgc(training: _Training) -> Findings:
    options, steps = training.options, training.spec.timing.steps
    if all(math.prod(shape) < options["min_size"] for shape in training.shapes):
        names = ("sparsity", "rampup_begin_step", "rampup_step")
        yield names, f"since no tensor has optimizer.min_size={options['min_size']} elements"
    elif options["rampup_begin_step"] >= steps:
        yield ("sparsity", "rampup_step"), f"since compression does not begin within {steps:,} steps"
    elif len(options["sparsity"]) == 1:
        yield ("rampup_step",), "with only one optimizer.sparsity"


_FURTHER: dict[str, Callable[[_Training], Findings]] = {
    "dgc": _of_dgc,
    "lamb": _of_lamb,
    "lars": _of_lars,
    "muon": _of_muon,
    "normuon": _of_muon,
    "rmsprop": _of_rmsprop,
    "schedule_free": _of_schedule_free,
    "shampoo": _of_shampoo,
    "soap": _of_soap,
}
