"""Computes the transformer for many trials at once.

The residual stream `h` is [trials, batch·context, width], which makes each layer one batched matrix product.
"""

import math
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from optrun._models.architecture import HEAD, LAST_NORM, POSITIONS, TOKENS, Transformer, name_in_block
from optrun._models.protocol import Model, Weights, recomputing


class GPT(Model):
    def __init__(self, config: Transformer, recompute: bool) -> None:
        self.config, self.recompute = config, recompute
        self.trainable = list(config.shapes())

    def initial_weights(self, seed: int) -> Weights:
        generator, weights = torch.Generator().manual_seed(seed), {}
        for name, shape in self.config.shapes().items():
            if len(shape) == 1:
                weights[name] = torch.ones(shape, dtype=torch.float32)
                continue
            # Each block adds to the stream twice, and the sum should not grow with depth.
            shrink = math.sqrt(2 * self.config.layers) if "c_proj" in name else 1
            drawn = torch.randn(shape, generator=generator, dtype=torch.float32)
            weights[name] = drawn * (self.config.init_std / shrink)
        return weights

    def predict(self, weights: Weights, x: Tensor) -> Tensor:
        h = (_embed(weights[TOKENS], x) + weights[POSITIONS][:, None]).flatten(1, 2)
        for index in range(self.config.layers):
            block = {layer: weights[name_in_block(index, layer)] for layer in self.config.block_shapes()}
            h = recomputing(self._block, block, h) if self.recompute else self._block(block, h)
        head = weights[TOKENS if self.config.tie_embeddings else HEAD]
        return _with_gain(head, weights[LAST_NORM]).bmm(_normalized(h).mT)

    def _block(self, weights: Weights, h: Tensor) -> Tensor:
        heads = self.config.heads
        qkv = _normed_linear(h, weights["ln_1"], weights["attn.c_attn"])
        # Each is [trials·batch, context, heads, width of a head].
        q, k, v = qkv.view(-1, self.config.context, 3, heads, self.config.width // heads).unbind(2)
        if self.config.qk_norm:
            q, k = _head_norm(q, weights["attn.q_norm"]), _head_norm(k, weights["attn.k_norm"])
        h = h + _linear(_attend(q, k, v).reshape(h.shape), weights["attn.c_proj"])
        inner = _normed_linear(h, weights["ln_2"], weights["mlp.c_fc"])
        return h + _linear(functional.gelu(inner), weights["mlp.c_proj"])

    def state_dict(self, weights: Weights) -> Weights:
        return weights | {HEAD: weights[TOKENS]} if self.config.tie_embeddings else weights


class _StackedLinear(torch.autograd.Function):
    """Computes h·weightᵀ. Autograd would store the weight's gradient transposed, which slows every rule."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(h, weight)
        return h.bmm(weight.mT)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        h, weight = ctx.saved_tensors
        return grad.bmm(weight), grad.mT.bmm(h)


def _linear(h: Tensor, weight: Tensor) -> Tensor:
    if weight.shape[0] == 1:  # for one matrix autograd has the right layout, and takes less time than Python
        return functional.linear(h, weight.squeeze(0))
    return _StackedLinear.apply(h, weight)


def _normed_linear(h: Tensor, gain: Tensor, weight: Tensor) -> Tensor:
    if weight.shape[0] == 1:  # torch's norm takes one gain
        return _linear(functional.layer_norm(h, h.shape[-1:], gain.squeeze(0)), weight)
    return _linear(_normalized(h), _with_gain(weight, gain))


def _embed(embeddings: Tensor, tokens: Tensor) -> Tensor:
    """Look up each trial's tokens in its own embedding, with all the embeddings laid end to end."""
    trials, vocabulary, _ = embeddings.shape
    first_rows = torch.arange(trials, device=tokens.device)[:, None, None] * vocabulary
    return functional.embedding(tokens + first_rows, embeddings.flatten(0, 1))


def _normalized(h: Tensor) -> Tensor:
    return functional.layer_norm(h, h.shape[-1:])


def _with_gain(matrix: Tensor, gain: Tensor) -> Tensor:
    """Fold a norm's gain into the matrix that follows it, which is far smaller than the activations."""
    return matrix * gain[:, None]


def _head_norm(x: Tensor, gain: Tensor) -> Tensor:
    by_trial = _normalized(x).view(gain.shape[0], -1, gain.shape[1])
    return (by_trial * gain[:, None]).view(x.shape)


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    # A GPU's fused kernels sum gradients in an order that varies, so a run would not repeat.
    with nullcontext() if q.is_cpu else sdpa_kernel(SDPBackend.MATH):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
