"""A rule: the function that computes an update, with its options and what optrun may assume of it."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from optrun._base.errors import InputError
from optrun._rules.mup import SCALINGS, Scaling, Shape, like_adam, like_sgd
from optrun._rules.patterns import ROLE_LR, Treatment
from optrun._rules.shared import BANKS, LAYERWISE, LAZY, RATE, SHARED
from optrun._schema.options import REQUIRED, Option, Options, check_values, defaults, options_of

# Rules are annotated with these, and must be read without loading torch.
if TYPE_CHECKING:
    from torch import Tensor

    from optrun._updates.param import Param
else:
    Param = Tensor = Any


class Values(NamedTuple):
    """A rule's options, split: numbers may differ within a stack, and switches, null too, may not.

    The factors of `role_lr` may differ too. A stack puts them on the rates, so here that option is empty.
    """

    numbers: dict[str, float]
    switches: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Rule:
    update: Callable[..., Any]
    elementwise: bool = False  # no element reads another, so tensors may be joined or cut
    after_step: Callable[..., None] | None = None  # work that runs outside a CUDA graph or a fused kernel
    period: str | None = None  # the option that says which steps have `p.is_due`. Those run eagerly
    mup: str | Scaling | None = None  # how its rate scales with width: a name in `SCALINGS`, or a function
    # The fields below serve built-in rules, and are private.
    trust: Callable[..., Any] | None = None  # (p, ‖w‖, ‖direction‖, **options) -> a factor on the direction
    averaged: Callable[..., Any] | None = None  # the weights to evaluate, where they are not p.w
    follow_beta1: Callable[..., None] | None = None  # (p, old, new) keeps `averaged` when beta1 changes
    places_decay: bool = False  # the rule itself applies p.weight_decay
    decays_last: bool = False  # decoupled decay follows the rule, at the p.lr that the rule leaves
    common_state: tuple[str, ...] = ()  # scalar states that are the same in all tensors, idle ones too
    common_options: tuple[str, ...] = ()  # those that the common state is computed with
    layerwise: bool = False  # the rule reads p.adapt
    on_matrices: bool = False  # the rule sees each expert of a bank as a trial of its own
    lazy: bool = False  # the rule can leave out the rows that a sparse gradient lacks
    noisy: bool = False  # the rule reads p.noise
    falls_back: bool = False  # the rule gives some tensors to AdamW, whatever `adamw_for` says
    on_with_warmup: tuple[str, ...] = ()  # switches that a warmup turns on, where they are null
    why_constant: Mapping[str, str] = field(default_factory=dict)  # why each of these numbers cannot vary
    # Where a later option's default is not what the rule did before, the value that older state keeps.
    earlier: Mapping[str, Any] = field(default_factory=dict)

    def __reduce__(self) -> str:
        return self.update.__name__  # the decorator put this rule in its function's place, so pickle by name

    def __post_init__(self) -> None:
        object.__setattr__(self, "__module__", self.update.__module__)
        hook = self.after_step
        if hook is not None and (not callable(hook) or inspect.isgeneratorfunction(hook)):
            raise TypeError("after_step: expected a plain function, without `yield` or `@optrun.rule`.")
        if not (self.mup is None or callable(self.mup) or self.mup in list(SCALINGS)):
            raise TypeError(f"mup={self.mup!r}: expected {', '.join(SCALINGS)}, or f(shape, base_shape).")
        if self.period is not None:
            option = self.own_options.get(self.period)
            if option is None or option.kind.annotation is not int:
                raise TypeError(f"period={self.period!r}: expected the name of an option that is an int.")

    @property
    def is_built_in(self) -> bool:
        return self.update.__module__.startswith(f"{__package__}.")

    @cached_property
    def sums_over_tensors(self) -> bool:
        return inspect.isgeneratorfunction(inspect.unwrap(self.update))

    @cached_property
    def own_options(self) -> Options:
        options = dict(options_of(self.update, 1))
        options |= options_of(self.trust, 3) if self.trust else {}
        if self.after_step:
            for name, option in options_of(self.after_step, 1).items():
                options.setdefault(name, option)
        options |= LAYERWISE if self.layerwise else {}
        options |= BANKS if self.on_matrices else {}
        return options | (LAZY if self.lazy else {})

    @cached_property
    def options(self) -> Options:
        shared = dict(SHARED)
        if self.places_decay:
            shared["weight_decay_mode"] = replace(shared["weight_decay_mode"], default="in_rule")
        for name in self.own_options.keys() & shared.keys():
            shared[name] = _in_place_of(shared[name], self.own_options[name])
        return {**RATE, **self.own_options, **shared}

    @cached_property
    def _switched_off(self) -> dict[str, Any]:
        taken = {name: value for name, value in defaults(SHARED).items() if name in self.own_options}
        if "weight_decay" in taken:
            taken["weight_decay_mode"] = "in_rule"
        return taken

    @cached_property
    def options_by_function(self) -> dict[Callable[..., Any], Options]:
        """The options that each of the rule's functions takes. One with `**kwargs` takes them all."""
        positional_counts = {self.update: 1, self.after_step: 1, self.averaged: 1, self.trust: 3}
        return {
            function: self.own_options if _takes_any(function) else options_of(function, count)
            for function, count in positional_counts.items()
            if function
        }

    def is_due(self, t: Any, values: Mapping[str, Any]) -> bool:
        """Return whether step `t` ends a period. A step that takes `t` as a tensor never does."""
        period = values[self.period] if self.period else 0  # 0 and null never come round
        return bool(period) and isinstance(t, int) and t % period == 0

    def shared_values(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the values for the stages around the rule, without those that the rule declares itself."""
        return {**values, **self._switched_off} if self._switched_off else values

    def mup_factor(self, shape: Shape, base_shape: Shape, values: Mapping[str, Any]) -> float | None:
        """Return muP's factor on the rate of a tensor that this rule updates, or None if it is not known."""
        scaling = SCALINGS[self.mup] if isinstance(self.mup, str) else self.mup
        if not scaling or self.shared_values(values)["hyperball"]:  # which sets the size of a step itself
            return None
        switches = self.split(values).switches
        named = options_of(scaling, 2).keys() & switches.keys()  # numbers may differ within a stack
        return scaling(shape, base_shape, **{name: switches[name] for name in named})

    def under_mup(self, plain: Treatment, shape: Shape, base: Shape, values: Mapping[str, Any]) -> Treatment:
        """Return a tensor's treatment with muP's factors, which keep the effect of weight decay the same."""
        rate = like_adam(shape, base) if plain.gets_adamw else self.mup_factor(shape, base, values)
        assert rate
        # Coupled decay is a part of the gradient, so it shrinks as that does, whatever the rule.
        mode = self.shared_values(values)["weight_decay_mode"]
        is_coupled = mode.startswith("coupled") and not plain.gets_adamw
        decay = 1 / (like_sgd(shape, base) if is_coupled else rate)
        return plain._replace(lr_factor=plain.lr_factor * rate, decay_factor=plain.decay_factor * decay)

    def shares_estimate(self, values: Mapping[str, Any]) -> bool:
        """Return whether the common state also serves other groups, and the tensors that get AdamW."""
        return bool(self.common_state and values.get("share_estimate"))

    def switched_on_by_warmup(self, values: Mapping[str, Any]) -> dict[str, bool]:
        """Return the options that change if the schedule has a warmup."""
        return {name: True for name in self.on_with_warmup if values[name] is None}

    def later_options(self, stored: Collection[str]) -> dict[str, Any]:
        """Return a value for each option that was added after the names in `stored` were saved."""
        values = defaults(self.options) | dict(self.earlier)
        return {name: value for name, value in values.items() if name not in stored}

    def check(self, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        checked = check_values(self.options, values, prefix)
        has_place = self.places_decay or "weight_decay" in self.own_options
        shared = self.shared_values(checked)
        if shared["weight_decay_mode"] == "in_rule" and not has_place:
            raise InputError(
                f"{prefix}weight_decay_mode=in_rule: this rule has no place of its own for the decay. "
                "Choose coupled, coupled_before_clip or decoupled."
            )
        if shared["cautious_decay"] and shared["weight_decay_mode"] != "decoupled":
            remedy = f"Add {prefix}weight_decay_mode=decoupled."
            if "weight_decay" in self.own_options:
                remedy = "This rule takes weight_decay, and applies it itself."
            raise InputError(f"{prefix}cautious_decay=true: it acts only on decoupled decay. {remedy}")
        return checked

    def split(self, values: Mapping[str, Any]) -> Values:
        numbers, switches = {}, {}
        for name, option in self.options.items():
            if option.kind.is_number and values[name] is not None:
                numbers[name] = values[name]
            else:
                switches[name] = values[name]
        if ROLE_LR not in self.own_options:
            switches[ROLE_LR] = {}
        return Values(numbers, switches)


def _takes_any(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _in_place_of(shared: Option, own: Option) -> Option:
    """Return the option that a rule declares under a shared name. `weight_decay=0` declares a float."""
    if not shared.kind.is_number or isinstance(own.default, bool | str | list | tuple):
        return own
    default = shared.default if own.default is REQUIRED else own.default
    return Option(shared.kind, default, own.nullable or shared.nullable)


@overload
def rule(update: Callable[..., Any], /) -> Rule: ...
@overload
def rule(
    *,
    elementwise: bool = False,
    after_step: Callable[..., None] | None = None,
    period: str | None = None,
    mup: str | Scaling | None = None,
    **private: Any,
) -> Callable[[Callable[..., Any]], Rule]: ...
def rule(update: Callable[..., Any] | None = None, /, **fields: Any) -> Any:
    """Turn `update(p, **options)` into an optimizer.

    The function reads `p.grad`, `p.w`, `p.t` and `p.state(name)`, and returns the direction that is
    subtracted from the weights, times the rate. It may instead change `p.w` in place and return None.
    With `total = yield x`, it gets the sum of a number over all the tensors.
    `after_step(p, **options)` runs after each step, and always eagerly. `period` names a whole-number
    option k: at every k-th step `p.is_due` is true, and that step is eager too.
    `mup` lets it train under `model.base_width`: "adam", "sgd" or "spectral" says how its steps scale, and
    a function `f(shape, base_shape)` gives the factor on each tensor's rate itself.
    """
    return Rule(update, **fields) if update else partial(Rule, **fields)
