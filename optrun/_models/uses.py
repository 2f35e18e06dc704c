"""Watches a forward pass, to see where a module's parameters meet its activations."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

UseKind = Literal["lookup", "sum", "scaling", "convolution", "product"]
# By the name of torch's function. Any other function, a custom operator too, counts as a product.
_KINDS: dict[str, UseKind] = {
    **dict.fromkeys(("embedding", "embedding_bag", "getitem", "index_select", "gather"), "lookup"),
    **dict.fromkeys(("add", "radd", "iadd", "sub", "rsub", "cat", "concat", "stack", "where"), "sum"),
    **dict.fromkeys(("mul", "rmul", "imul", "div", "truediv"), "scaling"),
    **dict.fromkeys(("conv1d", "conv_transpose1d", "conv2d", "conv_transpose2d"), "convolution"),
}
_IGNORE_SECOND_TENSOR = ("to", "type_as", "view_as", "expand_as", "reshape_as")  # but for its type or shape


class Use(NamedTuple):
    """One operation on activations and on parameters, or on something made of parameters alone."""

    kind: UseKind
    parameters: frozenset[Tensor]
    shape: tuple[int, ...]  # of the result


def uses_in(module: nn.Module, forward: Callable[[], Any]) -> list[Use]:
    """Call `forward` once, and return the uses in their order."""
    with _UseRecorder(module.buffers()) as recorder:
        forward()
    return recorder.uses


class _UseRecorder(TorchFunctionMode):
    """Records the uses. Any tensor is an activation, unless it is made of parameters and buffers alone."""

    def __init__(self, buffers: Iterable[Tensor]) -> None:
        super().__init__()
        self.uses: list[Use] = []
        self.made_of: dict[Tensor, frozenset[Tensor]] = dict.fromkeys(buffers, frozenset())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "").strip("_")
        operands, outputs = list(_tensors_in([*args, *kwargs.values()])), list(_tensors_in(result))
        if operands and outputs and not name.startswith("new_"):
            self._follow(name, operands[:1] if name in _IGNORE_SECOND_TENSOR else operands, outputs)
        return result

    def _follow(self, name: str, operands: list[Tensor], outputs: list[Tensor]) -> None:
        sources = [{x} if isinstance(x, nn.Parameter) else self.made_of.get(x) for x in operands]
        parameters = frozenset(tensor for source in sources for tensor in source or ())
        if None not in sources:
            self.made_of.update(dict.fromkeys(outputs, parameters))
            return
        self.made_of.pop(outputs[0], None)  # the operation may have been in place
        if parameters:
            self.uses.append(Use(_KINDS.get(name, "product"), parameters, tuple(outputs[0].shape)))


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)
