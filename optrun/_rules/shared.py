"""The options that rules have without declaring them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from optrun._schema.options import (
    Fraction,
    Multipliers,
    NonNegative,
    Patterns,
    Positive,
    PositiveCount,
    UnitInterval,
    number,
    options_of,
)

NormType = Annotated[float, number("a number above 0, or inf", lambda x: x > 0, is_number=False)]


@dataclass
class Shared:
    weight_decay: NonNegative = 0.0
    weight_decay_mode: Literal["coupled", "coupled_before_clip", "decoupled", "in_rule"] = "coupled"
    grad_scale: Positive = 1.0
    clip_value: Positive | None = None
    clip_norm: Positive | None = None
    clip_norm_per_tensor: Positive | None = None
    clip_norm_type: NormType = 2.0
    clip_norm_eps: NonNegative = 1e-6
    exclude_from_weight_decay: Patterns = ()
    lr_multipliers: Multipliers = ()
    weight_decay_multipliers: Multipliers = ()
    adamw_for: Patterns = ()
    adamw_lr_ratio: NonNegative = 1.0
    adamw_eps: NonNegative = 1e-8
    cautious: bool = False
    cautious_decay: bool = False
    master_weights: bool = False
    lookahead_steps: PositiveCount | None = None
    lookahead_alpha: UnitInterval = 0.5
    average: Literal["ema", "window"] | None = None
    average_decay: Fraction = 0.99
    average_window: PositiveCount = 100


@dataclass
class _Layerwise:
    exclude_from_layer_adaptation: Patterns = ()
    share_exclusions: bool = False


@dataclass
class _Lazy:
    lazy: bool = False


@dataclass
class _Banks:
    split_banks: bool = True


@dataclass
class _Rate:
    lr: NonNegative = 1e-3


RATE = options_of(_Rate)
LAYERWISE = options_of(_Layerwise)
LAZY = options_of(_Lazy)
BANKS = options_of(_Banks)
SHARED = options_of(Shared)
CLIPPING = {name: option for name, option in SHARED.items() if name.startswith("clip_")}
