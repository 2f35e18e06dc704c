"""The transformer as an ordinary module with nanoGPT's names, against which the stacked one is tested."""

import torch
from torch import nn
from torch.nn import functional


class Attention(nn.Module):
    def __init__(self, width, heads, qk_norm):
        super().__init__()
        self.heads = heads
        self.c_attn = nn.Linear(width, 3 * width, bias=False)
        self.q_norm = nn.LayerNorm(width // heads, bias=False) if qk_norm else nn.Identity()
        self.k_norm = nn.LayerNorm(width // heads, bias=False) if qk_norm else nn.Identity()
        self.c_proj = nn.Linear(width, width, bias=False)

    def forward(self, h):
        q, k, v = (part.unflatten(2, (self.heads, -1)) for part in self.c_attn(h).chunk(3, 2))
        scores = torch.einsum("bihd,bjhd->bhij", self.q_norm(q), self.k_norm(k)) / q.shape[-1] ** 0.5
        is_later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        shares = scores.masked_fill(is_later, -torch.inf).softmax(-1)
        return self.c_proj(torch.einsum("bhij,bjhd->bihd", shares, v).flatten(2))


class Block(nn.Module):
    def __init__(self, width, heads, qk_norm):
        super().__init__()
        self.ln_1 = nn.LayerNorm(width, bias=False)
        self.attn = Attention(width, heads, qk_norm)
        self.ln_2 = nn.LayerNorm(width, bias=False)
        self.mlp = nn.Sequential()
        self.mlp.c_fc = nn.Linear(width, 4 * width, bias=False)
        self.mlp.gelu = nn.GELU()
        self.mlp.c_proj = nn.Linear(4 * width, width, bias=False)

    def forward(self, h):
        h = h + self.attn(self.ln_1(h))
        return h + self.mlp(self.ln_2(h))


class PlainGPT(nn.Module):
    def __init__(
        self, vocabulary_size, context, layers=2, width=8, heads=2, tie_embeddings=True, qk_norm=False
    ):
        super().__init__()
        self.transformer = nn.Module()
        self.transformer.wte = nn.Embedding(vocabulary_size, width)
        self.transformer.wpe = nn.Embedding(context, width)
        self.transformer.h = nn.Sequential(*(Block(width, heads, qk_norm) for _ in range(layers)))
        self.transformer.ln_f = nn.LayerNorm(width, bias=False)
        self.lm_head = nn.Linear(width, vocabulary_size, bias=False)
        if tie_embeddings:
            self.lm_head.weight = self.transformer.wte.weight

    def forward(self, tokens):
        parts = self.transformer
        return self.lm_head(parts.ln_f(parts.h(parts.wte(tokens) + parts.wpe.weight)))


def loss_on(net, windows):
    return functional.cross_entropy(net(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())
