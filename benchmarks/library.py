"""Times one optimizer step on 82 million parameters, in the shapes of BERT-large with four layers."""

import timeit
from functools import partial

import pytorch_optimizer
import torch
from measure import in_turns, print_table

from optrun import optim

LAYER = [(1024, 1024)] * 4 + [(1024, 4096), (4096, 1024), (4096,)] + [(1024,)] * 9
SHAPES = [(30522, 1024), (512, 1024), (30522,), *LAYER * 4]
# Optimizers are grouped by how many times a step must read or write a tensor of the model's size.
GROUPS = {
    7: {
        "`torch.optim.AdamW(fused=True)`": partial(torch.optim.AdamW, fused=True),
        "`torch.optim.AdamW(foreach=True)`": partial(torch.optim.AdamW, foreach=True),
        "`optim.AdamW(fused=True)`": partial(optim.AdamW, fused=True),
        "`optim.AdamW`": optim.AdamW,
    },
    10: {
        "`pytorch_optimizer.Lamb(foreach=False)`": partial(pytorch_optimizer.Lamb, foreach=False),
        "`pytorch_optimizer.Lamb(foreach=True)`": partial(pytorch_optimizer.Lamb, foreach=True),
        "`optim.LAMB(fused=True)`": partial(optim.LAMB, fused=True),
        "`optim.LAMB`": optim.LAMB,
    },
}


def optimizer_steps():
    params = [torch.randn(shape).requires_grad_() for shape in SHAPES]
    for param in params:
        param.grad = torch.randn_like(param)
    size = sum(param.nbytes for param in params)
    total, addend = torch.ones(2**26), torch.ones(2**26)
    stream = partial(timeit.timeit, lambda: total.add_(addend), number=1)

    def rows():
        for passes, makers in GROUPS.items():
            optimizers = [make(params, lr=1e-3, weight_decay=0.01) for make in makers.values()]
            measures = [partial(timeit.timeit, optimizer.step, number=1) for optimizer in optimizers]
            in_turns(2, *measures)  # allocates and compiles
            *times, streaming = in_turns(15, *measures, stream)
            bandwidth = 3 * total.nbytes / streaming  # an addition reads twice and writes once
            for name, seconds in zip(makers, times, strict=True):
                yield (
                    name,
                    f"{seconds * 1e3:.0f}",
                    f"{min(times[:2]) / seconds:.2f}×",
                    f"{passes * size / seconds / bandwidth:.0%} of {bandwidth / 1e9:.0f} GB/s",
                )

    print_table("Optimizer | ms | Against the faster peer | Share of bandwidth", rows())
