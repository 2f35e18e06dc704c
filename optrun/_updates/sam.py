"""Sharpness-aware minimization (Foret et al., 2021): the rule gets the gradient a little way uphill."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from optrun._updates.param import Param

_EPS = 1e-12  # a gradient of 0 moves nothing


@contextmanager
def uphill(params: Sequence[Param], others: Iterable[Tensor] = ()) -> Iterator[None]:
    """Within the block, the weights have moved by `sam_rho` along their gradient, taken as one vector.

    The `others` are put back afterwards too.
    """
    if not params:
        yield
        return
    kept = [(tensor, tensor.clone()) for tensor in (*(p.weight for p in params), *others)]
    grads, device = [p.grad.to(p.w.dtype) for p in params], params[0].weight.device
    norms = [p.clipping_norm(grad, 2).flatten().to(device) for p, grad in zip(params, grads, strict=True)]
    norm = torch.linalg.vector_norm(torch.stack(norms), dim=0)
    for p, grad in zip(params, grads, strict=True):
        p.weight.add_(grad * (p.shared["sam_rho"] / p.from_trials(norm + _EPS)))
    try:
        yield
    finally:
        for tensor, before in kept:
            tensor.copy_(before)
