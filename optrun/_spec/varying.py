"""`optimizer.vary.KEY`: an option of a rule that follows an expression from step to step."""

import ast
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from optrun._base.errors import InputError, shorten, suggest
from optrun._rules.base import Rule
from optrun._rules.patterns import ROLE_LR
from optrun._schema.metrics import NORMS
from optrun._schema.options import TEXT, Kind, Option
from optrun._store import log
from optrun.schedules._expression import MATH_FUNCTIONS, SCHEDULE_VARIABLES, Evaluator, parse
from optrun.schedules._schedule import Schedule

VARY = "vary"
_VARIABLES = (*SCHEDULE_VARIABLES, "rate", "value")
_STEPS_AT_ONCE = 2**16


class _ArrayEvaluator(Evaluator):
    """Computes an expression at many steps at once, with NumPy's operations."""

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


def _to_expressions(given: Any) -> dict[str, str] | None:
    """Convert the value of `vary`. A key that is set to null has no expression."""
    if not isinstance(given, Mapping):
        raise ValueError
    return {str(key): TEXT.convert(text) for key, text in given.items() if text is not None} or None


VARY_OPTION = Option(Kind("expressions, as in vary.KEY='value*rate'", _to_expressions), None, nullable=True)


@dataclass(frozen=True)
class Variation:
    key: str
    text: str
    value: Any  # of the option itself, which the expression calls `value`

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"optimizer.vary.{shorten(self.key)}={shorten(self.text)}: {reason}")

    def values(self, rule: Rule, schedule: Schedule, start: int, rates: Sequence[float]) -> np.ndarray:
        """Return the values at the steps from `start` on that have `rates`. Refuse any out of range."""
        variables = {
            "step": np.arange(start, start + len(rates)),
            "warmup_steps": schedule.warmup_steps,
            "total_steps": schedule.total_steps,
            "rate": np.divide(rates, schedule.peak or math.inf),
            "value": self.value,
        }
        try:
            values = np.broadcast_to(evaluate_over(parse(self.text, _VARIABLES), variables), len(rates))
        except (ValueError, OverflowError) as error:
            raise self._refusal(str(error)) from None
        except RecursionError:
            raise self._refusal("it is nested too deeply.") from None
        kind = rule.options[self.key].kind
        if not (_accepts(kind, values.min()) and _accepts(kind, values.max())):  # every range is an interval
            index = next(index for index, value in enumerate(values) if not _accepts(kind, value))
            found = f"at step {start + index} it is {values[index]:.10g}"
            raise self._refusal(f"{found}, and {self.key} must be {kind.description}.")
        return values

    def check_key(self, rule: Rule, optimizer_name: str, columns: Sequence[str]) -> None:
        numbers = [name for name, option in rule.options.items() if option.kind.is_number and name != "lr"]
        if self.key == "lr":
            raise self._refusal("the rate follows the schedule. Use scheduler=expression.")
        if self.key.partition(".")[0] == ROLE_LR and ROLE_LR not in rule.own_options:
            raise self._refusal("a role's factor is constant, and its rate follows the schedule.")
        if self.key not in rule.options:
            raise self._refusal(f"{optimizer_name} has no such option. {suggest(self.key, numbers)}")
        if self.key not in numbers:
            raise self._refusal(f"only options that are floats can vary, and {self.key} is not one.")
        if self.value is None:
            raise self._refusal(f"{self.key} is null. Give optimizer.{self.key} a value too.")
        if reason := rule.why_constant.get(self.key):
            raise self._refusal(f"{reason}.")
        if self.key in (*log.COLUMNS, *NORMS, *columns):
            raise self._refusal("metrics.csv has a column of that name already. Rename the option.")

    def check_range(self, rule: Rule, schedule: Schedule, steps: int) -> None:
        for _ in self.in_chunks(rule, schedule, steps):
            pass  # computing the values checks them

    def in_chunks(self, rule: Rule, schedule: Schedule, steps: int) -> Iterator[np.ndarray]:
        """Yield the values of a whole run, a bounded number at a time."""
        for start in range(0, steps, _STEPS_AT_ONCE):
            stop = min(steps, start + _STEPS_AT_ONCE)
            # Rates are slow to compute, so they are left out where they are not used.
            rates: Any = schedule.rates(start, stop) if self.uses("rate") else np.zeros(stop - start)
            yield self.values(rule, schedule, start, rates)

    def uses(self, variable: str) -> bool:
        return re.search(rf"\b{variable}\b", self.text) is not None


def _accepts(kind: Kind, value: float) -> bool:
    try:
        return math.isfinite(kind.convert(float(value)))
    except ValueError:
        return False
