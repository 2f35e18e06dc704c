"""Infers what each tensor of a `torch.nn.Module` is: its role, and whether it is a bank of matrices."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.parametrize import ParametrizationList

from optrun._models.uses import Use, uses_in

_TABLES = (nn.Embedding, nn.EmbeddingBag)
_NORMS = (nn.LayerNorm, nn.RMSNorm)  # whose gains may have several axes
_OF_SEVERAL_MATRICES = (nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention)
_NAME_OF_A_HEAD = re.compile(r"(^|[._])(head|unembed[a-z]*|logits|classifier)(\.weight|_weight)?$")


@dataclass(frozen=True, eq=False)
class _Held:
    """A parameter, with the module that holds it. A tied parameter is held several times."""

    tensor: Tensor
    owner: nn.Module
    name: str  # within the owner
    path: str  # within the whole module

    @property
    def shape(self) -> tuple[int, ...]:
        return (0, 0) if is_lazy(self.tensor) else tuple(self.tensor.shape)

    @property
    def long_axes(self) -> int:
        return sum(size > 1 for size in self.shape)

    @property
    def role_by_kind(self) -> str | None:
        if isinstance(self.owner, _TABLES):
            return "embedding"
        # A norm of the user's own shares no class with torch's, so its name has to tell.
        is_named_norm = "norm" in type(self.owner).__name__.lower() and self.long_axes < 2
        if isinstance(self.owner, _NORMS) or (is_named_norm and not isinstance(self.owner, nn.Linear)):
            return "bias" if self.name in ("bias", "beta", "shift", "b") else "gain"
        return "bias" if "bias" in self.name.split("_") else None

    @property
    def is_layer_weight(self) -> bool:
        return "weight" in self.name and len(self.shape) > 1 and not self.role_by_kind

    @property
    def is_bank(self) -> bool:
        words = f"{type(self.owner).__name__} {self.name}".lower()
        is_kernel = hasattr(self.owner, "kernel_size") or "conv" in words or "kernel" in words
        has_matrices = len(self.shape) == 3 and min(self.shape[1:]) > 1
        return has_matrices and not (is_kernel or self.role_by_kind or isinstance(self.owner, nn.Bilinear))


class _Layer(NamedTuple):
    weights: list[_Held]
    outputs: int


def roles_of(module: nn.Module, forward: Callable[[], Any] | None = None) -> dict[str, str]:
    """Return each tensor's role, by the names of `named_parameters`.

    `forward` calls the module on a batch, and is called once, in any grad mode. It shows which tensors are
    tables and layers, and in which order. Without it, their classes, names and definitions have to tell.
    """
    uses = uses_in(module, forward) if forward else []
    held = _held_by(module)
    roles = {entry.tensor: role for entry in reversed(held) if (role := entry.role_by_kind)}
    roles |= {entry.tensor: "embedding" for entry in held if _is_looked_up(entry, uses)}
    tables = [
        entry.shape for entry in held if roles.get(entry.tensor) == "embedding" and len(entry.shape) == 2
    ]
    if layers := _layers_in_use(held, uses, roles):
        head: _Layer | None = layers[-1]
    else:  # there was no forward pass, or TorchScript hid it
        layers = _layers_as_defined(held, uses)
        head = _likely_head(held, layers, tables)
    if head:
        is_over_tokens = any(head.outputs == rows for rows, _ in tables)
        roles = _role_for(head, "unembedding" if is_over_tokens else "output", uses) | roles
    if layers and not tables:  # after a table, the first layer reads embeddings and not features
        roles = _role_for(layers[0], "input", uses) | roles
    roles |= {entry.tensor: "embedding" for entry in held if _is_table_of_positions(entry, uses)}
    return {name: roles.get(tensor, "hidden") for name, tensor in module.named_parameters()}


def banks_of(module: nn.Module, forward: Callable[[], Any] | None = None) -> set[str]:
    """Return the names of the tensors [experts, out, in], which hold one matrix for each expert.

    With `forward`, as for `roles_of`, a kernel is known by its use too, whatever holds it.
    """
    uses = uses_in(module, forward) if forward else []
    banks = {entry.tensor for entry in _held_by(module) if _is_bank(entry, uses)}
    return {name for name, tensor in module.named_parameters() if tensor in banks}


def _held_by(module: nn.Module) -> list[_Held]:
    """The tensors that stand behind a parametrized weight, as in weight_norm, count as that weight."""
    held = []
    for path, owner in module.named_modules():
        if isinstance(owner, ParametrizationList):
            continue
        tensors = list(owner.named_parameters(recurse=False))
        for name, originals in getattr(owner, "parametrizations", {}).items():
            tensors += [(name, tensor) for tensor in originals.parameters(recurse=False)]
        held += [_Held(tensor, owner, name, f"{path}.{name}") for name, tensor in tensors]
    return held


def _kinds_of_use(entry: _Held, uses: list[Use]) -> set[str]:
    return {use.kind for use in uses if entry.tensor in use.parameters}


def _is_bank(entry: _Held, uses: list[Use]) -> bool:
    return entry.is_bank and "convolution" not in _kinds_of_use(entry, uses)


def _is_looked_up(entry: _Held, uses: list[Use]) -> bool:
    may_be_table = len(entry.shape) == 2 and not entry.role_by_kind and not isinstance(entry.owner, nn.Linear)
    return may_be_table and "lookup" in _kinds_of_use(entry, uses)


def _is_table_of_positions(entry: _Held, uses: list[Use]) -> bool:
    """Whether it is a bare matrix that is only ever added to activations, or joined to them."""
    is_bare_matrix = entry.long_axes > 1 and not (entry.role_by_kind or entry.is_layer_weight)
    return is_bare_matrix and _kinds_of_use(entry, uses) == {"sum"}


def _layers_in_use(held: list[_Held], uses: list[Use], roles: dict[Tensor, str]) -> list[_Layer]:
    """Every product with a matrix is a layer, also where that matrix is a table."""
    matrices = [
        entry for entry in held if len(entry.shape) > 1 and entry.role_by_kind not in ("bias", "gain")
    ]
    layers = []
    for use in uses:
        weights = [entry for entry in matrices if entry.tensor in use.parameters]
        if use.kind == "lookup":  # of an expert
            weights = [entry for entry in weights if entry.is_bank]
        elif use.kind in ("sum", "scaling"):  # with noise or a mask, on the way to a product
            weights = [entry for entry in weights if entry.is_layer_weight and entry.tensor not in roles]
        if weights:
            layers.append(_Layer(weights, _outputs_of(weights, use)))
    return layers


def _outputs_of(weights: list[_Held], use: Use) -> int:
    """A bare matrix may be [out, in] or [in, out], and the result shows which."""
    if use.kind == "product" and use.shape and any(use.shape[-1] in entry.shape for entry in weights):
        return use.shape[-1]
    return weights[0].shape[0]


def _layers_as_defined(held: list[_Held], uses: list[Use]) -> list[_Layer]:
    by_owner: dict[nn.Module, list[_Held]] = {}
    for entry in held:
        if entry.is_bank or (entry.is_layer_weight and not _is_looked_up(entry, uses)):
            by_owner.setdefault(entry.owner, []).append(entry)
    # Hugging Face's Conv1D is a linear layer that is stored as [in, out], with `nf` outputs.
    return [_Layer(weights, getattr(owner, "nf", weights[0].shape[0])) for owner, weights in by_owner.items()]


def _likely_head(held: list[_Held], layers: list[_Layer], tables: list[tuple[int, int]]) -> _Layer | None:
    """None where the head seems to be a product with a table, which no structure shows."""
    tied = {entry.tensor for entry in held if entry.role_by_kind == "embedding"}
    for entry in reversed(held):
        is_named = len(entry.shape) == 2 and not entry.role_by_kind and _NAME_OF_A_HEAD.search(entry.path)
        if is_named or (entry.is_layer_weight and entry.tensor in tied):
            for rows, width in tables:
                if entry.shape in ((rows, width), (width, rows)):
                    return _Layer([entry], rows)
    if not layers:
        return None
    last = layers[-1]
    gives_embeddings = any(last.outputs == width for _, width in tables)
    return None if gives_embeddings and not _NAME_OF_A_HEAD.search(last.weights[0].path) else last


def _role_for(layer: _Layer, role: str, uses: list[Use]) -> dict[Tensor, str]:
    """Experts, and a recurrent or attention layer, have a place among the layers, but stay hidden."""
    if any(isinstance(entry.owner, _OF_SEVERAL_MATRICES) or _is_bank(entry, uses) for entry in layer.weights):
        return {}
    return {entry.tensor: role for entry in layer.weights}
