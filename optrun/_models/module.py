"""The user's `torch.nn.Module` as a stacked model."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor

from optrun import _presets
from optrun._errors import InputError
from optrun._models.architecture import Shape
from optrun._models.stacked import Weights


def _construct(config: dict[str, Any], shape: Shape, outputs: int, seed: int) -> torch.nn.Module:
    factory = _presets.import_target(config["_target_"])
    offered = {"in_features": math.prod(shape), "out_features": outputs, "input_shape": shape}
    wanted = {name: value for name, value in offered.items() if name in inspect.signature(factory).parameters}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = factory(**wanted | _presets.option_values(config))
    if not isinstance(module, torch.nn.Module):
        raise InputError(
            f"model={config['_target_']}: it gives a {type(module).__name__}, not a torch.nn.Module."
        )
    return module


def tensor_shapes(config: dict[str, Any], shape: Shape, outputs: int) -> dict[str, Shape]:
    """The trained tensors. None, if the user's code fails: its trials then fail, with the traceback."""
    try:
        module = _construct(config, shape, outputs, 0)
        return {name: tuple(each.shape) for name, each in module.named_parameters() if each.requires_grad}
    except InputError:
        raise
    except Exception:
        return {}


class UserModule:
    """Stacks with `vmap`. A module that `vmap` refuses fails its stack, whose trials then run alone."""

    def __init__(self, config: dict[str, Any], shape: Shape, outputs: int, batch_size: int) -> None:
        self.arguments, self.shape, self.batch_size = (config, shape, outputs), shape, batch_size
        self.module = _construct(config, shape, outputs, 0)
        self.trainable = [name for name, each in self.module.named_parameters() if each.requires_grad]

    def initial_weights(self, seed: int) -> Weights:
        module = _construct(*self.arguments, seed)
        return {name: each.detach() for name, each in (*module.named_parameters(), *module.named_buffers())}

    def forward(self, weights: Weights, x: Tensor, training: bool) -> Tensor:
        self.module.train(training)

        def one_trial(tensors: Weights, inputs: Tensor) -> Tensor:
            # Accumulated batches pass one by one, as batch normalisation expects.
            batches = inputs.unflatten(1, self.shape).split(self.batch_size if training else len(inputs))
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
