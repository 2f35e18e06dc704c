"""What a real module and a stacked one have in common."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from optrun._models.own import instances
from optrun._models.own.factory import Factory
from optrun._models.protocol import Model, Weights

_STATISTICS = ("running_mean", "running_var")


class OwnModel(Model):
    """The user's module, which is in training mode except within `evaluating`."""

    module: nn.Module

    def __init__(
        self, factory: Factory, trainable: list[str], device: torch.device, dtype: torch.dtype
    ) -> None:
        self.factory, self.trainable, self.device, self.dtype = factory, trainable, device, dtype

    def _build(self, seed: int) -> nn.Module:
        module = self.factory.build(seed)
        instances.move_to(module, self.device, self.dtype)
        return module

    def initial_weights(self, seed: int) -> Weights:
        tensors = instances.tensors_of(self.factory.build(seed))
        return {name: tensor.detach() for name, tensor in tensors.items()}

    @contextmanager
    def evaluating(self, weights: Weights) -> Iterator[None]:
        self.module.eval()
        try:
            yield
        finally:
            self.module.train()

    @torch.no_grad()
    def refit_statistics(self, weights: Weights, batches: Iterable[Tensor]) -> Weights:
        norms: list[Any] = instances.running_norms(self.module)
        if not norms:
            return weights
        copies = {name: x if name in self.trainable else x.clone() for name, x in weights.items()}
        momenta = [norm.momentum for norm in norms]
        with self.evaluating(copies):
            for count, x in enumerate(batches, 1):
                for norm in norms:
                    norm.training, norm.momentum = True, 1 / count  # which makes a plain mean of the batches
                self.predict(copies, x)
            measured = self._buffers_after_calls(copies)
            statistics = {name: x.clone() for name, x in measured.items() if name.endswith(_STATISTICS)}
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
        return weights | statistics

    def _buffers_after_calls(self, weights: Weights) -> Weights:
        """Return the tensors that calls at these weights have updated."""
        return weights

    def state_dict(self, weights: Weights) -> Weights:
        """Return the module's own state dict, so that its hooks and extra state count."""
        instances.load(self.module, weights)
        saved = copy.deepcopy(self.module.state_dict())
        return {name: x.cpu() if isinstance(x, Tensor) else x for name, x in saved.items()}
