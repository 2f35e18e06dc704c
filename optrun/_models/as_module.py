"""A built-in problem's tensors as a `torch.nn.Module`, for a torch optimizer that is made from a model."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

_LAYERS = {2: nn.Linear, 3: nn.Conv1d, 4: nn.Conv2d}  # by the axes of the weight


def as_module(tensors: Mapping[str, Tensor], roles: Mapping[str, str]) -> nn.Module:
    """Its tensors have the names of `model.pt`, in layers of torch's usual classes. It is never called."""
    root = nn.ModuleDict()
    for name, tensor in tensors.items():
        *path, last = name.split(".")
        owner: nn.Module = root
        for depth, part in enumerate(path, 1):
            if not hasattr(owner, part):
                owner.add_module(
                    part, _layer_for(tensor, roles[name]) if depth == len(path) else nn.ModuleDict()
                )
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
        return _LAYERS[weight.ndim](inputs, outputs, *([kernel] if kernel else []), bias=False)
