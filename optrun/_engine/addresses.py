"""Keeps tensors where they are in memory, since the kernels, a tape and a CUDA graph hold addresses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor


@contextmanager
def keeping_addresses(tensors: Callable[[], list[Tensor]]) -> Iterator[None]:
    """Move back, with its new values, each tensor that the block moves by `x.data = ...` or `x.set_(...)`.

    `tensors` lists them, and may list more afterwards. Those get memory that they share with no other.
    """
    homes = {x: x.detach() for x in tensors()}
    yield
    moved = [x for x in tensors() if x not in homes or x.data_ptr() != homes[x].data_ptr()]
    values = [x.clone() for x in moved]  # all of them first, since one may lie in another's home
    for x, value in zip(moved, values, strict=True):
        home = homes.get(x)
        fits = home is not None and (home.shape, home.dtype) == (value.shape, value.dtype)
        x.data = homes[x].copy_(value) if fits else value
