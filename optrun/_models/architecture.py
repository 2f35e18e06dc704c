"""The built-in models as lists of layers, numbered as in the equivalent `nn.Sequential`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from optrun import _limits, _presets
from optrun._errors import InputError
from optrun._options import Options, integer, list_of, options_of

Activation = Literal["relu", "tanh", "gelu", "silu", "sigmoid", "elu", "leaky_relu"]
Widths = Annotated[Any, list_of(integer(1), range(_limits.LAYERS))]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    kind: str  # linear, conv, flatten, unflatten, or the name of an activation
    output: Shape  # of one example
    weight: Shape = ()
    stride: int = 1


def mlp(
    shape: Shape, outputs: int, hidden: Widths = (100, 100), activation: Activation = "relu"
) -> list[Layer]:
    """Linear layers of the widths in `hidden`, each followed by the activation, then a last linear layer."""
    layers, inputs = [], math.prod(shape)
    for width in (*hidden, outputs):
        layers += [Layer("linear", (width,), (width, inputs)), Layer(activation, (width,))]
        inputs = width
    return layers[:-1]


def linear(shape: Shape, outputs: int) -> list[Layer]:
    """Logistic or linear regression."""
    return mlp(shape, outputs, hidden=())


def cnn(
    shape: Shape,
    outputs: int,
    channels: Widths = (25, 25, 25),
    kernel_size: Annotated[int, integer(1, 99)] = 3,
    stride: Annotated[int, integer(1, 99)] = 2,
    activation: Activation = "relu",
) -> list[Layer]:
    """Convolutions padded by kernel_size // 2, each followed by the activation, then a linear layer.

    An example of one or two axes has one channel; one of three is (channels, height, width).
    """
    if len(shape) > 3:
        raise InputError(f"model=cnn: it takes examples of up to 3 axes, and these have the shape {shape}.")
    current = shape if len(shape) == 3 else (1, *shape)
    layers = [Layer("unflatten", current)]
    for width in channels:
        sizes = [(size + kernel_size // 2 * 2 - kernel_size) // stride + 1 for size in current[1:]]
        weight, current = (width, current[0], *[kernel_size] * len(sizes)), (width, *sizes)
        layers += [Layer("conv", current, weight, stride), Layer(activation, current)]
    return [*layers, Layer("flatten", (math.prod(current),)), *linear(current, outputs)]


MODELS: dict[str, Callable[..., list[Layer]]] = {model.__name__: model for model in (mlp, linear, cnn)}


def model_options(target: str) -> Options:
    return options_of(_presets.find_target("model", target, MODELS), 2)


def layers_of(config: dict[str, Any], shape: Shape, outputs: int) -> list[Layer]:
    return MODELS[config["_target_"]](shape, outputs, **_presets.option_values(config))


@dataclass(frozen=True)
class Size:
    """What planning needs to know of a model."""

    tensors: dict[str, Shape]
    activations: int  # values kept for one example
    products: int  # multiply-adds for one example

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.tensors.values()))

    def bytes_in_training(self, batch: int) -> int:
        """Weights, gradients and two moments; activations and their gradients."""
        return 4 * (4 * self.parameters + 2 * self.activations * batch)


def size_of(config: dict[str, Any], shape: Shape, outputs: int) -> Size:
    if _presets.is_import_path(config["_target_"]):
        from optrun._models.module import tensor_shapes

        found = tensor_shapes(config, shape, outputs)
        return Size(
            found, sum(each[0] for each in found.values() if each), sum(map(math.prod, found.values()))
        )
    tensors, activations, products = dict[str, Shape](), 0, 0
    for index, layer in enumerate(layers_of(config, shape, outputs)):
        if layer.weight:
            tensors |= {f"{index}.weight": layer.weight, f"{index}.bias": layer.weight[:1]}
            positions = math.prod(layer.output[1:])
            patches = math.prod(layer.weight[1:]) * positions if layer.kind == "conv" else 0
            activations += math.prod(layer.output) + patches
            products += math.prod(layer.weight) * positions
    return Size(tensors, activations, products)
