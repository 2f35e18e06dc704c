"""Tapes the operations of a torch function once, and replays them on the same memory.

A replay has no autograd, no views to make and nothing to allocate, which are most of a tiny model's step.
A tape is to a CPU what a CUDA graph is to a GPU. It needs no compiler, and takes milliseconds to make.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

Operator = Any  # one overload of an ATen operator, such as aten.add.Tensor
Result = TypeVar("Result")
Storages = set[UntypedStorage]


class Tape(Generic[Result]):
    """The recorded operations of a function, which may neither draw random numbers nor branch on values.

    A replay reads what the function's inputs hold by then, and overwrites the tensors that it returned.
    """

    def __init__(self, function: Callable[[], Result]) -> None:
        with _Recorder() as recorder:
            self.result = function()
        returned = {leaf.untyped_storage() for leaf in tree_leaves(self.result) if isinstance(leaf, Tensor)}
        calls = _without_constants(_without_unused(recorder.calls, returned), returned)
        self.steps = list(_linked(calls, returned))

    def replay(self) -> Result:
        with torch.inference_mode():
            for step in self.steps:
                step()
        return self.result


@dataclass(frozen=True)
class _Place:
    """Where a tensor's elements lie. Views of one tensor share a storage."""

    storage: UntypedStorage
    dtype: torch.dtype
    geometry: tuple[Any, ...]  # offset, shape and strides


@dataclass
class _Call:
    operator: Operator
    arguments: list[Any]  # with places for tensors
    keywords: dict[str, Any]
    inputs: list[_Place]
    results: list[_Place | None]  # empty if it works in place; None for a gradient that was not asked for

    @property
    def read(self) -> Storages:
        reads_only_a_shape = self.operator is torch.ops.aten.ones_like.default  # autograd starts with it
        return set() if reads_only_a_shape else {place.storage for place in self.inputs}

    @property
    def made(self) -> Storages:
        return {place.storage for place in self.results if place}


def _converted(convert: Callable[[Any], Any], kind: type, argument: Any) -> Any:
    """Convert the values of type `kind` in an argument, which is one value or a list of them."""
    if isinstance(argument, list | tuple):
        return [convert(value) if isinstance(value, kind) else value for value in argument]
    return convert(argument) if isinstance(argument, kind) else argument


def _listed(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, list | tuple) else [returned]


def _place_of(x: Tensor) -> _Place:
    return _Place(x.untyped_storage(), x.dtype, (x.storage_offset(), x.shape, x.stride()))


class _Recorder(TorchDispatchMode):
    """Records every operator that runs, in the backward pass too, except those that only make views."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # to skip it, torch would import it, which takes longer than most runs

    def __torch_dispatch__(self, operator: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        arguments = [_converted(_place_of, Tensor, value) for value in args]
        keywords = {name: _converted(_place_of, Tensor, value) for name, value in kwargs.items()}
        inputs = [leaf for leaf in tree_leaves([arguments, keywords]) if isinstance(leaf, _Place)]
        call = _Call(operator, arguments, keywords, inputs, results=[])
        returned = operator(*args, **kwargs)
        if operator._schema.is_mutable:
            is_view = torch.Tag.inplace_view in operator.tags
        else:
            call.results = [None if result is None else _place_of(result) for result in _listed(returned)]
            is_view = call.made <= call.read
        if not is_view:
            self.calls.append(call)
        return returned


def _without_unused(calls: list[_Call], returned: Storages) -> list[_Call]:
    needed, remaining = set(returned), []
    for call in reversed(calls):
        if not call.results or call.made & needed:
            needed |= call.read
            remaining.append(call)
    return remaining[::-1]


def _without_constants(calls: list[_Call], returned: Storages) -> list[_Call]:
    """Drop the calls whose results never change. Those results stay where the recording left them."""
    changed = returned.union(*(call.read for call in calls if not call.results))
    constants, remaining = Storages(), []
    for call in calls:
        if call.results and call.read <= constants and not call.made & changed:
            constants |= call.made
        else:
            remaining.append(call)
    return remaining


def _linked(calls: list[_Call], returned: Storages) -> Iterator[Callable[[], Any]]:
    """Yield each call, bound to its tensors. A temporary takes the memory last freed, which is in cache."""
    last_use = {storage: call for call in calls for storage in call.read | call.made}
    homes: dict[UntypedStorage, UntypedStorage] = {}  # where each living temporary lies in a replay
    free: defaultdict[int, list[UntypedStorage]] = defaultdict(list)  # by size

    def tensor(place: _Place) -> Tensor:
        storage = homes.get(place.storage, place.storage)
        return torch.empty(0, dtype=place.dtype).set_(storage, *place.geometry)

    for call in calls:
        arguments = [_converted(tensor, _Place, value) for value in call.arguments]
        keywords = {name: _converted(tensor, _Place, value) for name, value in call.keywords.items()}
        for storage in call.made - returned:
            temporaries = [place for place in call.inputs if place.storage in homes]
            dying = [place for place in temporaries if last_use[place.storage] is call]
            if overwritten := next((place for place in dying if _may_overwrite(call, place)), None):
                homes[storage] = homes.pop(overwritten.storage)
            else:
                unused = free[storage.nbytes()]
                homes[storage] = unused.pop() if unused else storage
        yield _bound(call.operator, arguments, keywords, _converted(tensor, _Place, call.results))
        for storage in call.read | call.made:
            if storage in homes and last_use[storage] is call:
                free[storage.nbytes()].append(homes.pop(storage))


def _may_overwrite(call: _Call, place: _Place) -> bool:
    """Return whether the call's result can replace this input, element for element."""
    result = call.results[0]
    if torch.Tag.pointwise not in call.operator.tags or len(call.results) > 1 or result is None:
        return False
    views = {view for view in call.inputs if view.storage is place.storage}
    is_aligned = views == {replace(result, storage=place.storage)}
    return is_aligned and place.storage.nbytes() == result.storage.nbytes()


def _bound(
    operator: Operator, arguments: list[Any], keywords: dict[str, Any], outputs: list[Any]
) -> Callable[[], Any]:
    if not outputs:
        return partial(operator, *arguments, **keywords)
    if operator is torch.ops.aten.relu.default:  # it has no `out=` overload, and clamp_min has
        operator, arguments = torch.ops.aten.clamp_min.default, [*arguments, 0]
    variant, names = _out_overload(operator)
    if variant and all(output is not None for output in outputs):
        return partial(variant, *arguments, **keywords, **dict(zip(names, outputs, strict=True)))

    def compute_and_copy() -> None:
        for output, computed in zip(outputs, _listed(operator(*arguments, **keywords)), strict=True):
            if output is not None:
                output.copy_(computed)

    return compute_and_copy


@cache
def _out_overload(operator: Operator) -> tuple[Operator | None, list[str]]:
    """Return the overload that writes into given tensors, and its names for them."""
    signature = [(argument.name, argument.type) for argument in operator._schema.arguments]
    for name in operator.overloadpacket.overloads():
        variant = getattr(operator.overloadpacket, name)
        arguments = variant._schema.arguments
        outputs = [argument.name for argument in arguments if argument.is_out]
        inputs = [(argument.name, argument.type) for argument in arguments if not argument.is_out]
        if outputs and inputs == signature and torch.Tag.generated not in variant.tags:  # those only copy
            return variant, outputs
    return None, []
