"""A built-in problem's tensors as a `torch.nn.Module`, for a torch optimizer that is made from a model."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


def as_module(tensors: Mapping[str, Tensor], roles: Mapping[str, str]) -> nn.Module:
    """Return a module, never to be called, with the tensors in torch's usual layers, named as in model.pt."""
    root = nn.ModuleDict()
    for name, tensor in tensors.items():
        *path, last = name.split(".")
        owner: nn.Module = root
        for depth, part in enumerate(path, 1):
            if not hasattr(owner, part):
                child = _layer_for(tensor, roles[name]) if depth == len(path) else nn.ModuleDict()
                owner.add_module(part, child)
            owner = getattr(owner, part)
        owner.register_parameter(last, nn.Parameter(tensor))
    return root


def _layer_for(weight: Tensor, role: str) -> nn.Module:
    with torch.device("meta"):
        if role == "embedding":
            return nn.Embedding.from_pretrained(torch.empty(weight.shape))
        if weight.ndim == 1:
            return nn.LayerNorm(len(weight), bias=False)
        outputs, inputs, *kernel = weight.shape
        if not kernel:
            return nn.Linear(inputs, outputs, bias=False)
        convolution = nn.Conv1d if len(kernel) == 1 else nn.Conv2d
        return convolution(inputs, outputs, kernel[0], bias=False)
