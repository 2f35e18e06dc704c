"""The options that rules have without declaring them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from optrun._rules.patterns import PATTERNS, Multipliers, Patterns, RoleFactors
from optrun._schema.options import (
    BOOLEAN,
    NON_NEGATIVE,
    Fraction,
    NonNegative,
    Option,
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
    role_lr: RoleFactors = ()
    lr_multipliers: Multipliers = ()
    weight_decay_multipliers: Multipliers = ()
    adamw_for: Patterns = ()
    adamw_lr_ratio: NonNegative = 1.0
    adamw_eps: NonNegative = 1e-8
    cautious: bool = False
    cautious_decay: bool = False
    hyperball: Patterns = ()
    sam_rho: Positive | None = None
    master_weights: bool = False
    lookahead_steps: PositiveCount | None = None
    lookahead_alpha: UnitInterval = 0.5
    average: Literal["ema", "window"] | None = None
    average_decay: Fraction = 0.99
    average_window: PositiveCount = 100


SHARED = options_of(Shared)
CLIPPING = {name: option for name, option in SHARED.items() if name.startswith("clip_")}
RATE = {"lr": Option(NON_NEGATIVE, 1e-3)}
# A rule gets these by setting `layerwise`, `lazy` or `on_matrices`.
LAYERWISE = {
    "exclude_from_layer_adaptation": Option(PATTERNS, ()),
    "share_exclusions": Option(BOOLEAN, False),
}
LAZY = {"lazy": Option(BOOLEAN, False)}
BANKS = {"split_banks": Option(BOOLEAN, True)}
