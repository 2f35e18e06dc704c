"""Weights that are DTensors, as under FSDP2. Their state is sharded as they are, so that checkpoints fit.

Importing torch's DTensor is slow, so it waits until one is met.
"""

import math
from typing import Any

from torch import Tensor

from optrun._updates.param import Param


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def local_part(tensor: Any) -> Tensor:
    return tensor.to_local() if is_sharded(tensor) else tensor


def sharded_like(whole: Tensor, weight: Any) -> Tensor:
    """Return a tensor sharded as `weight` is. One of another shape stays whole in every process."""
    if is_sharded(whole) or not is_sharded(weight) or whole.shape != weight.shape:
        return whole
    from torch.distributed.tensor import distribute_tensor

    # Every process has the same values, so none need to be sent. The copy frees the other parts.
    return distribute_tensor(whole, weight.device_mesh, weight.placements, src_data_rank=None).clone()


class Shard(Param):
    """This process's part of a weight. Its norms, sums and means are those of the whole."""

    tensor: Any  # the weight as a DTensor

    def distributed(self, part: Tensor) -> Any:
        from torch.distributed.tensor import DTensor

        w = self.tensor
        return DTensor.from_local(part[0], w.device_mesh, w.placements, shape=w.shape, stride=w.stride())

    def part_of(self, grad: Any) -> Tensor:
        return grad.redistribute(placements=self.tensor.placements).to_local()

    def _over_shards(self, local: Tensor, reduction: str) -> Tensor:
        from torch.distributed.tensor import DTensor, Partial

        places = [place if place.is_replicate() else Partial(reduction) for place in self.tensor.placements]
        return DTensor.from_local(local, self.tensor.device_mesh, places).full_tensor()

    def norm(self, x: Tensor, order: float = 2) -> Tensor:
        own = super().norm(x, order) if x.numel() else x.new_zeros([1] * x.ndim)
        if order == math.inf:
            return self._over_shards(own, "max")
        return self._over_shards(own**order, "sum") ** (1 / order)

    def sum(self, x: Tensor) -> Tensor:
        return self._over_shards(super().sum(x), "sum")

    def mean(self, x: Tensor) -> Tensor:
        return self.sum(x) / self.tensor.numel()  # x is shaped like this part of the weight

    def gathered(self, state: dict[str, Any]) -> Param:
        """Return the whole weight, gradient and state, for a rule whose elements depend on each other."""
        weight, grad = (self.distributed(part).full_tensor()[None] for part in (self.weight, self.grad))
        buffers = {
            name: (state[name].full_tensor() if is_sharded(state[name]) else state[name])[None]
            for name in self.buffers
            if name in state
        }
        whole = Param(self.rule, weight, grad, buffers, self.options, self.treatment, self.base_lr, self.t)
        whole.clip_factor, whole.idle_steps = self.clip_factor, self.idle_steps
        if self.rule.noisy:
            whole.noise = self.distributed(self.noise).full_tensor()[None]
        return whole

    def take_part_of(self, whole: Param, state: dict[str, Any]) -> None:
        self.weight.copy_(local_part(sharded_like(whole.weight[0], self.tensor)))
        state.update({name: sharded_like(buffer[0], self.tensor) for name, buffer in whole.buffers.items()})
