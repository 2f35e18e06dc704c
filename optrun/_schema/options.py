"""Options are declared once, as a function's parameters. This module reads and checks them."""

import inspect
import math
import re
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from os import PathLike
from types import GenericAlias
from typing import Annotated, Any, Literal

from optrun._base.errors import InputError, shorten, suggest

REQUIRED: Any = inspect.Parameter.empty
_DURATION = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(%|ep|)\s*", re.IGNORECASE | re.ASCII)
_LONGEST_DURATION = 1e15


@dataclass(frozen=True)
class Kind:
    """The values that an option takes. `convert` raises ValueError, with an optional hint, for others."""

    description: str
    convert: Callable[[Any], Any]
    is_number: bool = False  # numbers may differ within a stack; everything else is a switch
    is_duration: bool = False
    annotation: Any = Any  # for tools that read a class's signature


@dataclass(frozen=True)
class Option:
    kind: Kind
    default: Any
    nullable: bool = False

    def check(self, key: str, value: Any) -> Any:
        if value is None and self.nullable:
            return None
        try:
            return self.kind.convert(value)
        except (ValueError, OverflowError) as error:
            or_null = ", or null" if self.nullable else ""
            message = f"{key}={shorten(value)}: expected {self.kind.description}{or_null}. {error}"
            raise InputError(message.strip()) from None


Options = Mapping[str, Option]


def _to_float(value: Any) -> float:
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real | str):
        raise ValueError
    try:
        return float(value)
    except ValueError:
        raise ValueError from None


def number(description: str, accepts: Callable[[float], bool], is_number: bool = True) -> Kind:
    def convert(value: Any) -> float:
        result = _to_float(value)
        if not accepts(result):
            raise ValueError
        return result

    return Kind(description, convert, is_number, annotation=float)


def integer(lowest: int, highest: int = 10**15) -> Kind:
    def convert(value: Any) -> int:
        result = _to_float(value)
        if not (result.is_integer() and lowest <= result <= highest):
            raise ValueError
        return int(result)

    lower = f" from {lowest}" if lowest >= 0 else ""
    upper = f" to {highest:,}" if highest < 10**15 else ""
    return Kind(f"a whole number{lower}{upper}", convert, annotation=int)


def one_of(*choices: Any) -> Kind:
    names = [shorten(allowed) for allowed in choices]

    def convert(value: Any) -> Any:
        if not any(value == allowed and type(value) is type(allowed) for allowed in choices):
            hint = suggest(shorten(value), names)
            raise ValueError(hint if hint.endswith("?") else "")
        return value

    annotation = bool if choices == (True, False) else Literal[choices]
    return Kind(f"{', '.join(names[:-1])} or {names[-1]}", convert, annotation=annotation)


def items_in(value: Any) -> list[Any]:
    """Return the items of any sequence, Hydra's too. A lone value, as in model.hidden=64, is one item."""
    is_sequence = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if is_sequence and getattr(value, "ndim", None) != 0 else [value]


def list_of(kind: Kind, lengths: range = range(10**9)) -> Kind:
    def convert(value: Any) -> list[Any]:
        items = items_in(value)
        if len(items) not in lengths:
            raise ValueError(f"It cannot have {len(items):,} items.")
        return [kind.convert(item) for item in items]

    description, annotation = f"a list, each {kind.description}", GenericAlias(Sequence, kind.annotation)
    return Kind(description, convert, is_duration=kind.is_duration, annotation=annotation)


def _to_text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | Real | PathLike):
        raise ValueError
    return str(value)


def parse_duration(value: object) -> int | str:
    """Return a duration in its normal form: a number of updates (500), a share (`10%`) or epochs (`3ep`)."""
    match = _DURATION.fullmatch(str(value)) if isinstance(value, str | Real) else None
    if not match or float(match[1]) > _LONGEST_DURATION:
        raise ValueError
    amount, unit = float(match[1]), match[2].lower()
    if unit:
        return match[1] + unit
    if not amount.is_integer():
        raise ValueError(f"For a share, write {amount * 100:g}%." if amount < 1 else "")
    return int(amount)


def to_steps(name: str, duration: int | str, total: int | None, steps_per_epoch: float | None) -> int:
    """Count the updates in a parsed duration. `name` is for messages."""
    if isinstance(duration, int):
        return duration
    if duration.endswith("%"):
        if total is None:
            raise InputError(f"{name}={duration} is a share, so it needs total_steps.")
        steps = float(duration[:-1]) * total / 100
    else:
        if steps_per_epoch is None:
            raise InputError(
                f"{name}={duration} counts epochs, so it needs a data set, or steps_per_epoch in Python."
            )
        steps = float(duration[:-2]) * steps_per_epoch
    return max(1, math.floor(steps + 0.5)) if steps else 0


def _to_period(value: Any) -> int | str:
    duration = parse_duration(value)
    if to_steps("", duration, 1, 1) == 0:
        raise ValueError
    return duration


FINITE = number("a number", math.isfinite)
NON_NEGATIVE = number("a number, 0 or more", lambda x: 0 <= x < math.inf)
FRACTION = number("a number from 0 to below 1", lambda x: 0 <= x < 1)
BOOLEAN = one_of(True, False)
TEXT = Kind("text", _to_text)
DURATION = Kind("a duration, such as 500, 10% or 3ep", parse_duration, is_duration=True)
PERIOD = Kind("a duration above 0, such as 500, 10% or 3ep", _to_period, is_duration=True)

# A rule receives numbers as floats or as tensors along the trial axis, hence `Any`.
Finite = Annotated[Any, FINITE]
NonNegative = Annotated[Any, NON_NEGATIVE]
Positive = Annotated[Any, number("a number above 0", lambda x: 0 < x < math.inf)]
NonPositive = Annotated[Any, number("a number, 0 or less", lambda x: -math.inf < x <= 0)]
AtLeastOne = Annotated[Any, number("a number, 1 or more", lambda x: x >= 1)]
Fraction = Annotated[Any, FRACTION]
OpenFraction = Annotated[Any, number("a number between 0 and 1", lambda x: 0 < x < 1)]
UnitInterval = Annotated[Any, number("a number from 0 to 1", lambda x: 0 <= x <= 1)]
Count = Annotated[int, integer(0)]
PositiveCount = Annotated[int, integer(1)]
Seed = Annotated[int, integer(0, 2**32 - 1)]
Duration = Annotated[Any, DURATION]
Durations = Annotated[Any, list_of(DURATION)]
Period = Annotated[Any, PERIOD]
Texts = Annotated[Any, list_of(TEXT)]

_PLAIN_KINDS = {float: FINITE, int: integer(-(10**15)), bool: BOOLEAN, str: TEXT}


def _option(annotation: Any, default: Any) -> Option:
    nullable = default is None
    if type(None) in typing.get_args(annotation):
        annotation, nullable = typing.get_args(annotation)[0], True
    if typing.get_origin(annotation) is Annotated and isinstance(annotation.__metadata__[0], Kind):
        kind = annotation.__metadata__[0]
    elif typing.get_origin(annotation) is Literal:
        kind = one_of(*typing.get_args(annotation))
    else:
        plain = type(default) if annotation is REQUIRED else annotation
        kind = _PLAIN_KINDS.get(plain, Kind("any value", lambda value: value))
    return Option(kind, default, nullable)


@cache
def options_of(function: Callable[..., Any], skip: int = 0) -> Options:
    """Return the options that a function, or a dataclass, declares after its first `skip` parameters."""
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())[skip:]
    return {
        parameter.name: _option(parameter.annotation, parameter.default)
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def defaults(options: Options) -> dict[str, Any]:
    """Return the default of each option, and None for those that have none."""
    return {name: None if option.default is REQUIRED else option.default for name, option in options.items()}


# What torch and other libraries call an option, and the names that it may have here.
_SYNONYMS = {
    "alpha": ("rho",),
    "base_lr": ("min_lr", "lr"),
    "beta1": ("momentum",),
    "betas": ("beta1",),
    "epsilon": ("eps",),
    "eta_min": ("min_lr",),
    "initial_accumulator_value": ("initial_accumulator",),
    "learning_rate": ("lr",),
    "max_grad_norm": ("clip_norm",),
    "max_lr": ("lr",),
    "max_steps": ("steps",),
    "momentum": ("beta1",),
    "num_training_steps": ("total_steps",),
    "num_warmup_steps": ("warmup_steps",),
    "t_0": ("period",),
    "t_max": ("total_steps",),
    "t_mult": ("period_multiplier",),
    "total_iters": ("total_steps",),
    "warmup": ("warmup_steps",),
    "warmup_epochs": ("warmup_steps",),
    "warmup_iters": ("warmup_steps",),
    "warmup_ratio": ("warmup_steps",),
    "wd": ("weight_decay",),
}


def suggest_synonym(key: str, known: Iterable[str]) -> str | None:
    """Return a hint if the last part of `key` is a synonym. A key of the same group is preferred."""
    group, _, name = key.rpartition(".")
    nearest_first = sorted(known, key=lambda candidate: candidate.rpartition(".")[0] != group)
    for synonym in _SYNONYMS.get(name.lower(), ()):
        for candidate in nearest_first:
            if candidate.rpartition(".")[2] == synonym:
                both = f" and {candidate.removesuffix('1')}2" if name == "betas" else ""
                return f"Did you mean {candidate}{both}?"
    return None


def check_values(options: Options, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return every option's checked value, with defaults filled in. `prefix` precedes names in messages."""
    for name, value in values.items():
        if name not in options:
            key, known = f"{prefix}{name}", [prefix + option_name for option_name in options]
            hint = suggest_synonym(key, known) or suggest(key, known)
            raise InputError(f"{key}={shorten(value)}: there is no such option. {hint}")
    checked = {}
    for name, option in options.items():
        value = values.get(name, option.default)
        if value is REQUIRED or (value is None and option.default is REQUIRED and not option.nullable):
            raise InputError(f"{prefix}{name} is required: {option.kind.description}.")
        checked[name] = option.check(prefix + name, value)
    return checked
