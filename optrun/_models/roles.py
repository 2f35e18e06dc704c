"""Infers the role of each tensor of a `torch.nn.Module`."""

from collections.abc import Sequence

from torch import nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.parametrize import ParametrizationList

from optrun._roles import layer_role

_TABLES = (nn.Embedding, nn.EmbeddingBag)
_NORMS = (nn.LayerNorm, nn.RMSNorm)  # whose gains may have several axes


def roles_of(module: nn.Module, called: Sequence[nn.Module] = ()) -> dict[str, str]:
    """By the names of `named_parameters`. `called` orders the layers; without it, their definitions do."""
    tables = [each for each in module.modules() if isinstance(each, _TABLES)]
    roles = {id(tensor): "embedding" for table in tables for tensor in table.parameters()}
    layers: dict[nn.Module, list[nn.Parameter]] = {}
    for owner in module.modules():
        for name, tensor in _own_parameters(owner):
            if role := _role_by_kind(owner, name, tensor):
                roles.setdefault(id(tensor), role)
            elif "weight" in name and _axes(tensor) > 1 and not isinstance(owner, _TABLES):
                # A recurrent or attention layer has a place among the layers, but its matrices are hidden.
                is_one_matrix = not isinstance(owner, nn.RNNBase | nn.RNNCellBase | nn.MultiheadAttention)
                layers.setdefault(owner, []).extend([tensor] if is_one_matrix else [])
    order = [layer for layer in dict.fromkeys(called) if layer in layers] or list(layers)
    for index, layer in enumerate(order):
        role = layer_role(index, len(order))
        if role == "input" and tables:
            role = "hidden"  # it reads embeddings, not features
        for tensor in layers[layer]:
            is_over_tokens = not is_lazy(tensor) and any(
                len(tensor) == each.num_embeddings for each in tables
            )
            roles.setdefault(id(tensor), "unembedding" if role == "output" and is_over_tokens else role)
    return {name: roles.get(id(tensor), "hidden") for name, tensor in module.named_parameters()}


def _own_parameters(owner: nn.Module) -> list[tuple[str, nn.Parameter]]:
    """The tensors that stand behind a parametrized weight, as in weight_norm, count as that weight."""
    if isinstance(owner, ParametrizationList):
        return []
    behind = getattr(owner, "parametrizations", {}).items()
    originals = [(name, tensor) for name, each in behind for tensor in each.parameters(recurse=False)]
    return [*owner.named_parameters(recurse=False), *originals]


def _axes(tensor: nn.Parameter) -> int:
    return 2 if is_lazy(tensor) else tensor.ndim


def _role_by_kind(owner: nn.Module, name: str, tensor: nn.Parameter) -> str | None:
    # A norm of the user's own shares no class with torch's, so its name has to tell.
    is_named_norm = "norm" in type(owner).__name__.lower() and (is_lazy(tensor) or tensor.squeeze().ndim < 2)
    if isinstance(owner, _NORMS) or (is_named_norm and not isinstance(owner, nn.Linear)):
        return "bias" if name in ("bias", "beta", "shift", "b") else "gain"
    return "bias" if "bias" in name.split("_") else None
