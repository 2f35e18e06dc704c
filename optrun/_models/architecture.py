"""Describes the built-in chains of layers without torch. sequential.py computes them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any, Literal

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._models.size import Shape, Size
from optrun._rules.patterns import layer_role
from optrun._schema.options import PositiveCount, integer, list_of

Activation = Literal["relu", "tanh", "gelu", "silu", "sigmoid", "elu", "leaky_relu"]
Widths = Annotated[Any, list_of(integer(1), range(limits.LAYERS))]
_MOST_COLOURS = 4  # as in RGBA


@dataclass(frozen=True)
class Layer:
    """One of a list of layers, which are numbered as in the equivalent `nn.Sequential`."""

    kind: str  # linear, conv, flatten, unflatten, unflatten_channels_last, or the name of an activation
    output: Shape  # of one example
    weight: Shape = ()
    stride: int = 1
    base_weight: Shape = ()  # under muP, the shape at the base width
    factor: float = 1.0  # on the product with its weight, which muP sets for the last layer


def mlp(
    shape: Shape,
    outputs: int,
    hidden: Widths = (100, 100),
    activation: Activation = "relu",
    base_width: PositiveCount | None = None,
) -> list[Layer]:
    """Linear layers of the widths in `hidden`, each followed by the activation, then a last linear layer.

    `base_width` is that of the first hidden layer in muP's base model, whose others keep their proportions.
    """
    layers, inputs = [], math.prod(shape)
    for width in (*hidden, outputs):
        layers += [Layer("linear", (width,), (width, inputs)), Layer(activation, (width,))]
        inputs = width
    return _under_mup(layers[:-1], base_width) if base_width else layers[:-1]


def _under_mup(layers: list[Layer], base_width: int) -> list[Layer]:
    *hidden, last = (layer.weight for layer in layers if layer.weight)
    if not hidden:
        raise InputError(f"model.base_width={base_width}: without a hidden layer, the model has no width.")
    width, features = hidden[0]
    base_widths = [max(1, round(rows * base_width / width)) for rows, _ in hidden]
    scaled = list(layers)
    for place, (inputs, outputs) in enumerate(pairwise([features, *base_widths, last[0]])):
        scaled[2 * place] = replace(layers[2 * place], base_weight=(outputs, inputs))
    scaled[-1] = replace(scaled[-1], factor=base_widths[-1] / last[1])
    return scaled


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
    layout: Literal["auto", "channels_first", "channels_last"] = "auto",
) -> list[Layer]:
    """Convolutions padded by kernel_size // 2, each followed by the activation, then a linear layer.

    An example of one or two axes has one channel; one of three has them where `layout` says.
    """
    if len(shape) > 3:
        raise InputError(f"model=cnn: it takes examples of up to 3 axes, and these have the shape {shape}.")
    current = shape if len(shape) == 3 else (1, *shape)
    layers = [Layer("unflatten", current)]
    if len(shape) == 3 and (_layout_of(shape) if layout == "auto" else layout) == "channels_last":
        current = (shape[2], shape[0], shape[1])
        layers = [Layer("unflatten_channels_last", current)]
    for width in channels:
        sizes = [(size + kernel_size // 2 * 2 - kernel_size) // stride + 1 for size in current[1:]]
        weight, current = (width, current[0], *[kernel_size] * len(sizes)), (width, *sizes)
        layers += [Layer("conv", current, weight, stride), Layer(activation, current)]
    return [*layers, Layer("flatten", (math.prod(current),)), *linear(current, outputs)]


def _layout_of(shape: Shape) -> str:
    """Guess which end of the shape has the channels: one that is short, or that leaves a square."""
    first, middle, last = shape
    signs_of_first = (first <= _MOST_COLOURS) + (middle == last)
    signs_of_last = (last <= _MOST_COLOURS) + (middle == first)
    if signs_of_first == signs_of_last:
        raise InputError(
            f"model=cnn: examples of the shape {shape} may have their channels first or last. "
            "Set model.layout=channels_first or model.layout=channels_last."
        )
    return "channels_first" if signs_of_first > signs_of_last else "channels_last"


MODELS: dict[str, Callable[..., list[Layer]]] = {model.__name__: model for model in (mlp, linear, cnn)}


def recomputed_blocks(layers: list[Layer]) -> list[range]:
    """Return the ranges of layers that are recomputed together.

    Memory holds the input of every block, and the inside of one. √n blocks of √n layers make that least.
    """
    weighted = [index for index, layer in enumerate(layers) if layer.weight]
    length = round(math.sqrt(len(weighted)))
    return [range(start, stop) for start, stop in pairwise([0, *weighted[length::length], len(layers)])]


def _activations(layer: Layer) -> int:
    if not layer.weight:
        return 0
    patches = math.prod(layer.weight[1:]) * math.prod(layer.output[1:]) if layer.kind == "conv" else 0
    return math.prod(layer.output) + patches


def size_of(layers: list[Layer], recompute: bool) -> Size:
    weighted = {index: layer for index, layer in enumerate(layers) if layer.weight}
    tensors: dict[str, Shape] = {}
    base_shapes: dict[str, Shape] = {}
    roles: dict[str, str] = {}
    for place, (index, layer) in enumerate(weighted.items()):
        tensors |= {f"{index}.weight": layer.weight, f"{index}.bias": layer.weight[:1]}
        if base := layer.base_weight:
            base_shapes |= {f"{index}.weight": base, f"{index}.bias": base[:1]}
        roles |= {f"{index}.weight": layer_role(place, len(weighted)), f"{index}.bias": "bias"}
    products = sum(math.prod(layer.weight) * math.prod(layer.output[1:]) for layer in weighted.values())
    blocks = [layers[block.start : block.stop] for block in recomputed_blocks(layers)]
    inside = [sum(map(_activations, block)) for block in blocks]
    between = sum(math.prod(block[-1].output) for block in blocks[:-1])
    recomputed = max(0, sum(inside) - max(inside) - between) if recompute else 0
    return Size(tensors, roles, sum(inside), products, recomputed, base_shapes=base_shapes)
