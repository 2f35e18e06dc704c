"""Describes the built-in transformer, without torch. gpt.py computes it."""

import math
from dataclasses import dataclass
from typing import Annotated

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._models.size import Shape, Size
from optrun._schema.options import Positive, PositiveCount, integer

# The tensors have nanoGPT's names.
TOKENS = "transformer.wte.weight"
POSITIONS = "transformer.wpe.weight"
LAST_NORM = "transformer.ln_f.weight"
HEAD = "lm_head.weight"
_EXPANSION = 4  # of the width, inside a block's MLP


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
