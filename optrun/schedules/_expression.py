"""The evaluator of arithmetic typed as text: the `expression` schedule, `optimizer.vary` and `${eval:}`.

It walks the syntax tree and runs no Python, so an expression can do nothing but compute a number.
"""

import ast
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Annotated, Any

from optrun._base import limits
from optrun._base.errors import InputError, shorten, suggest
from optrun._schema.options import TEXT, Kind


def _short_circuit(values: Iterable[Any], stop_at: bool) -> Any:
    for value in values:
        if bool(value) is stop_at:
            break
    return value


MATH_FUNCTIONS = ("cos", "sin", "tanh", "exp", "log", "sqrt", "floor", "ceil")
_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(math, name) for name in MATH_FUNCTIONS}
_FUNCTIONS |= {"abs": abs, "min": min, "max": max}
_ARGUMENT_COUNTS = {"log": (1, 2), "min": range(2, 1000), "max": range(2, 1000)}  # the others take one
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # a float power overflows at once, where a power of integers could run for hours
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    # These get their operands lazily, so that `step and 1/step` does not fail at step 0.
    ast.And: partial(_short_circuit, stop_at=False),
    ast.Or: partial(_short_circuit, stop_at=True),
}
_NODES = ast.Constant | ast.Name | ast.Call | ast.IfExp | ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare
_CONSTANTS = {"pi": math.pi, "e": math.e}
SCHEDULE_VARIABLES = ("step", "warmup_steps", "total_steps")
_FAILURES = (ArithmeticError, ValueError, RecursionError)
_EXACT_INTEGERS = 2**53


@lru_cache(maxsize=256)
def parse(text: str, variables: tuple[str, ...]) -> ast.expr:
    """Return the syntax tree. Raise ValueError for anything but arithmetic in these variables."""
    known = [*variables, *_CONSTANTS, *_FUNCTIONS]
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
        if is_text or not isinstance(node, (_NODES, ast.Load, *_OPERATORS)):
            raise ValueError("Only numbers, arithmetic, comparisons and `a if c else b` are allowed.")
        if isinstance(node, ast.Name) and node.id not in known:
            raise ValueError(f"{node.id} is unknown. {suggest(node.id, known)}")
    return tree


class Evaluator:
    """Computes a parsed expression in Python's numbers. `_spec/varying.py` gives it NumPy's."""

    operators, functions = _OPERATORS, _FUNCTIONS

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.names = {**_CONSTANTS, **variables}

    def value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.BinOp):
            return self.operators[type(node.op)](self.value(node.left), self.value(node.right))
        if isinstance(node, ast.Name) and node.id not in self.functions:
            return self.names[node.id]
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            name = node.func.id
            if name in self.functions and len(node.args) in _ARGUMENT_COUNTS.get(name, [1]):
                return self.functions[name](*map(self.value, node.args))
        if isinstance(node, ast.UnaryOp):
            return self.operators[type(node.op)](self.value(node.operand))
        if isinstance(node, ast.BoolOp):
            return self.operators[type(node.op)](map(self.value, node.values))
        if isinstance(node, ast.Compare):
            return self.operators[ast.And](self._comparisons(node))
        if isinstance(node, ast.IfExp):
            return self.conditional(node)
        raise ValueError(f"{ast.unparse(node)} is not a number, or has the wrong count of arguments.")

    def conditional(self, node: ast.IfExp) -> Any:
        return self.value(node.body if self.value(node.test) else node.orelse)

    def _comparisons(self, node: ast.Compare) -> Iterator[Any]:
        """Yield the result of each comparison in a chain such as `a < b <= c`."""
        left = self.value(node.left)
        for comparison, operand in zip(node.ops, node.comparators, strict=True):
            right = self.value(operand)
            yield self.operators[type(comparison)](left, right)
            left = right


def _checked_text(value: Any) -> str:
    text = TEXT.convert(value)
    parse(text, SCHEDULE_VARIABLES)
    return text


Expression = Annotated[str, Kind("an arithmetic expression in step", _checked_text)]


def evaluate(text: str, step: int, warmup_steps: int, total_steps: int) -> float:
    """Return a schedule's expression at one step. A `total_steps` of 0 means that it has no length."""
    variables = {"step": step, "warmup_steps": warmup_steps}
    if total_steps:
        variables["total_steps"] = total_steps
    try:
        return float(Evaluator(variables).value(parse(text, SCHEDULE_VARIABLES)))
    except KeyError as missing:
        cause = f"{missing} is not defined for expression '{text}'"
    except _FAILURES as error:
        cause = _cause(error)
    raise InputError(f"expression={shorten(text)} fails at step {step}: {cause}.")


def compute(text: str) -> int | float:
    """Return the value of arithmetic without variables. A whole result is an int, so it can be a size."""
    try:
        result = Evaluator({}).value(parse(text, ()))
        if not math.isfinite(result):
            raise OverflowError
    except _FAILURES as error:
        raise InputError(f"{shorten(text)} cannot be computed: {_cause(error)}.") from None
    is_whole = isinstance(result, float) and result.is_integer() and abs(result) < _EXACT_INTEGERS
    return int(result) if is_whole else result


def _cause(error: Exception) -> str:
    return "the result is too large" if isinstance(error, OverflowError) else str(error).rstrip(".")
