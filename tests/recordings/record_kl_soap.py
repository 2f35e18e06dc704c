"""Record KL-SOAP from its authors' code.

It needs torch, and on the PYTHONPATH `optim/kl_opt.py` of github.com/yorkerlin/KL-Methods, at 4cb97e0.
"""

import argparse
import json
from pathlib import Path

import torch
from kl_opt import KLOpt

STEPS = 8
# Sides differ by at most 1. Otherwise the first gradient would leave a part of a basis to rounding.
SHAPES = {"square": (4, 4), "tall": (4, 3), "wide": (3, 4)}
# Each with the size of its gradients. The smallest takes the eigenvalues to their floor.
CASES = {
    "default_betas": ({"betas": [0.9, 0.98], "precondition_frequency": 3}, 1.0),
    "every_step": ({"betas": [0.6, 0.8], "precondition_frequency": 1}, 0.3),
    "large_eps": ({"betas": [0.8, 0.9], "precondition_frequency": 2, "eps": 0.1}, 3.0),
    "small_gradients": ({"betas": [0.7, 0.4], "precondition_frequency": 2}, 0.01),
}


def as_lists(tensors):
    return {name: tensor.tolist() for name, tensor in tensors.items()}


def record(name, options, size):
    params = {key: torch.randn(shape) for key, shape in SHAPES.items()}
    options = options | {"lr": 0.02, "weight_decay": 0.0}
    optimizer = KLOpt(params.values(), using_klsoap=True, cast_dtype=torch.float32, **options)
    first, grads, expected = as_lists(params), [], {}
    for step in range(1, STEPS + 1):
        for param in params.values():
            param.grad = size * torch.randn_like(param)
        grads.append(as_lists({key: param.grad for key, param in params.items()}))
        optimizer.step()
        if step in (1, STEPS):
            expected[step] = as_lists(params)
    return {
        "id": f"kl_soap-{name}",
        "preset": "kl_soap",
        "options": options,
        "native": "KLOpt(using_klsoap=True, cast_dtype=torch.float32)",
        "dtype": "float32",
        "params": first,
        "grads": grads,
        "sparse": False,
        "lrs": None,
        "expected": expected,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("kl_soap.json"))
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    with torch.compiler.set_stance("force_eager"):
        cases = [record(name, *case) for name, case in CASES.items()]
    arguments.out.write_text(json.dumps({"optimizers": cases, "schedules": []}) + "\n")
