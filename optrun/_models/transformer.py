"""Describes the transformer without torch. gpt.py computes it."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._models.size import Shape, Size
from optrun._schema.options import Positive, PositiveCount, integer

# The tensors have nanoGPT's names.
TOKENS = "transformer.wte.weight"
POSITIONS = "transformer.wpe.weight"
LAST_NORM = "transformer.ln_f.weight"
HEAD = "lm_head.weight"
Norm = Literal["layer", "rms"]
Positions = Literal["learned", "rope"]
Mlp = Literal["gelu", "relu2", "swiglu"]
_EXPANSION = 4  # of the width, inside a block's MLP
_GATED_MULTIPLE = 8  # a gated MLP's inner width is rounded up to a multiple of this


def name_in_block(block: int, layer: str) -> str:
    return f"transformer.h.{block}.{layer}.weight"


@dataclass(frozen=True)
class Transformer:
    """h = tokens + positions;  in each layer h += attention(norm(h)), h += mlp(norm(h));  head(norm(h)).

    By default nanoGPT's model, without biases or dropout. Weights start from N(0, init_std or 1/√width),
    over √(2·layers) for the two that write to h. `qk_norm` normalises each head's queries and keys, with a
    gain that they share (Wortsman et al., 2023). With `rope`, these are then rotated by their position.
    """

    shape: Shape  # of a window
    outputs: int  # the size of the vocabulary
    layers: Annotated[int, integer(1, limits.LAYERS)] = 2
    width: PositiveCount = 32
    heads: PositiveCount = 2
    head_width: PositiveCount | None = None
    norm: Norm = "layer"
    positions: Positions = "learned"
    mlp: Mlp = "gelu"
    tie_embeddings: bool = True
    qk_norm: bool = False
    init_std: Positive | None = None
    output_scale: Positive = 1.0
    base_width: PositiveCount | None = None

    def __post_init__(self) -> None:
        key, divisor = ("head_width", self.head_width) if self.head_width else ("heads", self.heads)
        for name, width in (("width", self.width), ("base_width", self.base_width)):
            if width and width % divisor:
                raise InputError(f"model.{name}={width}: it must be a multiple of model.{key}={divisor}.")
        if self.positions == "rope" and self.head_shape[1] % 2:
            raise InputError(
                f"model.positions=rope: it turns pairs of features, and a head has {self.head_shape[1]}."
            )

    @property
    def context(self) -> int:
        return self.shape[0]

    @property
    def head_shape(self) -> tuple[int, int]:
        """The number of heads, and the width of each."""
        heads = self.width // self.head_width if self.head_width else self.heads
        return heads, self.width // heads

    @property
    def inner_width(self) -> int:
        """The width inside the MLP. A gated one has three matrices, so it gets two thirds, as in Llama."""
        if self.mlp != "swiglu":
            return _EXPANSION * self.width
        return math.ceil(_EXPANSION * self.width * 2 / 3 / _GATED_MULTIPLE) * _GATED_MULTIPLE

    @property
    def growth(self) -> float:
        """muP's m: the width over the base width."""
        return self.width / (self.base_width or self.width)

    @property
    def _head_growth(self) -> float:
        return 1.0 if self.head_width else self.growth

    @property
    def query_factor(self) -> float:
        """The factor on attention's usual scale. Under muP, that falls as 1/(head width), not as its root."""
        return self._head_growth**-0.5

    @property
    def attention_scale(self) -> float:
        return self.query_factor / math.sqrt(self.head_shape[1])

    @property
    def logit_factor(self) -> float:
        return self.output_scale / self.growth

    def std_of(self, name: str) -> float:
        """Return the standard deviation of a matrix's first weights."""
        std = self.init_std or (self.base_width or self.width) ** -0.5
        if name in (TOKENS, POSITIONS, HEAD):
            return std
        # Each block adds to the stream twice, and the sum should not grow with depth.
        writes = 2 * self.layers if "c_proj" in name else 1
        return std / math.sqrt(writes * self.growth)

    def block_shapes(self) -> dict[str, Shape]:
        width, inner, (_, head_width) = self.width, self.inner_width, self.head_shape
        block: dict[str, Shape] = {"ln_1": (width,), "attn.c_attn": (3 * width, width)}
        if self.qk_norm:
            block |= {"attn.q_norm": (head_width,), "attn.k_norm": (head_width,)}
        block |= {"attn.c_proj": (width, width), "ln_2": (width,)}
        if self.mlp == "swiglu":
            block["mlp.c_gate"] = (inner, width)
        return block | {"mlp.c_fc": (inner, width), "mlp.c_proj": (width, inner)}

    def shapes(self) -> dict[str, Shape]:
        width, block = self.width, self.block_shapes()
        shapes: dict[str, Shape] = {TOKENS: (self.outputs, width)}
        if self.positions == "learned":
            shapes[POSITIONS] = (self.context, width)
        for index in range(self.layers):
            shapes |= {name_in_block(index, layer): shape for layer, shape in block.items()}
        shapes[LAST_NORM] = (width,)
        if not self.tie_embeddings:
            shapes[HEAD] = (self.outputs, width)
        return shapes

    def _base_shapes(self) -> dict[str, Shape]:
        if not self.base_width:
            return {}
        # Positions change no other tensor's shape, and rope would refuse some base widths.
        shapes = replace(self, width=self.base_width, positions="learned").shapes()
        return {name: shapes[name] for name in self.shapes()}

    def size(self, recompute: bool) -> Size:
        tensors, width = self.shapes(), self.width
        outside = {TOKENS: "embedding", POSITIONS: "embedding", HEAD: "unembedding"}
        roles = {name: outside.get(name, "gain" if len(x) == 1 else "hidden") for name, x in tensors.items()}
        # These are for one token. Attention's weights do not count, since a CPU never holds them.
        in_a_block = sum(shape[0] for shape in self.block_shapes().values() if len(shape) == 2)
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
            base_shapes=self._base_shapes(),
        )
