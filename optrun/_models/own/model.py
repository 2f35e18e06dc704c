"""The user's module as a model: a real instance for a lone trial, and a template under `vmap` for a stack.

Trials are stacked only where a rehearsal has shown that this gives the same numbers.
"""

import copy
import pickle
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from optrun._models.first_weights import FirstWeights
from optrun._models.own import instances, pickling
from optrun._models.own.factory import Factory
from optrun._models.own.layer_outputs import squares_in
from optrun._models.protocol import LossOf, Model, Weights

TEMPLATE_SEED = 0
_STATISTICS = ("running_mean", "running_var")
_NO_CHECKPOINTS = "torch.utils.checkpoint does not work under vmap"
# Three warnings of torch's.
_NO_GRADIENTS = "None of the inputs have requires_grad"
_REFERENCE_CYCLE = r"Using backward\(\) with create_graph=True"
_LOOPS_OVER_TRIALS = "There is a performance drop"  # vmap's, for attention, about which a user can do nothing


@dataclass(eq=False)
class OwnModel(Model):
    """The user's module, which is in training mode except within `evaluating`."""

    factory: Factory
    trainable: list[str]
    device: torch.device
    dtype: torch.dtype
    first_weights: FirstWeights | None
    module: nn.Module = field(init=False, repr=False)

    def _build(self, seed: int) -> nn.Module:
        module = self.factory.build(seed)
        instances.move_to(module, self.device, self.dtype)
        if self.first_weights:
            state = module.state_dict()  # which carries the versions of its layers
            state.update(self.first_weights.state_dict())
            module.load_state_dict(state)
        return module

    def initial_weights(self, seed: int) -> Weights:
        tensors = instances.tensors_of(self._build(seed) if self.first_weights else self.factory.build(seed))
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


class RealModule(OwnModel):
    """One trial, called as in a torch loop, on the module's own tensors. Other weights are copied in."""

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

    def layer_squares(self, weights: Weights, x: Tensor) -> Weights:
        with instances.undoing_changes(self.module):
            return squares_in(self.module, lambda: self.predict(weights, x))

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


@dataclass(eq=False)
class StackedModule(OwnModel):
    """Many trials at once: `vmap` calls one template with the tensors of each."""

    def __post_init__(self) -> None:
        self.module = self._build(TEMPLATE_SEED)
        self.predictor = _Predictor(self.module, self.factory)

    def gradients(self, weights: Weights, x: Tensor, loss_of: LossOf) -> tuple[Tensor, Weights]:
        losses, grads = super().gradients(weights, x, loss_of)
        return losses, {name: grad.to_dense() for name, grad in grads.items()}

    def predict(self, weights: Weights, x: Tensor) -> Tensor:
        trials = len(weights[self.trainable[0]])
        with warnings.catch_warnings(), torch.autograd.graph.disable_saved_tensors_hooks(_NO_CHECKPOINTS):
            warnings.filterwarnings("ignore", _LOOPS_OVER_TRIALS)
            return torch.func.vmap(self._predict_one)(weights, x.expand(trials, -1, -1))

    def layer_squares(self, weights: Weights, x: Tensor) -> Weights:
        by_trial = []
        for trial in range(len(weights[self.trainable[0]])):  # a hook cannot see into vmap
            tensors = {name: tensor[trial].clone() for name, tensor in weights.items()}
            by_trial.append(squares_in(self.module, partial(self._predict_one, tensors, x[0])))
        return {name: torch.cat([squares[name] for squares in by_trial]) for name in by_trial[0]}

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
