"""Describes the built-in models without torch. sequential.py and gpt.py compute them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._models.size import Shape, Size
from optrun._rules.patterns import layer_role
from optrun._schema.options import Positive, PositiveCount, integer, list_of

Activation = Literal["relu", "tanh", "gelu", "silu", "sigmoid", "elu", "leaky_relu"]
Widths = Annotated[Any, list_of(integer(1), range(limits.LAYERS))]
_MOST_COLOURS = 4  # as in RGBA
# The transformer's tensors have nanoGPT's names.
TOKENS = "transformer.wte.weight"
POSITIONS = "transformer.wpe.weight"
LAST_NORM = "transformer.ln_f.weight"
HEAD = "lm_head.weight"
_EXPANSION = 4  # of the width, inside a block's MLP


@dataclass(frozen=True)
class Layer:
    """One of a list of layers, which are numbered as in the equivalent `nn.Sequential`."""

    kind: str  # linear, conv, flatten, unflatten, unflatten_channels_last, or the name of an activation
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
    roles: dict[str, str] = {}
    for place, (index, layer) in enumerate(weighted.items()):
        tensors |= {f"{index}.weight": layer.weight, f"{index}.bias": layer.weight[:1]}
        roles |= {f"{index}.weight": layer_role(place, len(weighted)), f"{index}.bias": "bias"}
    products = sum(math.prod(layer.weight) * math.prod(layer.output[1:]) for layer in weighted.values())
    blocks = [layers[block.start : block.stop] for block in recomputed_blocks(layers)]
    inside = [sum(map(_activations, block)) for block in blocks]
    between = sum(math.prod(block[-1].output) for block in blocks[:-1])
    recomputed = max(0, sum(inside) - max(inside) - between) if recompute else 0
    return Size(tensors, roles, sum(inside), products, recomputed)


def name_in_block(block: int, layer: str) -> str:
    return f"transformer.h.{block}.{layer}.weight"


@dataclass(frozen=True)
class Transformer:
    """h = tokens + positions;  in each layer h += attention(norm(h)), h += mlp(norm(h));  head(norm(h)).

    nanoGPT's model, without biases or dropout. The MLP is four times as wide, with exact GELU. Weights start
    from N(0, init_std), over √(2·layers) for the two that write to h. `qk_norm` normalises each head's
    queries and keys, with a gain that the heads share (Wortsman et al., 2023).
    """

    shape: Shape  # of a window
    outputs: int  # the size of the vocabulary
    layers: Annotated[int, integer(1, limits.LAYERS)] = 2
    width: PositiveCount = 32
    heads: PositiveCount = 2
    tie_embeddings: bool = True
    qk_norm: bool = False
    init_std: Positive = 0.02

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise InputError(f"model.width={self.width}: it must be a multiple of model.heads={self.heads}.")

    @property
    def context(self) -> int:
        return self.shape[0]

    def block_shapes(self) -> dict[str, Shape]:
        width, head_width = self.width, self.width // self.heads
        block: dict[str, Shape] = {"ln_1": (width,), "attn.c_attn": (3 * width, width)}
        if self.qk_norm:
            block |= {"attn.q_norm": (head_width,), "attn.k_norm": (head_width,)}
        return block | {
            "attn.c_proj": (width, width),
            "ln_2": (width,),
            "mlp.c_fc": (_EXPANSION * width, width),
            "mlp.c_proj": (width, _EXPANSION * width),
        }

    def shapes(self) -> dict[str, Shape]:
        width, block = self.width, self.block_shapes()
        shapes: dict[str, Shape] = {TOKENS: (self.outputs, width), POSITIONS: (self.context, width)}
        for index in range(self.layers):
            shapes |= {name_in_block(index, layer): shape for layer, shape in block.items()}
        shapes[LAST_NORM] = (width,)
        if not self.tie_embeddings:
            shapes[HEAD] = (self.outputs, width)
        return shapes

    def size(self, recompute: bool) -> Size:
        tensors, width = self.shapes(), self.width
        roles = {name: "gain" if len(shape) == 1 else "hidden" for name, shape in tensors.items()}
        roles |= {TOKENS: "embedding", POSITIONS: "embedding"}
        if HEAD in tensors:
            roles[HEAD] = "unembedding"
        # These are for one token. Attention's weights do not count, since a CPU never holds them.
        in_a_block = (3 + 1 + _EXPANSION + 1) * width  # q, k and v, the projection, and the MLP's two layers
        activations = width + self.layers * in_a_block + self.outputs
        matrices = sum(math.prod(shape) for name, shape in tensors.items() if roles[name] == "hidden")
        products = matrices + (2 * self.layers * self.context + self.outputs) * width
        recomputed = (self.layers - 1) * (in_a_block - width) if recompute else 0
        return Size(
            tensors,
            roles,
            activations=activations * self.context,
            products=products * self.context,
            recomputed=recomputed * self.context,
            predictions=self.context,
        )
