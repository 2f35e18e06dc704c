"""NumPy's operations for the evaluator, which then computes an expression at many steps at once."""

import ast
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from optrun.schedules._expression import MATH_FUNCTIONS, Evaluator


class _ArrayEvaluator(Evaluator):
    operators = Evaluator.operators | {
        ast.Pow: np.power,
        ast.Not: np.logical_not,
        ast.And: partial(reduce, lambda a, b: np.where(a, b, a)),
        ast.Or: partial(reduce, lambda a, b: np.where(a, a, b)),
    }
    functions = {name: getattr(np, name) for name in (*MATH_FUNCTIONS, "abs")} | {
        "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
        "min": lambda *values: reduce(np.minimum, values),
        "max": lambda *values: reduce(np.maximum, values),
    }

    def value(self, node: ast.expr) -> np.ndarray:
        return np.asarray(super().value(node), dtype=float)

    def conditional(self, node: ast.IfExp) -> np.ndarray:
        return np.where(self.value(node.test), self.value(node.body), self.value(node.orelse))


def evaluate_over(tree: ast.expr, variables: Mapping[str, Any]) -> np.ndarray:
    """Return the values for variables that may be arrays. Where arithmetic fails, they are inf or NaN."""
    with np.errstate(all="ignore"):
        return _ArrayEvaluator(variables).value(tree)
