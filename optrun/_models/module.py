"""The user's `torch.nn.Module` as a stacked model."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from optrun import _presets
from optrun._data.dataset import Dataset
from optrun._errors import InputError, Misfit
from optrun._models.protocol import LossOf, Model, Result, Weights, differentiate
from optrun._models.roles import roles_of
from optrun._models.size import Size
from optrun._options import REQUIRED
from optrun._presets import Choice
from optrun._randomness import borrowed_generators, seed_all

_STATISTICS = ("running_mean", "running_var")
_NO_GRADIENTS = "None of the inputs have requires_grad"  # torch's warning in a reentrant checkpoint
_NO_CHECKPOINTS = "torch.utils.checkpoint does not work under vmap"
_LOOPS_OVER_TRIALS = "There is a performance drop"  # vmap's, for attention, about which a user can do nothing


class _Holder(torch.nn.Module):
    """`functional_call` swaps tensors for the length of one forward pass. This one does any work."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, work: Callable[[], Result]) -> Result:
        return work()


def _tensors_made(module: torch.nn.Module) -> list[str]:
    return [name for name, each in (*module.named_parameters(), *module.named_buffers()) if not is_lazy(each)]


def _trials_in(weights: Weights) -> int:
    return len(next(iter(weights.values())))


class UserModule(Model):
    """Stacks with `vmap`. A stack of one trial calls the module as it is."""

    def __init__(self, choice: Choice, data: Dataset, batch_size: int) -> None:
        self.choice, self.shape, self.outputs = choice, data.shape, data.outputs
        self.first_batch = self._first_batch_of(data, batch_size)
        self.is_lazy = False  # whether it makes tensors when it is first called
        self.given_outputs: int | None = None
        self.roles: dict[str, str] = {}
        self._try_once()
        self.module = self._construct(seed=0)
        self.holder = _Holder(self.module)
        self.trainable = [name for name, each in self.module.named_parameters() if each.requires_grad]

    def _first_batch_of(self, data: Dataset, batch_size: int) -> Tensor:
        return torch.tensor(data.train.x[:batch_size]).unflatten(1, data.shape)

    def _offered(self) -> dict[str, Any]:
        return {"in_features": math.prod(self.shape), "out_features": self.outputs, "input_shape": self.shape}

    def _count_outputs(self, given: Any) -> int | None:
        """For each prediction, in what the module gave for the first batch."""
        return given[0].numel() if isinstance(given, Tensor) and given.ndim and len(given) else None

    def _try_once(self) -> None:
        """Call a module that is then thrown away, since a call may change it."""
        module = self._construct(seed=0)
        before = _tensors_made(module)
        given: list[Any] = []
        try:
            with borrowed_generators():
                self.roles = roles_of(module, lambda: given.append(self._call(module, self.first_batch)))
        except Exception as error:
            self._refuse_failure(error)
            self.roles = roles_of(module)
        else:
            self.given_outputs = self._count_outputs(given[0])
        self.is_lazy = _tensors_made(module) != before or any(map(is_lazy, module.parameters()))

    @torch.no_grad()
    def _call(self, module: torch.nn.Module, batch: Tensor) -> Any:
        dtype = next((each.dtype for each in module.parameters()), torch.float32)
        return module.eval()(batch.to(dtype if batch.is_floating_point() else batch.dtype, copy=True))

    def _arguments_for(self, factory: Any) -> dict[str, Any]:
        parameters = inspect.signature(factory).parameters
        arguments = {name: value for name, value in self._offered().items() if name in parameters}
        arguments |= self.choice.options
        for name, parameter in parameters.items():
            is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if is_named and parameter.default is REQUIRED and name not in arguments:
                self._refuse_missing(name)
        return arguments

    def _refuse_missing(self, argument: str) -> None:
        """Any other missing argument fails the module's trials, with the traceback."""
        if argument in ("vocabulary_size", "context"):
            raise Misfit(
                f"model={self.choice.target}: this data has no {argument}. Choose data=language, shakespeare "
                "or text, or have it name in_features and out_features."
            )

    def _refuse_failure(self, error: Exception) -> None:
        """Of the first call. Unless this raises, the module's trials fail too, with the traceback."""

    def _construct(self, seed: int) -> torch.nn.Module:
        factory = _presets.import_target(self.choice.target)
        arguments = self._arguments_for(factory)
        with borrowed_generators():
            seed_all(seed)
            module = factory(**arguments)
            if self.is_lazy:
                self._call(module, self.first_batch)
        if not isinstance(module, torch.nn.Module):
            raise InputError(
                f"model={self.choice.target}: it gives a {type(module).__name__}, not a torch.nn.Module."
            )
        return module

    def size(self) -> Size:
        """An estimate, as if each tensor were a linear layer."""
        tensors = {name: tuple(self.module.get_parameter(name).shape) for name in self.trainable}
        roles = {name: self.roles.get(name, "hidden") for name in tensors}
        widths = sum(shape[0] for shape in tensors.values() if shape)
        return Size(tensors, roles, activations=widths, products=sum(map(math.prod, tensors.values())))

    def warning(self) -> str | None:
        """Of a module that would train, but give results that mislead."""
        return None

    def initial_weights(self, seed: int) -> Weights:
        module = self._construct(seed)
        return {name: each.detach() for name, each in (*module.named_parameters(), *module.named_buffers())}

    def gradients(self, weights: Weights, x: Tensor, loss_of: LossOf) -> tuple[Tensor, Weights]:
        self.module.train()
        if _trials_in(weights) == 1:
            return self._gradients_alone(weights, x, loss_of)
        losses, grads = differentiate(lambda at: loss_of(self._forward(at, x)), weights, self.trainable)
        return losses, {name: each.to_dense() for name, each in grads.items()}

    def _leaves_of_one(self, weights: Weights) -> Weights:
        return {
            name: each[0].detach().requires_grad_(name in self.trainable) for name, each in weights.items()
        }

    def _gradients_alone(self, weights: Weights, x: Tensor, loss_of: LossOf) -> tuple[Tensor, Weights]:
        """The backward pass may compute layers again, so the trial's weights stay in place for it."""
        tensors = self._leaves_of_one(weights)

        def forward_and_backward() -> Tensor:
            losses = loss_of(self._outputs(x[0])[None])
            losses.sum().backward()
            return losses.detach()

        with torch.enable_grad(), warnings.catch_warnings():
            warnings.filterwarnings("error", _NO_GRADIENTS)
            try:
                losses = self._with_tensors(tensors, forward_and_backward)
            except UserWarning as warning:
                if _NO_GRADIENTS not in str(warning):
                    raise
                raise RuntimeError(
                    "torch.utils.checkpoint would give its layers no gradients. Pass use_reentrant=False."
                ) from warning
        grads = {name: each.grad for name, each in tensors.items() if each.grad is not None}
        return losses, {name: each.to_dense()[None] for name, each in grads.items()}

    def predict(self, weights: Weights, x: Tensor) -> Tensor:
        self.module.eval()
        return self._forward(weights, x)

    def holding(self, weights: Weights, work: Callable[[], Result]) -> Result:
        """As in `_gradients_alone`, layers that are computed again must find the trial's weights."""
        if _trials_in(weights) > 1:
            return work()
        self.module.eval()
        return self._with_tensors(self._leaves_of_one(weights), work)

    @torch.no_grad()
    def refit_statistics(self, weights: Weights, batches: Iterable[Tensor]) -> Weights:
        # A layer that stays in evaluation mode during training is frozen on purpose.
        layers = self.module.train().modules()
        norms: list[Any] = [
            each for each in layers if getattr(each, "track_running_stats", False) and each.training
        ]
        if not norms:
            return weights
        copies = {name: each if name in self.trainable else each.clone() for name, each in weights.items()}
        momenta = [norm.momentum for norm in norms]
        self.module.eval()
        for count, x in enumerate(batches, 1):
            for norm in norms:
                norm.training, norm.momentum = True, 1 / count  # which makes a plain mean over the batches
            self._forward(copies, x)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
        return weights | {name: each for name, each in copies.items() if name.endswith(_STATISTICS)}

    def _forward(self, weights: Weights, x: Tensor) -> Tensor:
        trials = _trials_in(weights)

        def one_trial(tensors: Weights, inputs: Tensor) -> Tensor:
            return self._with_tensors(tensors, lambda: self._outputs(inputs), trials > 1)

        if trials == 1:
            return one_trial({name: each[0] for name, each in weights.items()}, x[0])[None]
        with warnings.catch_warnings(), torch.autograd.graph.disable_saved_tensors_hooks(_NO_CHECKPOINTS):
            warnings.filterwarnings("ignore", _LOOPS_OVER_TRIALS)
            return torch.func.vmap(one_trial)(weights, x.expand(trials, -1, -1))

    def _outputs(self, inputs: Tensor) -> Tensor:
        """From one trial's [batch, features] to [outputs, batch]."""
        return self.module(inputs.unflatten(1, self.shape)).reshape(len(inputs), -1).T

    def _with_tensors(self, tensors: Weights, work: Callable[[], Result], is_stacked: bool = False) -> Result:
        """Do `work` while the module holds one trial's tensors in place of its own."""
        renamed = {f"module.{name}": each for name, each in tensors.items()}
        result = torch.func.functional_call(self.holder, renamed, (work,))
        # `renamed` now holds any buffer that the module assigned anew, as in `self.mean = 0.9 * self.mean`.
        for (name, old), new in zip(tensors.items(), renamed.values(), strict=True):
            if new is not old and isinstance(new, Tensor) and new.shape == old.shape and self.module.training:
                if is_stacked:
                    raise RuntimeError(f"it assigns its buffer {name} anew. Update that in place.")
                old.detach().copy_(new.detach())
        return result

    def state_dict(self, weights: Weights) -> Weights:
        # A tied tensor is trained under its first name, and saved under each.
        first_name = {
            id(each): name for name, each in (*self.module.named_parameters(), *self.module.named_buffers())
        }
        saved = self.module.state_dict(keep_vars=True)
        return {
            name: weights[first_name[id(each)]] if id(each) in first_name else each
            for name, each in saved.items()
        }
