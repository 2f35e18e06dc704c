"""The user's `torch.nn.Module` as a stacked model."""

import inspect
import math

import torch
from torch import Tensor

from optrun import _presets
from optrun._errors import InputError
from optrun._models.protocol import LossOf, Weights, differentiate
from optrun._models.size import Shape, Size
from optrun._presets import Choice
from optrun._randomness import borrowed_generators, seed_all


class UserModule:
    """Stacks with `vmap`. A stack of one trial calls the module as it is."""

    def __init__(self, choice: Choice, shape: Shape, outputs: int, batch_size: int) -> None:
        self.choice, self.shape, self.outputs, self.batch_size = choice, shape, outputs, batch_size
        self.module = self._construct(seed=0)
        self.trainable = [name for name, each in self.module.named_parameters() if each.requires_grad]

    def _construct(self, seed: int) -> torch.nn.Module:
        factory = _presets.import_target(self.choice.target)
        offered = {
            "in_features": math.prod(self.shape),
            "out_features": self.outputs,
            "input_shape": self.shape,
        }
        wanted = {
            name: value for name, value in offered.items() if name in inspect.signature(factory).parameters
        }
        with borrowed_generators():
            seed_all(seed)
            module = factory(**wanted | dict(self.choice.options))
        if not isinstance(module, torch.nn.Module):
            raise InputError(
                f"model={self.choice.target}: it gives a {type(module).__name__}, not a torch.nn.Module."
            )
        return module

    def size(self, batch: int) -> Size:
        """An estimate, as if each tensor were a linear layer."""
        tensors = {name: tuple(self.module.get_parameter(name).shape) for name in self.trainable}
        widths = sum(shape[0] for shape in tensors.values() if shape)
        return Size(tensors, batch, widths, sum(map(math.prod, tensors.values())))

    def initial_weights(self, seed: int) -> Weights:
        module = self._construct(seed)
        return {name: each.detach() for name, each in (*module.named_parameters(), *module.named_buffers())}

    def gradients(self, weights: Weights, x: Tensor, loss_of: LossOf) -> tuple[Tensor, Weights]:
        self.module.train()
        return differentiate(
            lambda at: loss_of(self._forward(at, x, self.batch_size)), weights, self.trainable
        )

    def predict(self, weights: Weights, x: Tensor) -> Tensor:
        self.module.eval()
        return self._forward(weights, x, x.shape[1])

    def _forward(self, weights: Weights, x: Tensor, batch_size: int) -> Tensor:
        def one_trial(tensors: Weights, inputs: Tensor) -> Tensor:
            # Accumulated batches pass one by one, as batch normalisation expects.
            batches = inputs.unflatten(1, self.shape).split(batch_size)
            outputs = torch.cat([torch.func.functional_call(self.module, tensors, each) for each in batches])
            return outputs.reshape(len(inputs), -1).T

        trials = len(next(iter(weights.values())))
        if trials == 1:
            return one_trial({name: each[0] for name, each in weights.items()}, x[0])[None]
        return torch.func.vmap(one_trial)(weights, x.expand(trials, -1, -1))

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
