"""Describes what an instance holds beside its parameters and buffers, which a stack would share."""

import io
import weakref
from types import FunctionType
from typing import Any

from torch import Tensor, nn

from optrun._models.own import instances
from optrun._models.own.pickling import Pickler


def plain_state(module: nn.Module) -> bytes:
    """Return bytes that are equal only for equal plain attributes. Raise if the module cannot be pickled."""
    content = io.BytesIO()
    _ComparablePickler(content, module).dump(module)
    return content.getvalue()


class _ComparablePickler(Pickler):
    """A pickler that leaves out what differs between equal instances: addresses, and the ids of hooks."""

    def __init__(self, file: io.BytesIO, module: nn.Module) -> None:
        super().__init__(file)
        self.names = {id(tensor): name for name, tensor in instances.tensors_of(module).items()}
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
