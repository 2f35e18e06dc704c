"""The one evaluator of expressions, against Python itself and over arrays."""

import math
import random

import numpy as np
import pytest

from optrun import schedules
from optrun._base.errors import InputError
from optrun._spec.varying import evaluate_over
from optrun.schedules._expression import SCHEDULE_VARIABLES, compute, evaluate, parse


def random_expression(r, depth):
    if depth == 0:
        return r.choice(["step", "total_steps", "warmup_steps", "pi", "2", "0.25", "0"])
    forms = [
        f"{{}} {sign} {{}}" for sign in ("+", "-", "*", "/", "//", "%", "**", "<", ">=", "==", "and", "or")
    ]
    forms += [
        f"{name}({{}})" for name in ("cos", "sin", "tanh", "exp", "log", "sqrt", "floor", "ceil", "abs")
    ]
    forms += ["-{}", "not {}", "{} if {} else {}", "{} <= {} != {}", "min({}, {}, {})", "max({}, {})"]
    return f"({r.choice(forms).format(*(random_expression(r, depth - 1) for _ in range(3)))})"


def test_arrays_give_what_a_schedules_expression_does():
    r, compared = random.Random(0), 0
    for text in ["log(step + 1, 2)", *(random_expression(r, 2) for _ in range(400))]:
        variables = {"step": np.arange(6), "warmup_steps": 3, "total_steps": 7}
        for step, actual in enumerate(
            np.broadcast_to(evaluate_over(parse(text, SCHEDULE_VARIABLES), variables), 6)
        ):
            try:
                expected = evaluate(text, step, 3, 7)
            except InputError:
                continue
            assert math.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-12), (text, step)
            compared += 1
    assert compared > 1500


def test_an_expression_gives_what_python_does():
    r = random.Random(1)
    names = vars(math) | {"warmup_steps": 3, "total_steps": 7}
    for text in (random_expression(r, 2) for _ in range(600)):
        for step in range(3):
            try:
                expected = float(eval(text, names | {"step": step}))
            except (ArithmeticError, ValueError, TypeError):  # the last is for a complex power
                with pytest.raises(InputError, match=f"fails at step {step}"):
                    evaluate(text, step, 3, 7)
            else:
                assert evaluate(text, step, 3, 7) == pytest.approx(expected, rel=1e-12), (text, step)


@pytest.mark.parametrize("text", ["1/step if step else 0", "step and 1/step", "0 < step < 1/step"])
def test_a_guard_keeps_a_division_from_failing(text):
    assert evaluate(text, 0, 0, 0) == 0


@pytest.mark.parametrize("text", ["cos", "1 + cos", "min(1)", "cos(1, 2)", "log()", "pi(1)", "(1 + 2)(3)"])
def test_a_misused_function_gets_one_message_everywhere(text):
    for attempt in (
        compute,
        lambda text: evaluate(text, 0, 0, 0),
        lambda text: evaluate_over(parse(text, ()), {}),
    ):
        with pytest.raises(ValueError, match="is not a number, or has the wrong count of arguments"):
            attempt(text)


def test_total_steps_needs_a_length():
    with pytest.raises(ValueError, match="'total_steps' is not defined"):
        schedules.create("expression", lr=1, expression="step / total_steps")(0)
