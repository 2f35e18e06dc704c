"""Evaluates a parsed expression at many steps at once. simpleeval would take as long as training does."""

import ast
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from optrun.schedules._expression import CONSTANTS

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: lambda a, b: np.where(a, b, a),
    ast.Or: lambda a, b: np.where(a, a, b),
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_OF_ONE_NUMBER = ("cos", "sin", "tanh", "exp", "log", "sqrt", "floor", "ceil", "abs")


def evaluate_over(tree: ast.expr, variables: Mapping[str, Any]) -> np.ndarray:
    """Variables are numbers or arrays. Where arithmetic fails, the result is not finite."""
    with np.errstate(all="ignore"):
        return _value(tree, {**CONSTANTS, **variables})


def _value(node: ast.expr, names: Mapping[str, Any]) -> np.ndarray:
    def of(child: ast.expr) -> np.ndarray:
        return _value(child, names)

    result: Any
    match node:
        case ast.Constant(value):
            result = value
        case ast.Name(name) if name in names:
            result = names[name]
        case ast.UnaryOp(operator, operand):
            result = _OPERATORS[type(operator)](of(operand))
        case ast.BinOp(left, operator, right):
            result = _OPERATORS[type(operator)](of(left), of(right))
        case ast.BoolOp(operator, operands):
            result = reduce(_OPERATORS[type(operator)], map(of, operands))
        case ast.Compare(left, operators, others):
            links = zip([left, *others], operators, others, strict=False)
            result = reduce(np.logical_and, (_OPERATORS[type(test)](of(a), of(b)) for a, test, b in links))
        case ast.IfExp(condition, if_true, if_false):
            result = np.where(of(condition), of(if_true), of(if_false))
        case ast.Call(ast.Name(name), [x]) if name in _OF_ONE_NUMBER:
            result = getattr(np, name)(of(x))
        case ast.Call(ast.Name("log"), [x, base]):
            result = np.log(of(x)) / np.log(of(base))
        case ast.Call(ast.Name("min" | "max" as name), operands) if len(operands) > 1:
            result = reduce(np.minimum if name == "min" else np.maximum, map(of, operands))
        case _:
            raise ValueError(f"{ast.unparse(node)} is not a number, or has the wrong count of arguments.")
    return np.asarray(result, dtype=float)
