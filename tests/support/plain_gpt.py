"""The transformer as an ordinary module with nanoGPT's names, against which the stacked one is tested."""

import torch
from torch import nn
from torch.nn import functional


def norm_of(kind, width):
    return nn.LayerNorm(width, bias=False) if kind == "layer" else nn.RMSNorm(width, eps=1e-5)


def turned(x):
    """Apply rope to [batch, context, heads, width], as a product of complex numbers."""
    _, context, _, width = x.shape
    frequencies = 1 / 10_000 ** (torch.arange(width // 2, dtype=x.dtype) * 2 / width)
    pairs = (
        torch.complex(*x.chunk(2, 3)) * (1j * torch.arange(context).to(x).outer(frequencies)).exp()[:, None]
    )
    return torch.cat([pairs.real, pairs.imag], 3)


class Attention(nn.Module):
    def __init__(self, width, heads, qk_norm, norm, positions):
        super().__init__()
        self.heads, self.turn = heads, turned if positions == "rope" else nn.Identity()
        self.c_attn = nn.Linear(width, 3 * width, bias=False)
        self.q_norm = norm_of(norm, width // heads) if qk_norm else nn.Identity()
        self.k_norm = norm_of(norm, width // heads) if qk_norm else nn.Identity()
        self.c_proj = nn.Linear(width, width, bias=False)

    def forward(self, h):
        q, k, v = (part.unflatten(2, (self.heads, -1)) for part in self.c_attn(h).chunk(3, 2))
        q, k = self.turn(self.q_norm(q)), self.turn(self.k_norm(k))
        scores = torch.einsum("bihd,bjhd->bhij", q, k) / q.shape[-1] ** 0.5
        is_later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        shares = scores.masked_fill(is_later, -torch.inf).softmax(-1)
        return self.c_proj(torch.einsum("bhij,bjhd->bihd", shares, v).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, width, kind):
        super().__init__()
        self.kind, inner = kind, -(-width // 3) * 8 if kind == "swiglu" else 4 * width
        if kind == "swiglu":
            self.c_gate = nn.Linear(width, inner, bias=False)
        self.c_fc = nn.Linear(width, inner, bias=False)
        self.c_proj = nn.Linear(inner, width, bias=False)

    def forward(self, h):
        inner = self.c_fc(h)
        if self.kind == "swiglu":
            return self.c_proj(functional.silu(self.c_gate(h)) * inner)
        return self.c_proj(functional.gelu(inner) if self.kind == "gelu" else inner.clamp(min=0) ** 2)


class Block(nn.Module):
    def __init__(self, width, heads, qk_norm, norm, positions, mlp):
        super().__init__()
        self.ln_1 = norm_of(norm, width)
        self.attn = Attention(width, heads, qk_norm, norm, positions)
        self.ln_2 = norm_of(norm, width)
        self.mlp = FeedForward(width, mlp)

    def forward(self, h):
        h = h + self.attn(self.ln_1(h))
        return h + self.mlp(self.ln_2(h))


class PlainGPT(nn.Module):
    def __init__(
        self,
        vocabulary_size,
        context,
        layers=2,
        width=8,
        heads=2,
        tie_embeddings=True,
        qk_norm=False,
        norm="layer",
        positions="learned",
        mlp="gelu",
    ):
        super().__init__()
        self.transformer = nn.Module()
        self.transformer.wte = nn.Embedding(vocabulary_size, width)
        self.transformer.wpe = nn.Embedding(context, width) if positions == "learned" else None
        blocks = (Block(width, heads, qk_norm, norm, positions, mlp) for _ in range(layers))
        self.transformer.h = nn.Sequential(*blocks)
        self.transformer.ln_f = norm_of(norm, width)
        self.lm_head = nn.Linear(width, vocabulary_size, bias=False)
        if tie_embeddings:
            self.lm_head.weight = self.transformer.wte.weight

    def forward(self, tokens):
        parts = self.transformer
        h = parts.wte(tokens) + parts.wpe.weight if parts.wpe else parts.wte(tokens)
        return self.lm_head(parts.ln_f(parts.h(h)))


def loss_on(net, windows):
    return functional.cross_entropy(net(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())
