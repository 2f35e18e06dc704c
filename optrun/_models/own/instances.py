"""Reads and changes an instance of the user's module: its tensors, hooks and attributes."""

import io
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from optrun._models.own.pickling import TENSOR_HOOKS, Pickler

# `Module.to(dtype)` would also make complex buffers real.
_CASTS = {torch.float32: "float", torch.float64: "double", torch.bfloat16: "bfloat16", torch.float16: "half"}


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Return a module's parameters and buffers. A tied one is there once, under its first name."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


def move_to(module: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    getattr(module, _CASTS[dtype])()
    module.to(device)


@torch.no_grad()
def load(module: nn.Module, values: Mapping[str, Tensor]) -> None:
    """Write one trial's values in place, so that views and shared storage follow."""
    for name, tensor in tensors_of(module).items():
        if name not in values:
            continue
        is_expanded = 0 in tensor.stride() and not tensor.is_contiguous()  # torch cannot write to it
        if tensor.shape == values[name].shape and not is_expanded:
            tensor.copy_(values[name])
        else:  # a buffer that has grown, or is expanded
            tensor.data = values[name].to(tensor.device, copy=True)


def replace_tensors(module: nn.Module, replacements: Mapping[str, Tensor]) -> None:
    """Put other tensor objects in the place of a module's own, under every name of a tied one."""
    by_identity = {
        id(old): replacements[name] for name, old in tensors_of(module).items() if name in replacements
    }
    for layer in module.modules():
        for name, old in (layer._parameters | layer._buffers).items():
            if id(old) in by_identity:
                setattr(layer, name, by_identity[id(old)])


def has_call_hooks(module: nn.Module) -> bool:
    return any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules())


def has_gradient_hooks(module: nn.Module) -> bool:
    on_tensors = any(getattr(tensor, name) for tensor in module.parameters() for name in TENSOR_HOOKS)
    return on_tensors or any(layer._backward_hooks or layer._backward_pre_hooks for layer in module.modules())


def running_norms(module: nn.Module) -> list[nn.Module]:
    """Return the layers that keep statistics. One that stays in evaluation mode is frozen on purpose."""
    return [
        layer for layer in module.modules() if getattr(layer, "track_running_stats", False) and layer.training
    ]


@contextmanager
def undoing_changes(module: nn.Module) -> Iterator[None]:
    """Put back the buffers and plain attributes that calls change, so that the next call is the same."""
    before = [(layer, dict(vars(layer))) for layer in module.modules()]
    for layer, _ in before:
        copies = {name: None if buffer is None else buffer.clone() for name, buffer in layer._buffers.items()}
        vars(layer)["_buffers"] = copies
    try:
        yield
    finally:
        for layer, attributes in before:
            vars(layer).clear()
            vars(layer).update(attributes)


def plain_state(module: nn.Module) -> bytes:
    """Describe all but the parameters and buffers, which is what the trials of a stack would share.

    Equal bytes mean equal attributes. This raises if the module cannot be pickled.
    """
    content = io.BytesIO()
    _ComparablePickler(content, module).dump(module)
    return content.getvalue()


class _ComparablePickler(Pickler):
    """A pickler that leaves out what differs between equal instances: addresses, and the ids of hooks."""

    def __init__(self, file: io.BytesIO, module: nn.Module) -> None:
        super().__init__(file)
        self.names = {id(tensor): name for name, tensor in tensors_of(module).items()}
        self.hook_dicts = {
            id(value) for layer in module.modules() for key, value in vars(layer).items() if "_hooks" in key
        }

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.names.get(id(value)) or repr(value.tolist())
        if id(value) in self.hook_dicts and isinstance(value, dict):
            return list(value.values())
        if isinstance(value, type):
            return value.__qualname__
        if isinstance(value, FunctionType) and not value.__closure__:
            return value.__qualname__, value.__defaults__
        return "reference" if isinstance(value, weakref.ref) else None
