"""Computes the transformer for many trials at once.

The residual stream `h` is [trials, batch·context, width], which makes each layer one batched matrix product.
"""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from optrun._models.protocol import BuiltInModel, Weights, recomputing, working_dtype
from optrun._models.transformer import HEAD, LAST_NORM, POSITIONS, TOKENS, Transformer, name_in_block

# `_native/layers.h` has the same two numbers.
_NORM_EPS = 1e-5
_ROPE_BASE = 10_000


class GPT(BuiltInModel):
    def __init__(self, config: Transformer, recompute: bool) -> None:
        self.config, self.recompute = config, recompute
        self.trainable = list(config.shapes())

    def initial_weights(self, seed: int) -> Weights:
        generator, weights = torch.Generator().manual_seed(seed), {}
        for name, shape in self.config.shapes().items():
            if len(shape) == 1:
                weights[name] = torch.ones(shape, dtype=torch.float32)
            else:
                drawn = torch.randn(shape, generator=generator, dtype=torch.float32)
                weights[name] = drawn * self.config.std_of(name)
        return weights

    def predict(self, weights: Weights, x: Tensor) -> Tensor:
        config, h = self.config, _embed(weights[TOKENS], x)
        self._show(TOKENS, h)
        if config.positions == "learned":
            self._show(POSITIONS, weights[POSITIONS])
            h = h + weights[POSITIONS][:, None]
        h = h.flatten(1, 2)
        for index in range(config.layers):
            block = {layer: weights[name_in_block(index, layer)] for layer in config.block_shapes()}
            compute = partial(self._block, index)
            h = recomputing(compute, block, h) if self.recompute else compute(block, h)
        head, gain = weights[TOKENS if config.tie_embeddings else HEAD], weights[LAST_NORM]
        gain = gain if config.logit_factor == 1 else gain * config.logit_factor
        logits = _with_gain(head, gain).bmm(self._norm(h).mT)
        self._show(HEAD, logits)
        return logits

    def _show(self, weight: str, output: Tensor) -> None:
        self.watcher(weight.removesuffix(".weight"), output)

    def _block(self, index: int, weights: Weights, h: Tensor) -> Tensor:
        def linear(layer: str, x: Tensor, pending_gain: Tensor | None = None) -> Tensor:
            matrix = weights[layer] if pending_gain is None else _with_gain(weights[layer], pending_gain)
            output = _linear(x, matrix)
            self._show(name_in_block(index, layer), output)
            return output

        qkv = linear("attn.c_attn", *self._normed(h, weights["ln_1"]))
        h = h + linear("attn.c_proj", self._attention(weights, qkv).reshape(h.shape))
        normed = self._normed(h, weights["ln_2"])
        inner = linear("mlp.c_fc", *normed)
        match self.config.mlp:
            case "gelu":
                inner = functional.gelu(inner)
            case "relu2":
                inner = inner.relu().square()
            case "swiglu":
                inner = inner * functional.silu(linear("mlp.c_gate", *normed))
        return h + linear("mlp.c_proj", inner)

    def _attention(self, weights: Weights, qkv: Tensor) -> Tensor:
        config = self.config
        # Each is [trials·batch, context, heads, width of a head].
        q, k, v = qkv.view(-1, config.context, 3, *config.head_shape).unbind(2)
        if config.qk_norm:
            q, k = self._head_norm(q, weights["attn.q_norm"]), self._head_norm(k, weights["attn.k_norm"])
        if config.positions == "rope":
            turn = _cosines_and_sines(q)
            q, k = _rotated(q, *turn), _rotated(k, *turn)
        return _attend(q, k, v, config.attention_scale)

    def _norm(self, h: Tensor, gain: Tensor | None = None) -> Tensor:
        if self.config.norm == "layer":
            return functional.layer_norm(h, h.shape[-1:], gain, eps=_NORM_EPS)
        mean_square = h.to(working_dtype(h.dtype)).square().mean(-1, keepdim=True)
        # An overflow would otherwise give zeros, and so hide a divergence.
        nan_if_infinite = 0 * mean_square.detach()
        unit = h * ((mean_square + _NORM_EPS).rsqrt() + nan_if_infinite).to(h.dtype)
        return unit if gain is None else unit * gain

    def _normed(self, h: Tensor, gain: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the norm of `h`, and any gain that is left for the next matrix. torch's norm takes one."""
        return (self._norm(h, gain.squeeze(0)), None) if gain.shape[0] == 1 else (self._norm(h), gain)

    def _head_norm(self, x: Tensor, gain: Tensor) -> Tensor:
        by_trial = self._norm(x).view(gain.shape[0], -1, gain.shape[1])
        return (by_trial * gain[:, None]).view(x.shape)

    def factors(self) -> dict[str, Tensor]:
        config, factors = self.config, {}
        if config.logit_factor != 1:
            factors[LAST_NORM] = torch.tensor(config.logit_factor, dtype=torch.float64)
        if config.query_factor != 1:
            layer, factor = "attn.q_norm", torch.tensor(config.query_factor, dtype=torch.float64)
            if not config.qk_norm:  # the queries are the first third of its rows
                layer, factor = "attn.c_attn", torch.ones(3 * config.width, 1, dtype=torch.float64)
                factor[: config.width] = config.query_factor
            factors |= {name_in_block(index, layer): factor for index in range(config.layers)}
        return factors

    def state_dict(self, weights: Weights) -> Weights:
        saved = super().state_dict(weights)
        return saved | {HEAD: saved[TOKENS]} if self.config.tie_embeddings else saved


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


def _embed(embeddings: Tensor, tokens: Tensor) -> Tensor:
    """Look up each trial's tokens in its own embedding, with all the embeddings laid end to end."""
    trials, vocabulary, _ = embeddings.shape
    first_rows = torch.arange(trials, device=tokens.device)[:, None, None] * vocabulary
    return functional.embedding(tokens + first_rows, embeddings.flatten(0, 1))


def _with_gain(matrix: Tensor, gain: Tensor) -> Tensor:
    """Fold a norm's gain into the matrix that follows it, which is far smaller than the activations."""
    return matrix * gain[:, None]


def _cosines_and_sines(like: Tensor) -> tuple[Tensor, Tensor]:
    """Return those of rope's angles (Su et al., 2021), as [context, 1, pairs]."""
    _, context, _, head_width = like.shape
    count = partial(torch.arange, device=like.device, dtype=working_dtype(like.dtype))
    angles = count(context)[:, None, None] * _ROPE_BASE ** (count(0, head_width, 2) / -head_width)
    return angles.cos().to(like.dtype), angles.sin().to(like.dtype)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn each pair of features. As in Hugging Face's Llama, a pair has one from each half of the head."""
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def _attend(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    # A GPU's fused kernels sum gradients in an order that varies, so a run would not repeat.
    with nullcontext() if q.is_cpu else sdpa_kernel(SDPBackend.MATH):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale).transpose(1, 2)
