"""Computes many trials of the user's module at once: `vmap` calls one template with each one's tensors."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from optrun._models.own.factory import Factory
from optrun._models.own.model import OwnModel
from optrun._models.protocol import LossOf, Weights

TEMPLATE_SEED = 0
_NO_CHECKPOINTS = "torch.utils.checkpoint does not work under vmap"
_LOOPS_OVER_TRIALS = "There is a performance drop"  # vmap's, for attention, about which a user can do nothing


class StackedModule(OwnModel):
    def __init__(
        self, factory: Factory, trainable: list[str], device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__(factory, trainable, device, dtype)
        self.module = self._build(TEMPLATE_SEED)
        self.predictor = _Predictor(self.module, factory)

    def gradients(self, weights: Weights, x: Tensor, loss_of: LossOf) -> tuple[Tensor, Weights]:
        losses, grads = super().gradients(weights, x, loss_of)
        return losses, {name: grad.to_dense() for name, grad in grads.items()}

    def predict(self, weights: Weights, x: Tensor) -> Tensor:
        trials = len(weights[self.trainable[0]])
        with warnings.catch_warnings(), torch.autograd.graph.disable_saved_tensors_hooks(_NO_CHECKPOINTS):
            warnings.filterwarnings("ignore", _LOOPS_OVER_TRIALS)
            return torch.func.vmap(self._predict_one)(weights, x.expand(trials, -1, -1))

    def _predict_one(self, tensors: Weights, inputs: Tensor) -> Tensor:
        renamed = {f"module.{name}": tensor for name, tensor in tensors.items()}
        outputs = torch.func.functional_call(self.predictor, renamed, (inputs,))
        # `renamed` now holds any buffer that the module assigned anew, as in `self.mean = 0.9 * self.mean`.
        for (name, old), new in zip(tensors.items(), renamed.values(), strict=True):
            if new is not old:
                raise RuntimeError(f"it assigns its buffer {name} anew. Update that in place.")
        return outputs


class _Predictor(nn.Module):
    """`Factory.predict` as a module, since `functional_call` takes one."""

    def __init__(self, module: nn.Module, factory: Factory) -> None:
        super().__init__()
        self.module, self.factory = module, factory

    def forward(self, inputs: Tensor) -> Tensor:
        with _FrozenPaddingRows():
            return self.factory.predict(self.module, inputs)


class _FrozenPaddingRows(TorchFunctionMode):
    """Keeps `padding_idx` for every trial. `vmap` joins their embeddings, and keeps it only for the first."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not functional.embedding or kwargs["padding_idx"] is None:
            return func(*args, **kwargs or {})
        ids, weight = args
        rows = func(ids, weight, **kwargs | {"padding_idx": None})
        is_padding = ids == kwargs["padding_idx"] % len(weight)
        return torch.where(is_padding[..., None], rows.detach(), rows)
