"""nanoGPT's recipe for a CPU as a torch loop, with fused AdamW and attention. Usage: torch_gpt.py TEXT"""

import math
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

STEPS, WARMUP, BATCH, CONTEXT, WIDTH, DEPTH, HEADS = 2000, 100, 12, 64, 128, 4, 4


def normed_linear(outputs):
    return nn.Sequential(nn.LayerNorm(WIDTH, bias=False), nn.Linear(WIDTH, outputs, bias=False))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = normed_linear(3 * WIDTH)
        self.expand = normed_linear(4 * WIDTH)
        self.write_attention = nn.Linear(WIDTH, WIDTH, bias=False)
        self.write_mlp = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, stream):
        heads = self.project(stream).view(len(stream), CONTEXT, 3 * HEADS, -1).transpose(1, 2)
        attended = functional.scaled_dot_product_attention(*heads.chunk(3, 1), is_causal=True)
        stream = stream + self.write_attention(attended.transpose(1, 2).reshape(stream.shape))
        return stream + self.write_mlp(functional.gelu(self.expand(stream)))


characters, text = np.unique(np.frombuffer(Path(sys.argv[1]).read_bytes(), np.uint8), return_inverse=True)
training, validation = torch.from_numpy(text).tensor_split([len(text) * 9 // 10])
net = nn.ModuleDict(
    {
        "characters": nn.Embedding(len(characters), WIDTH),
        "places": nn.Embedding(CONTEXT, WIDTH),
        "layers": nn.Sequential(*(Layer() for _ in range(DEPTH)), nn.LayerNorm(WIDTH, bias=False)),
    }
)
matrices = {name: param for name, param in net.named_parameters() if param.ndim == 2}
for name, matrix in matrices.items():
    nn.init.normal_(matrix, std=0.02 / math.sqrt(2 * DEPTH if "write" in name else 1))
gains = [param for param in net.parameters() if param.ndim == 1]
groups = [{"params": matrices.values()}, {"params": gains, "weight_decay": 0}]
adamw = torch.optim.AdamW(groups, 1e-3, (0.9, 0.99), weight_decay=0.1, fused=True)


def loss_on(windows):
    stream = net.layers(net.characters(windows[:, :-1]) + net.places.weight)
    scores = functional.linear(stream, net.characters.weight)
    return functional.cross_entropy(scores.view(-1, len(characters)), windows[:, 1:].reshape(-1))


def rate_factor(step):
    if step < WARMUP:
        return (step + 1) / (WARMUP + 1)
    return 0.1 + 0.9 * math.cos(math.pi / 2 * (step - WARMUP) / (STEPS - WARMUP)) ** 2


schedule = torch.optim.lr_scheduler.LambdaLR(adamw, rate_factor)
every_window = training.unfold(0, CONTEXT + 1, 1)
for rows in torch.randint(len(every_window), (STEPS, BATCH)):
    adamw.zero_grad()
    loss_on(every_window[rows]).backward()
    nn.utils.clip_grad_norm_(net.parameters(), 1)
    adamw.step()
    schedule.step()
with torch.no_grad():
    chunks = validation.unfold(0, CONTEXT + 1, CONTEXT).split(64)
    losses = [loss_on(chunk).item() for chunk in chunks]
    print(np.average(losses, weights=[len(chunk) for chunk in chunks]))
