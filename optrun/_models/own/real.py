"""One trial as a real instance of the user's module, which is called as a torch loop would call it."""

import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from optrun._models.own import instances, pickling
from optrun._models.own.model import OwnModel
from optrun._models.protocol import LossOf, Weights

# Two warnings of torch's.
_NO_GRADIENTS = "None of the inputs have requires_grad"
_REFERENCE_CYCLE = r"Using backward\(\) with create_graph=True"


class RealModule(OwnModel):
    """A model that computes with its module's own tensors. Other weights are copied into those."""

    # Views of those tensors, with a trial axis. This one dict follows when the module replaces a tensor.
    weights: Weights

    def start(self, seed: int, saved_module: nn.Module | None, saved_weights: Weights | None) -> Weights:
        """Make the instance, or take a checkpoint's. The checkpoint of a stack holds only weights."""
        self.module = self._build(seed) if saved_module is None else saved_module
        self.weights = {}
        if saved_module is None and saved_weights:
            instances.load(self.module, {name: x[0] for name, x in saved_weights.items()})
        return self.current_weights()

    def current_weights(self) -> Weights:
        self.weights.clear()
        self.weights.update({name: x.detach()[None] for name, x in instances.tensors_of(self.module).items()})
        return self.weights

    def check_copyable(self) -> None:
        if self.factory.traits.is_held_outside:
            raise pickle.PicklingError(
                "your code keeps a reference to the module, which a copy would not have"
            )

    def copy_for_probes(self, trained: "RealModule") -> None:
        """Become a copy of `trained`, without hooks that change gradients: probes want the loss's own."""
        trained.check_copyable()
        self.module = pickling.copy_of(trained.module)
        instances.move_to(self.module, self.device, self.dtype)
        for tensor in self.module.parameters():
            pickling.set_hooks(tensor, dict.fromkeys(pickling.TENSOR_HOOKS))

    def predict(self, weights: Weights, x: Tensor) -> Tensor:
        return self.factory.predict(self.module, x[0])[None]

    def gradients(self, weights: Weights, x: Tensor, loss_of: LossOf) -> tuple[Tensor, Weights]:
        keeps_graph = weights[self.trainable[0]].requires_grad
        self.module.zero_grad()
        with torch.enable_grad(), _handling_warnings():
            losses = loss_of(self.predict(weights, x))
            losses.sum().backward(create_graph=keeps_graph)
        self.current_weights()
        parameters = self.module.named_parameters()
        grads = {name: tensor.grad.to_dense()[None] for name, tensor in parameters if tensor.grad is not None}
        if newcomers := [name for name in grads if name not in self.trainable]:
            raise RuntimeError(
                f"{newcomers[0]} has a gradient, and it was frozen or missing when training began. Leave "
                "requires_grad on, and detach it until it should learn."
            )
        return losses if keeps_graph else losses.detach(), grads

    def predict_with_graph(self, weights: Weights, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        leaves: list[Tensor] = [self.module.get_parameter(name) for name in self.trainable]
        with instances.undoing_changes(self.module):
            return self.predict(weights, x), leaves

    @contextmanager
    def evaluating(self, weights: Weights) -> Iterator[None]:
        others = {name: x[0] for name, x in weights.items() if x is not self.weights.get(name)}
        put_aside = {name: x[0].clone() for name, x in self.weights.items() if name in others}
        instances.load(self.module, others)
        try:
            with super().evaluating(weights):
                yield
        finally:
            instances.load(self.module, put_aside)
            own = self.current_weights()
            # What is saved is what was evaluated, even if the module has just replaced a tensor.
            weights.update({name: tensor for name, tensor in own.items() if name not in others})

    def _buffers_after_calls(self, weights: Weights) -> Weights:
        return {name: buffer[None] for name, buffer in self.module.named_buffers()}


@contextmanager
def _handling_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _REFERENCE_CYCLE)  # the next step's zero_grad breaks it
        warnings.filterwarnings("error", _NO_GRADIENTS)
        try:
            yield
        except UserWarning as warning:
            if _NO_GRADIENTS not in str(warning):
                raise
            raise RuntimeError(
                "torch.utils.checkpoint would give its layers no gradients. Pass use_reentrant=False."
            ) from warning
