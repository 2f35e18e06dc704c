"""Infers what each tensor of a `torch.nn.Module` is: its role, and whether it is a bank of matrices.

The evidence is the module's structure and, given a forward pass, where its parameters meet its activations.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.parametrize import ParametrizationList
from torch.overrides import TorchFunctionMode

from optrun._models.size import Shape

_EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
_NORMS = (nn.LayerNorm, nn.RMSNorm)  # whose gains may have several axes
_ALWAYS_HIDDEN = (nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention)
_HEAD_NAME = re.compile(r"(^|[._])(head|unembed[a-z]*|logits|classifier)(\.weight|_weight)?$")
_UseKind = Literal["lookup", "sum", "scaling", "convolution", "product"]
# By the name of torch's function. Any other function, a custom operator too, counts as a product.
_KINDS: dict[str, _UseKind] = {
    **dict.fromkeys(("embedding", "embedding_bag", "getitem", "index_select", "gather"), "lookup"),
    **dict.fromkeys(("add", "radd", "iadd", "sub", "rsub", "cat", "concat", "stack", "where"), "sum"),
    **dict.fromkeys(("mul", "rmul", "imul", "div", "truediv"), "scaling"),
    **dict.fromkeys(("conv1d", "conv_transpose1d", "conv2d", "conv_transpose2d"), "convolution"),
}
_IGNORE_SECOND_TENSOR = ("to", "type_as", "view_as", "expand_as", "reshape_as")  # but for its type or shape


class _Use(NamedTuple):
    """One operation on activations and on parameters, or on something made of parameters alone."""

    kind: _UseKind
    parameters: frozenset[Tensor]
    shape: tuple[int, ...]  # of the result


@dataclass(frozen=True, eq=False)
class _Slot:
    """A place where a module holds a parameter. A tied parameter is in several slots."""

    tensor: Tensor
    owner: nn.Module
    name: str  # within the owner
    path: str  # within the whole module

    @property
    def shape(self) -> Shape:
        return (0, 0) if is_lazy(self.tensor) else tuple(self.tensor.shape)

    @property
    def long_axes(self) -> int:
        return sum(size > 1 for size in self.shape)

    @property
    def evident_role(self) -> str | None:
        """The role that the owner's class or the parameter's name gives away."""
        if isinstance(self.owner, _EMBEDDINGS):
            return "embedding"
        # A norm of the user's own shares no class with torch's, so its name has to tell.
        is_named_norm = "norm" in type(self.owner).__name__.lower() and self.long_axes < 2
        if isinstance(self.owner, _NORMS) or (is_named_norm and not isinstance(self.owner, nn.Linear)):
            return "bias" if self.name in ("bias", "beta", "shift", "b") else "gain"
        return "bias" if "bias" in self.name.split("_") else None

    @property
    def is_layer_weight(self) -> bool:
        return "weight" in self.name and len(self.shape) > 1 and not self.evident_role

    @property
    def looks_like_bank(self) -> bool:
        words = f"{type(self.owner).__name__} {self.name}".lower()
        is_kernel = hasattr(self.owner, "kernel_size") or "conv" in words or "kernel" in words
        has_matrices = len(self.shape) == 3 and min(self.shape[1:]) > 1
        return has_matrices and not (is_kernel or self.evident_role or isinstance(self.owner, nn.Bilinear))


class _Layer(NamedTuple):
    weights: list[_Slot]
    outputs: int


def roles_of(module: nn.Module, forward: Callable[[], Any] | None = None) -> dict[str, str]:
    """Return each tensor's role, by the names of `named_parameters`.

    `forward` calls the module on a batch, and is called once, in any grad mode. It shows which tensors are
    embeddings and layers, and their order. Without it, their classes, names and definitions have to tell.
    """
    uses = _uses_in(module, forward)
    slots = _slots_of(module)
    roles = {slot.tensor: role for slot in reversed(slots) if (role := slot.evident_role)}
    roles |= {slot.tensor: "embedding" for slot in slots if _is_looked_up(slot, uses)}
    matrices = [slot for slot in slots if len(slot.shape) == 2]
    embeddings = [slot.shape for slot in matrices if roles.get(slot.tensor) == "embedding"]
    if layers := _layers_in_use(slots, uses, roles):
        head: _Layer | None = layers[-1]
    else:  # there was no forward pass, or TorchScript hid it
        layers = _layers_as_defined(slots, uses)
        head = _likely_head(slots, layers, embeddings)
    if head:
        is_over_tokens = any(head.outputs == rows for rows, _ in embeddings)
        roles = _assign_role(head, "unembedding" if is_over_tokens else "output", uses) | roles
    if layers and not embeddings:  # after an embedding, no layer reads features
        roles = _assign_role(layers[0], "input", uses) | roles
    roles |= {slot.tensor: "embedding" for slot in slots if _is_position_embedding(slot, uses)}
    return {name: roles.get(tensor, "hidden") for name, tensor in module.named_parameters()}


def banks_of(module: nn.Module, forward: Callable[[], Any] | None = None) -> set[str]:
    """Return the names of the tensors [experts, out, in], which hold one matrix for each expert.

    With `forward`, as for `roles_of`, a kernel is known by its use too, whatever holds it.
    """
    uses = _uses_in(module, forward)
    banks = {slot.tensor for slot in _slots_of(module) if _is_bank(slot, uses)}
    return {name for name, tensor in module.named_parameters() if tensor in banks}


def _slots_of(module: nn.Module) -> list[_Slot]:
    """List the slots. The tensors behind a parametrized weight, as in weight_norm, count as that weight."""
    slots = []
    for path, owner in module.named_modules():
        if isinstance(owner, ParametrizationList):
            continue
        tensors = list(owner.named_parameters(recurse=False))
        for name, originals in getattr(owner, "parametrizations", {}).items():
            tensors += [(name, tensor) for tensor in originals.parameters(recurse=False)]
        slots += [_Slot(tensor, owner, name, f"{path}.{name}") for name, tensor in tensors]
    return slots


def _kinds_of_use(slot: _Slot, uses: list[_Use]) -> set[str]:
    return {use.kind for use in uses if slot.tensor in use.parameters}


def _is_bank(slot: _Slot, uses: list[_Use]) -> bool:
    return slot.looks_like_bank and "convolution" not in _kinds_of_use(slot, uses)


def _is_looked_up(slot: _Slot, uses: list[_Use]) -> bool:
    is_bare_matrix = len(slot.shape) == 2 and not (slot.evident_role or isinstance(slot.owner, nn.Linear))
    return is_bare_matrix and "lookup" in _kinds_of_use(slot, uses)


def _is_position_embedding(slot: _Slot, uses: list[_Use]) -> bool:
    """Tell whether it is a bare matrix that is only ever added to activations, or joined to them."""
    is_bare_matrix = slot.long_axes > 1 and not (slot.evident_role or slot.is_layer_weight)
    return is_bare_matrix and _kinds_of_use(slot, uses) == {"sum"}


def _layers_in_use(slots: list[_Slot], uses: list[_Use], roles: dict[Tensor, str]) -> list[_Layer]:
    """Return the layers in the order of their use. Any product with a matrix counts, an embedding's too."""
    matrices = [slot for slot in slots if len(slot.shape) > 1 and slot.evident_role not in ("bias", "gain")]
    layers = []
    for use in uses:
        weights = [slot for slot in matrices if slot.tensor in use.parameters]
        if use.kind == "lookup":  # of an expert
            weights = [slot for slot in weights if slot.looks_like_bank]
        elif use.kind in ("sum", "scaling"):  # with noise or a mask, on the way to a product
            weights = [slot for slot in weights if slot.is_layer_weight and slot.tensor not in roles]
        if weights:
            layers.append(_Layer(weights, _outputs_of(weights, use)))
    return layers


def _outputs_of(weights: list[_Slot], use: _Use) -> int:
    """Count a layer's outputs. A bare matrix may be [out, in] or [in, out], and the result shows which."""
    if use.kind == "product" and use.shape and any(use.shape[-1] in slot.shape for slot in weights):
        return use.shape[-1]
    return weights[0].shape[0]


def _layers_as_defined(slots: list[_Slot], uses: list[_Use]) -> list[_Layer]:
    by_owner: dict[nn.Module, list[_Slot]] = {}
    for slot in slots:
        if slot.looks_like_bank or (slot.is_layer_weight and not _is_looked_up(slot, uses)):
            by_owner.setdefault(slot.owner, []).append(slot)
    # Hugging Face's Conv1D is a linear layer that is stored as [in, out], with `nf` outputs.
    return [_Layer(weights, getattr(owner, "nf", weights[0].shape[0])) for owner, weights in by_owner.items()]


def _likely_head(slots: list[_Slot], layers: list[_Layer], embeddings: list[Shape]) -> _Layer | None:
    """Guess the last layer. Return None if it seems to be a bare product with an embedding's weight."""
    tied = {slot.tensor for slot in slots if slot.evident_role == "embedding"}
    for slot in reversed(slots):
        is_named = len(slot.shape) == 2 and not slot.evident_role and _HEAD_NAME.search(slot.path)
        if is_named or (slot.is_layer_weight and slot.tensor in tied):
            for rows, width in embeddings:
                if slot.shape in ((rows, width), (width, rows)):
                    return _Layer([slot], rows)
    if not layers:
        return None
    last = layers[-1]
    gives_embeddings = any(last.outputs == width for _, width in embeddings)
    return None if gives_embeddings and not _HEAD_NAME.search(last.weights[0].path) else last


def _assign_role(layer: _Layer, role: str, uses: list[_Use]) -> dict[Tensor, str]:
    """Give a layer's weights this role. Experts, and recurrent and attention layers, always stay hidden."""
    if any(isinstance(slot.owner, _ALWAYS_HIDDEN) or _is_bank(slot, uses) for slot in layer.weights):
        return {}
    return {slot.tensor: role for slot in layer.weights}


def _uses_in(module: nn.Module, forward: Callable[[], Any] | None) -> list[_Use]:
    """Call `forward` once, if there is one, and return the uses in their order."""
    if not forward:
        return []
    with _UseRecorder(module.buffers()) as recorder:
        forward()
    return recorder.uses


class _UseRecorder(TorchFunctionMode):
    """Records the uses. Any tensor is an activation, unless it is made of parameters and buffers alone."""

    def __init__(self, buffers: Iterable[Tensor]) -> None:
        super().__init__()
        self.uses: list[_Use] = []
        self.made_of: dict[Tensor, frozenset[Tensor]] = dict.fromkeys(buffers, frozenset())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "").strip("_")
        operands, outputs = list(_tensors_in([*args, *kwargs.values()])), list(_tensors_in(result))
        if operands and outputs and not name.startswith("new_"):
            self._follow(name, operands[:1] if name in _IGNORE_SECOND_TENSOR else operands, outputs)
        return result

    def _follow(self, name: str, operands: list[Tensor], outputs: list[Tensor]) -> None:
        sources = [{x} if isinstance(x, nn.Parameter) else self.made_of.get(x) for x in operands]
        parameters = frozenset(tensor for source in sources for tensor in source or ())
        if None not in sources:
            self.made_of.update(dict.fromkeys(outputs, parameters))
            return
        self.made_of.pop(outputs[0], None)  # the operation may have been in place
        if parameters:
            self.uses.append(_Use(_KINDS.get(name, "product"), parameters, tuple(outputs[0].shape)))


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)
