"""Finds the options of an optimizer that cannot change a trial's result."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from optrun._rules.base import Rule
from optrun._rules.patterns import treatment
from optrun._rules.scion import SIGN_ROLES
from optrun._rules.shared import SHARED
from optrun._spec.spec import TrialSpec

# Some options, and the circumstance that leaves them idle. It ends the sentence "It has no effect ...".
IdleOptions = Iterator[tuple[tuple[str, ...], str]]

_HALF_PRECISIONS = ("bfloat16", "float16")
_WITHOUT_HALF_PRECISION = "without train.precision=bfloat16 or float16"
_WITHOUT_DECAY = "while optimizer.weight_decay is 0"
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
    """One trial's rule and the tensors that it updates. None are known if the module fails to build."""

    def __init__(self, spec: TrialSpec, rule: Rule) -> None:
        self.spec, self.rule, self.options = spec, rule, spec.optimizer.options
        self.shared, size = rule.shared_values(self.options), spec.problem.size
        treatments = {
            name: treatment(name, size.roles.get(name), self.shared, axes=len(shape))
            for name, shape in size.tensors.items()
        }
        self.knows_tensors = bool(treatments)
        self.has_adamw_for = any(tensor.gets_adamw for tensor in treatments.values())
        self.keeps_every_norm = self.knows_tensors and all(
            tensor.keeps_norm for tensor in treatments.values()
        )
        self.treatments = {name: tensor for name, tensor in treatments.items() if not tensor.gets_adamw}
        self.shapes = [size.tensors[name] for name in self.treatments]
        self.most_axes = max(map(len, self.shapes), default=0)
        falls_back = rule.falls_back and any(len(shape) != 2 for shape in self.shapes)
        self.has_adamw_part = self.has_adamw_for or falls_back


def is_on(spec: TrialSpec, name: str) -> bool:
    """Return whether an option of the rule is true, or not 0, at any step."""
    variations = {variation.key: variation for variation in spec.optimizer.variations}
    if name not in variations or not (rule := spec.optimizer.rule):
        return bool(spec.optimizer.options[name])
    if spec.scheduler.user_code:
        return True  # it is not called here, so that an error in it fails only its own trials
    return any(
        values.any() for values in variations[name].in_chunks(rule, spec.schedule(), spec.timing.steps)
    )


def idle_in_optimizer(spec: TrialSpec) -> IdleOptions:
    rule = spec.optimizer.rule
    if rule is None:
        yield from _idle_in_clipping(spec.optimizer.clipping)
        return
    training = _Training(spec, rule)
    for names, circumstance in _idle_in_shared_options(training):
        # An option that the user's rule declares itself means what that rule makes of it.
        yield tuple(name for name in names if name not in rule.own_options), circumstance
    if rule.is_built_in:
        yield from _idle_in_own_options(training)


def _idle_in_clipping(options: Mapping[str, Any]) -> IdleOptions:
    if not (options.get("clip_norm") or options.get("clip_norm_per_tensor")):
        yield tuple(options.keys() & {"clip_norm_type", "clip_norm_eps"}), "without optimizer.clip_norm"


def _idle_in_shared_options(training: _Training) -> IdleOptions:
    shared, steps = training.shared, training.spec.timing.steps
    yield from _idle_in_clipping(shared)
    if not is_on(training.spec, "weight_decay"):
        shares_exclusions = shared.get("share_exclusions") and not shared.get("exclude_from_layer_adaptation")
        if not shares_exclusions:
            yield ("exclude_from_weight_decay",), _WITHOUT_DECAY
        yield ("weight_decay_mode", "weight_decay_multipliers", "cautious_decay"), _WITHOUT_DECAY
    if training.keeps_every_norm:
        yield ("weight_decay",), "since optimizer.hyperball takes every tensor"
    if training.knows_tensors and not training.has_adamw_part:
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


def _idle_in_own_options(training: _Training) -> IdleOptions:
    yield ("lazy",), "in a run, whose gradients are dense"
    if training.knows_tensors and not training.shapes:
        own = training.rule.own_options.keys() - {"beta1", "beta2", "d0", "share_estimate", *SHARED}
        yield tuple(own), "since optimizer.adamw_for takes every tensor"
    if training.knows_tensors and not training.has_adamw_for:
        yield ("share_estimate",), "without optimizer.adamw_for"
    for needed, names in _NEEDS.get(training.rule.update.__name__, {}).items():
        if not is_on(training.spec, needed):
            # The tensors that get AdamW use the betas in their own way.
            names = tuple(name for name in names if name != "beta2" or not training.has_adamw_for)
            yield names, f"without optimizer.{needed}"
    if training.shapes and training.most_axes < 3:
        yield ("flatten_kernels", "split_banks"), "since the rule gets no tensor of three axes or more"
    if training.shapes:
        yield from _idle_in_formula(training)


def _idle_in_formula(training: _Training) -> IdleOptions:
    spec, options, steps = training.spec, training.options, training.spec.timing.steps
    match training.rule.update.__name__:
        case "lamb":
            yield from _idle_in_lamb(training)
        case "lars":
            yield from _idle_in_lars(training)
        case "muon" | "normuon":
            yield from _idle_in_muon(training)
        case "rmsprop" if options["centered"]:
            yield ("momentum_needs_centering",), "with optimizer.centered=true"
        case "rmsprop" if options["momentum_needs_centering"]:
            yield ("momentum", "lr_in_momentum"), "without optimizer.centered=true, in this variant"
        case "kron" if training.most_axes < 2:
            yield ("max_dimension",), "since the rule gets no matrix"
        case "scion":
            yield from _idle_in_scion(training)
        case "soap" | "kl_soap" if training.most_axes < 2:
            yield ("max_dimension", "precondition_frequency"), "since the rule gets no matrix"
        case "shampoo" if all(size > options["max_dimension"] for shape in training.shapes for size in shape):
            yield ("eps", "precondition_frequency"), "since every axis is longer than optimizer.max_dimension"
        case "shampoo" if options["precondition_frequency"] > steps:
            yield ("eps",), f"since no root is taken within {steps:,} steps"
        case "schedule_free" if _starts_at_its_peak(spec):
            yield ("weight_lr_power",), "without a warmup, since it weighs steps by the highest rate so far"
        case "dgc" if all(math.prod(shape) < options["min_size"] for shape in training.shapes):
            names = ("sparsity", "rampup_begin_step", "rampup_step")
            yield names, f"since no tensor has optimizer.min_size={options['min_size']} elements"
        case "dgc" if options["rampup_begin_step"] >= steps:
            yield ("sparsity", "rampup_step"), f"since compression does not begin within {steps:,} steps"
        case "dgc" if len(options["sparsity"]) == 1:
            yield ("rampup_step",), "with only one optimizer.sparsity"


def _starts_at_its_peak(spec: TrialSpec) -> bool:
    return spec.scheduler.target in _START_AT_THEIR_PEAK and not spec.schedule().warmup_steps


def _idle_in_layer_adaptation(training: _Training, trust_ratio_options: tuple[str, ...]) -> IdleOptions:
    if not any(tensor.adapt for tensor in training.treatments.values()):
        yield trust_ratio_options, "since every tensor is excluded from layer adaptation"
    if training.options["exclude_from_layer_adaptation"]:
        yield ("share_exclusions",), "with optimizer.exclude_from_layer_adaptation"
    elif not training.options["exclude_from_weight_decay"]:
        yield ("share_exclusions",), "without optimizer.exclude_from_weight_decay"


def _idle_in_lamb(training: _Training) -> IdleOptions:
    yield from _idle_in_layer_adaptation(
        training, ("lower_bound", "upper_bound", "always_adapt", "round_squares")
    )
    adapted = [tensor for tensor in training.treatments.values() if tensor.adapt]
    decays_throughout = training.options["weight_decay"] and not training.spec.optimizer.variations
    if decays_throughout and all(tensor.decay_factor for tensor in adapted):
        yield ("always_adapt",), "since every tensor has weight decay"
    if training.spec.train.precision not in _HALF_PRECISIONS:
        yield ("round_squares",), _WITHOUT_HALF_PRECISION


def _idle_in_lars(training: _Training) -> IdleOptions:
    trust_ratio_options = ("trust_coefficient", "eps", "trust_clip", "zero_norm_fallback")
    yield from _idle_in_layer_adaptation(training, trust_ratio_options)
    if not is_on(training.spec, "weight_decay"):
        yield ("decay_unadapted",), _WITHOUT_DECAY
    elif not any(tensor.decay_factor and not tensor.adapt for tensor in training.treatments.values()):
        yield ("decay_unadapted",), "since no tensor with decay is excluded from layer adaptation"


def _idle_in_scion(training: _Training) -> IdleOptions:
    tensors = zip(training.treatments.values(), training.shapes, strict=True)
    by_signs = [tensor.role in SIGN_ROLES for tensor, shape in tensors if len(shape) > 1]
    if not any(by_signs):
        yield ("sign_radius",), "since the rule gets no embedding and no last layer"
    if all(by_signs):
        yield ("ns_steps", "orthogonalize"), "since the rule orthogonalizes no matrix"


def _idle_in_muon(training: _Training) -> IdleOptions:
    if training.most_axes < 2:
        names = ("momentum", "nesterov", "ns_steps", "orthogonalize", "eps", "lr_scaling")
        yield names, "since the rule gets no matrix"
    if not training.has_adamw_part:
        # NorMuon averages its rows with beta2.
        is_muon = training.rule.update.__name__ == "muon"
        yield ("beta1", "beta2") if is_muon else ("beta1",), "since no tensor gets AdamW"
