"""Tries a loss or a surface of the user's before training, for the mistakes that have a short explanation."""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from optrun._base.errors import InputError
from optrun._base.randomness import fixed_generators
from optrun._schema import presets

_KEEP_TENSORS = "Compute with tensors throughout: torch.sin, not math.sin, and torch.stack, not torch.tensor"


def check_function(key: str, path: str, arguments: dict[str, Tensor], is_exact: bool = False) -> None:
    """With `is_exact`, no part of the value may bypass autograd. A loss may mean to do that."""
    try:
        function = presets.import_target(path)
    except presets.UserCodeError:
        return  # only the trials that use it fail, with its traceback
    if fault := _fault_in_form(function, arguments) or _fault_in_result(function, arguments, is_exact):
        raise InputError(f"{key}={path}: {fault}.")


def _fault_in_form(function: Any, arguments: dict[str, Tensor]) -> str | None:
    if not callable(function) or isinstance(function, type):
        kind = "class" if isinstance(function, type) else type(function).__name__
        return f"expected a function, and it is a {kind}"
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return f"it must take two arguments, as in f({', '.join(arguments)})"
    except ValueError:  # it has no signature
        pass
    return None


def _fault_in_result(
    function: Callable[..., Any], arguments: dict[str, Tensor], is_exact: bool
) -> str | None:
    def call() -> Any:
        with fixed_generators(), warnings.catch_warnings(action="ignore"), torch.enable_grad():
            return function(*(each.clone() for each in arguments.values()))

    try:
        value = call()
        if not isinstance(value, Tensor) or value.numel() != 1:
            found = (
                f"the shape {list(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            )
            return f"it must give a tensor that holds one number, and gives {found}"
        inputs = [each for each in arguments.values() if each.requires_grad]
        grads = torch.autograd.grad(value, inputs, allow_unused=True) if value.requires_grad else [None]
        if all(each is None for each in grads):
            return f"its value has no gradient. {_KEEP_TENSORS}"
        if not is_exact or value.isnan():
            return None
        with _Poisoning():
            leaks = call().isnan()
    except Exception:  # training will show it, with the traceback
        return None
    return f"a part of its value has no gradient. {_KEEP_TENSORS}" if leaks else None


class _Poisoning(TorchFunctionMode):
    """Makes a number NaN when it is taken out of autograd, which shows whether it reaches the value."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        given = args[0] if args and isinstance(args[0], list | tuple) else args[:1]
        is_taken_out = func in (Tensor.__float__, Tensor.item, torch.tensor)
        if is_taken_out and any(isinstance(each, Tensor) and each.requires_grad for each in given):
            return result * math.nan
        return result
