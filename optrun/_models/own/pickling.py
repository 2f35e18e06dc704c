"""Pickles a module or an optimizer whole, with what torch's own pickles drop.

torch.save takes this file as its `pickle_module`. Checkpoints name its functions.
"""

import io
import pickle
import sys
from typing import Any, TypeVar

import cloudpickle
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

Value = TypeVar("Value")
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class Pickler(cloudpickle.Pickler):
    """A pickler that keeps hooks and views. cloudpickle adds lambdas, closures and local classes."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return _reduce_tensor(value)
        if _pickles_incompletely(value):
            # The call that makes it, its state, no items of a list or a dict, and what sets that state.
            return object.__new__, (type(value),), vars(value), None, None, set_vars
        return super().reducer_override(value)


def _pickles_incompletely(value: Any) -> bool:
    """An optimizer pickles only its groups and state, and a layer's own `__getstate__` may drop anything."""
    if not isinstance(value, nn.Module):
        return isinstance(value, torch.optim.Optimizer)
    if type(value).__reduce__ is not object.__reduce__:  # its class itself may be beyond pickling
        return False
    methods = (type(value).__getstate__, type(value).__setstate__)
    is_torchs = all(getattr(method, "__module__", "").startswith("torch.") for method in methods)
    return parametrize.is_parametrized(value) or not is_torchs


def _reduce_tensor(tensor: Tensor) -> Any:
    if tensor.grad_fn and isinstance(tensor._base, nn.Parameter):  # a view, through which gradients flow
        return torch.as_strided, (tensor._base, tensor.shape, tensor.stride(), tensor.storage_offset())
    hooks = {name: getattr(tensor, name) for name in TENSOR_HOOKS if getattr(tensor, name)}
    if not (hooks and isinstance(tensor, nn.Parameter)):
        return NotImplemented
    return *tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL), hooks, None, None, set_hooks


def set_hooks(tensor: Tensor, hooks: dict[str, Any]) -> None:
    for name, by_handle in hooks.items():
        setattr(tensor, name, by_handle)


def set_vars(value: Any, attributes: dict[str, Any]) -> None:
    vars(value).update(attributes)
    if "_zero_grad_profile_name" in attributes:  # torch wraps an optimizer's `step` once in each process
        value._patch_step_function()


def dumps(value: Any) -> bytes:
    content = io.BytesIO()
    torch.save(value, content, pickle_module=sys.modules[__name__])
    return content.getvalue()


def loads(content: bytes, device: torch.device | None = None, pickle_module: Any = pickle) -> Any:
    with torch.enable_grad():  # for views of parameters
        return torch.load(io.BytesIO(content), device, pickle_module, weights_only=False)


def copy_of(value: Value) -> Value:
    """Unlike `copy.deepcopy`, this keeps hooks on tensors, and points closures at the copy."""
    return loads(dumps(value))
