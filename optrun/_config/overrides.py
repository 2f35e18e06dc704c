"""Parses KEY=VALUE arguments with Hydra's grammar, and spells values back."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser, create_functions
from hydra.core.override_parser.types import ChoiceSweep, Glob, IntervalSweep, Override
from hydra.errors import HydraException

from optrun._base import limits
from optrun._base.errors import InputError, shorten
from optrun._config.arithmetic import EVAL, quoting_hint
from optrun._spec.assignment import Assignment
from optrun._spec.interval import Interval

# One path or text: its commas and spaces are not syntax.
PATH_KEYS = ("out", "hydra.run.dir", "hydra.sweep.dir", "plot.metrics", "plot.title")
# Text that is taken as typed where Hydra's grammar has no reading of it.
_TEXT_KEYS = ("data.path", "data.target", "scheduler.expression", "cluster.address")


@cache
def _parser() -> OverridesParser:
    functions = create_functions()
    del functions.definitions["range"]
    functions.register("range", _exact_range)
    return OverridesParser(functions)


def _exact_range(start: int | float, stop: int | float | None = None, step: int | float = 1) -> ChoiceSweep:
    """Hydra's own may step past a float's end, and sorts into values that it does not hold."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    if not step or not all(map(math.isfinite, bounds)):
        raise InputError("expected finite numbers, and a step that is not 0.")
    first, end, stride = (Fraction(str(each)) for each in bounds)
    count = math.ceil((end - first) / stride)
    if count > limits.TRIALS:
        raise InputError(f"a sweep is limited to {limits.TRIALS:,} trials.")
    kind = int if all(isinstance(each, int) for each in bounds) else float
    return ChoiceSweep(list=[kind(first + index * stride) for index in range(count)])


def parse(argument: str, choices_of: Callable[[str], list[str]]) -> Assignment:
    """`choices_of` lists a config group, for `glob(...)`."""
    head, equals, text = argument.partition("=")
    key = head.lstrip("+~")
    as_typed = Assignment(key, [text], head[: -len(key)])
    if key in PATH_KEYS and equals and text != "null" and not text.startswith(("'", '"')):
        return as_typed
    if key == "reuse" and equals and text != "null" and not text.startswith(("'", '"', "[")):
        return as_typed  # one path
    try:
        override = _parser().parse_overrides([argument])[0]
    except (HydraException, RecursionError) as error:
        if refusal := _refusal_behind(error):
            raise InputError(f"{shorten(argument)}: {refusal}") from None
        if (key.endswith(_TEXT_KEYS) or "optimizer.vary." in key) and equals:
            return as_typed
        if not equals:
            raise InputError(f"{shorten(argument)}: expected KEY=VALUE.") from None
        if EVAL in text and "'" not in text and '"' not in text:
            raise InputError(f"{shorten(argument)}: {quoting_hint(head, shorten(text))}") from None
        cause = str(error).split("\n")[0]
        raise InputError(
            f"{shorten(argument)}: {shorten(cause)}. Text with spaces, brackets or accents needs quotes "
            f"inside the shell's: \"{shorten(head)}='some text'\"."
        ) from None
    key = override.get_key_element().lstrip("+~").removesuffix("._target_")
    if not override.is_sweep_override():
        return Assignment(key, [override.value()], as_typed.prefix)
    if override.is_delete():
        raise InputError(f"{shorten(argument)}: a key that is deleted cannot be swept.")
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        return Assignment(key, [], as_typed.prefix, True, _interval(argument, sweep))
    values: list[Any]
    if isinstance(sweep, Glob):
        values = sweep.filter(choices_of(key.split(".")[-1]))
    else:
        values = [Override._convert_value(value) for value in override.sweep_iterator()]
    if not values:
        raise InputError(f"{shorten(argument)}: this sweep has no values.")
    return Assignment(key, values, as_typed.prefix, True)


def _interval(argument: str, sweep: Any) -> Interval:
    if sweep.tags - {"log"}:
        raise InputError(f"{argument}: the only tag of an interval is log.")
    is_log = "log" in sweep.tags
    if not (0 if is_log else -1e300) < sweep.start < sweep.end < 1e300:
        bounds = "above 0 and below the end" if is_log else "below the end"
        raise InputError(f"{argument}: expected a start {bounds}.")
    return Interval(sweep.start, sweep.end, is_log)


def _refusal_behind(error: BaseException | None) -> InputError | None:
    """Hydra wraps what a function of its grammar raises."""
    while error and not isinstance(error, InputError):
        error = error.__cause__
    return error if isinstance(error, InputError) else None
