"""Calls the functions of kernels.c on torch tensors.

The C code checks every row number, label and token. It trusts the sizes of tensors, so they are checked here.
"""

import ctypes
import weakref
from collections.abc import Mapping
from ctypes import POINTER, c_bool, c_float, c_int, c_int64, c_void_p
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor

from optrun._models.architecture import Activation, Layer, size_of
from optrun._models.size import Shape
from optrun._models.transformer import Mlp, Norm, Positions, Transformer

# The C code numbers these in the same order.
_ACTIVATIONS = get_args(Activation)
_LOSSES = ("cross_entropy", "mse")


class _Stacked(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("trial_stride", c_int64))


class _Batch(ctypes.Structure):
    _fields_ = (
        ("drawn", c_void_p),
        ("examples", c_int64),
        ("inputs", c_void_p),
        ("labels", c_void_p),
        ("targets", c_void_p),
        ("rows", c_int64),
        ("share", c_float),
    )


class _GptShape(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("vocabulary", "context", "layers", "width", "heads", "inner_width")),
        *((name, c_int) for name in ("norm", "positions", "mlp")),
        *((name, c_float) for name in ("attention_scale", "logit_factor")),
        *((name, c_bool) for name in ("tie_embeddings", "qk_norm")),
    )


def gpt_shape_of(model: Transformer) -> _GptShape:
    return _GptShape(
        vocabulary=model.outputs,
        context=model.context,
        layers=model.layers,
        width=model.width,
        heads=model.head_shape[0],
        inner_width=model.inner_width,
        norm=get_args(Norm).index(model.norm),
        positions=get_args(Positions).index(model.positions),
        mlp=get_args(Mlp).index(model.mlp),
        attention_scale=model.attention_scale,
        logit_factor=model.logit_factor,
        tie_embeddings=model.tie_embeddings,
        qk_norm=model.qk_norm,
    )


_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "new_mlp": (c_void_p, [c_int64, POINTER(c_int64), c_int, c_float, c_int]),
    "new_gpt": (c_void_p, [POINTER(_GptShape), c_int]),
    "free_model": (None, [c_void_p]),
    "compute_gradients": (
        c_bool,
        [c_void_p, c_int64, c_void_p, POINTER(_Batch), c_int64, c_void_p, c_void_p],
    ),
    "add_gradients": (None, [c_void_p, c_void_p]),
    "evaluate": (c_bool, [c_void_p, c_int64, c_void_p, POINTER(_Batch), c_void_p, c_void_p]),
}
_OUT_OF_RANGE = "A row number, a label or a token is out of range."


def _check(tensor: Tensor, dtype: torch.dtype, shape: Shape) -> None:
    """Refuse a tensor that the C code would misread. Only its first axis may have gaps."""
    if not (tensor.is_cpu and tensor.dtype == dtype and tensor.shape == shape and tensor[:1].is_contiguous()):
        raise TypeError(f"Expected a dense {dtype} tensor of the shape {list(shape)} on the CPU.")


class Table(NamedTuple):
    """The addresses of a stack's weights, or of its gradients."""

    addresses: ctypes.Array
    trials: int
    tensors: list[Tensor]  # aliases, which keep the memory alive whatever becomes of the originals


class Examples(NamedTuple):
    """What row numbers refer to. A text needs none, since its windows are drawn as their tokens."""

    inputs: int | None = None  # the addresses of its tensors
    labels: int | None = None
    targets: int | None = None
    rows: int = 0
    tensors: tuple[Tensor, ...] = ()


class Kernel:
    """One model in C. It has its own scratch memory, so each thread needs an instance."""

    def __init__(self, library: ctypes.CDLL, model: list[Layer] | Transformer, loss: str) -> None:
        for name, (result, arguments) in _SIGNATURES.items():
            getattr(library, name).restype, getattr(library, name).argtypes = result, arguments
        self.library, loss_number = library, _LOSSES.index(loss)
        if isinstance(model, Transformer):
            self.shapes, self.features, self.outputs = model.shapes(), None, model.outputs
            self.numbers_per_example = model.context + 1
            self.model = library.new_gpt(gpt_shape_of(model), loss_number)
        else:
            widths = [model[0].weight[1], *(layer.weight[0] for layer in model if layer.weight)]
            self.shapes, self.features, self.outputs = size_of(model, False).tensors, widths[0], widths[-1]
            self.numbers_per_example = 1
            activation = _ACTIVATIONS.index(model[1].kind) if len(model) > 1 else 0
            array = (c_int64 * len(widths))(*widths)
            self.model = library.new_mlp(len(widths) - 1, array, activation, model[-1].factor, loss_number)
        if not self.model:
            raise MemoryError("The native kernels have no room for their scratch.")
        weakref.finalize(self, library.free_model, self.model).atexit = False  # a thread may still be in it

    def table(self, tensors: Mapping[str, Tensor]) -> Table:
        ordered = [tensors[name].detach() for name in self.shapes]
        trials = len(ordered[0])
        for tensor, shape in zip(ordered, self.shapes.values(), strict=True):
            _check(tensor, torch.float32, (trials, *shape))
        addresses = (_Stacked * len(ordered))(*(_Stacked(x.data_ptr(), x.stride(0)) for x in ordered))
        return Table(addresses, trials, ordered)

    def examples(self, *split: Tensor) -> Examples:
        """Describe a split's inputs, and its labels or targets. For a text, give neither."""
        if self.features is None:
            return Examples()
        x, y = (tensor.contiguous() for tensor in split)
        _check(x, torch.float32, (len(x), self.features))
        if y.is_floating_point():
            _check(y, torch.float32, (len(x), self.outputs))
            return Examples(x.data_ptr(), targets=y.data_ptr(), rows=len(x), tensors=(x, y))
        _check(y, torch.int64, (len(x),))
        return Examples(x.data_ptr(), labels=y.data_ptr(), rows=len(x), tensors=(x, y))

    def _batch(self, examples: Examples, drawn: Tensor, share: float) -> _Batch:
        _, numbers = drawn.shape
        if drawn.dtype != torch.int64 or (numbers > 1 and drawn.stride(1) != 1):
            raise TypeError("Expected dense rows of int64.")
        inputs, labels, targets, rows, _ = examples
        count = numbers // self.numbers_per_example
        return _Batch(drawn.data_ptr(), count, inputs, labels, targets, rows, share)

    def gradients(
        self, weights: Table, examples: Examples, drawn: Tensor, share: float, grads: Table | None
    ) -> Tensor:
        """Write the gradients on the examples `drawn` [trials or 1, numbers], and return the losses.

        `share` is the weight of each prediction. Without `grads`, they are kept for `add_gradients`.
        """
        trials, batches = weights.trials, drawn.shape[0]
        assert batches in (1, trials) and (grads is None or grads.trials == trials)
        batch, losses = self._batch(examples, drawn, share), torch.empty(trials, dtype=torch.float32)
        stride = drawn.stride(0) if batches > 1 else 0
        written = grads.addresses if grads else None
        if not self.library.compute_gradients(
            self.model, trials, weights.addresses, batch, stride, written, losses.data_ptr()
        ):
            raise IndexError(_OUT_OF_RANGE)
        return losses

    def add_gradients(self, grads: Table) -> None:
        """Add the gradients that were kept to those of a lone trial."""
        self.library.add_gradients(self.model, grads.addresses)

    def evaluate(self, weights: Table, examples: Examples, drawn: Tensor, share: float) -> Tensor:
        """Return [2, trials]: the loss on the examples `drawn` [1, numbers], and the right predictions."""
        batch = self._batch(examples, drawn, share)
        scores = torch.empty(2, weights.trials, dtype=torch.float64)
        losses, hits = scores
        if not self.library.evaluate(
            self.model, weights.trials, weights.addresses, batch, losses.data_ptr(), hits.data_ptr()
        ):
            raise IndexError(_OUT_OF_RANGE)
        return scores
