"""Arithmetic typed as text. simpleeval walks it, so it can do nothing but compute a number."""

import ast
import math
from functools import lru_cache
from typing import Annotated, Any

import simpleeval

from optrun._base import limits
from optrun._base.errors import InputError, shorten, suggest
from optrun._schema.options import TEXT, Kind

_FUNCTIONS = {
    **{name: getattr(math, name) for name in ("cos", "sin", "tanh", "exp", "log", "sqrt", "floor", "ceil")},
    **{"abs": abs, "min": min, "max": max},
}
CONSTANTS = {"pi": math.pi, "e": math.e}
OF_A_SCHEDULE = ("step", "warmup_steps", "total_steps")
_SYNTAX = (
    *(ast.Constant, ast.Name, ast.Load, ast.Call, ast.IfExp, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.USub, ast.UAdd),
    *(ast.And, ast.Or, ast.Not, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
# A float power overflows at once, where a power of integers could run for hours.
_OPERATORS = {**simpleeval.DEFAULT_OPERATORS, ast.Pow: math.pow}
_FAILURES = (ArithmeticError, ValueError, TypeError, RecursionError, simpleeval.InvalidExpression)
_EXACT_INTEGERS = 2**53


@lru_cache(maxsize=256)
def parse(text: str, variables: tuple[str, ...]) -> ast.expr:
    """Raises ValueError for anything but arithmetic in these variables."""
    known = [*variables, *CONSTANTS, *_FUNCTIONS]
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise ValueError(f"The limit is {limits.EXPRESSION_CHARACTERS:,} characters.")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, MemoryError, RecursionError):
        raise ValueError("It is not well formed.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.BitXor):
            raise ValueError("Write a power as **.")
        is_text = isinstance(node, ast.Constant) and not isinstance(node.value, int | float)
        if is_text or not isinstance(node, _SYNTAX):
            raise ValueError("Only numbers, arithmetic, comparisons and `a if c else b` are allowed.")
        if isinstance(node, ast.Name) and node.id not in known:
            raise ValueError(f"{node.id} is unknown. {suggest(node.id, known)}")
    return tree


@lru_cache(maxsize=256)
def _evaluator_for(text: str) -> tuple[simpleeval.SimpleEval, ast.expr]:
    return simpleeval.SimpleEval(operators=_OPERATORS, functions=_FUNCTIONS), parse(text, OF_A_SCHEDULE)


def _check(value: Any) -> str:
    text = TEXT.convert(value)
    parse(text, OF_A_SCHEDULE)
    return text


Expression = Annotated[str, Kind("an arithmetic expression in step", _check)]


def evaluate(text: str, step: int, warmup_steps: int, total_steps: int) -> float:
    evaluator, tree = _evaluator_for(text)
    evaluator.names = {"step": step, "warmup_steps": warmup_steps, **CONSTANTS}
    if total_steps:
        evaluator.names["total_steps"] = total_steps
    try:
        return float(evaluator.eval(text, previously_parsed=tree))
    except _FAILURES as error:
        raise InputError(f"expression={shorten(text)} fails at step {step}: {_cause(error)}.") from None


def compute(text: str) -> int | float:
    """Of arithmetic without variables. A whole result is an int, which serves for a size too."""
    evaluator = simpleeval.SimpleEval(operators=_OPERATORS, functions=_FUNCTIONS, names=CONSTANTS)
    try:
        result = evaluator.eval(text, previously_parsed=parse(text, ()))
        if not math.isfinite(result):
            raise OverflowError
    except _FAILURES as error:
        raise InputError(f"{shorten(text)} cannot be computed: {_cause(error).rstrip('.')}.") from None
    is_whole = isinstance(result, float) and result.is_integer() and abs(result) < _EXACT_INTEGERS
    return int(result) if is_whole else result


def _cause(error: Exception) -> str:
    return "the result is too large" if isinstance(error, OverflowError) else str(error)
