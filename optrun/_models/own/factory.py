"""Makes the user's module, and calls it in the form that its data needs."""

import inspect
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from optrun._base.errors import InputError, Misfit
from optrun._base.randomness import borrowed_generators, seed_all
from optrun._data.dataset import Corpus, Dataset
from optrun._models.own import pickling
from optrun._models.size import Traits
from optrun._schema import presets
from optrun._schema.options import REQUIRED
from optrun._schema.presets import Choice

_EMBEDDING_TOO_SMALL = "index out of range in self"  # torch's words
_EMBEDDING_GOT_FLOATS = "argument #1 'indices' to have one of the following scalar types"


def call(module: nn.Module, batch: Tensor) -> Any:
    """Give the module its own copy of a batch, and return its scores."""
    # In evaluation, torch's transformer layers take a fused path, which misreads a mask of biases.
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        returned = module(batch.clone(memory_format=torch.contiguous_format))
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
    return getattr(returned, "logits", returned)  # as Hugging Face's models return them


class Factory:
    """Makes and calls a module that takes examples in the data's shape, and gives [batch, outputs]."""

    def __init__(self, choice: Choice, data: Dataset, batch_size: int, traits: Traits) -> None:
        self.choice, self.traits = choice, traits
        self.shape, self.outputs = data.shape, data.outputs
        self.first_batch = self._first_batch_of(data, batch_size)

    def _first_batch_of(self, data: Dataset, batch_size: int) -> Tensor:
        return torch.tensor(data.train.x[:batch_size]).unflatten(1, data.shape)

    def _sizes_from_data(self) -> dict[str, Any]:
        return {"in_features": math.prod(self.shape), "out_features": self.outputs, "input_shape": self.shape}

    def _arguments_for(self, function: Any) -> dict[str, Any]:
        parameters = inspect.signature(function).parameters
        arguments = {name: value for name, value in self._sizes_from_data().items() if name in parameters}
        arguments |= self.choice.options
        for name, parameter in parameters.items():
            is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if is_named and parameter.default is REQUIRED and name not in arguments:
                self._refuse_missing(name)
        return arguments

    def _refuse_missing(self, argument: str) -> None:
        """Explain a missing argument. Unless this raises, the trials fail with the traceback."""
        if argument in ("vocabulary_size", "context"):
            raise Misfit(
                f"model={self.choice.target}: this data has no {argument}. Choose data=language, shakespeare "
                "or text, or have it name in_features and out_features."
            )

    def refuse_failure(self, error: Exception) -> None:
        """Explain why the first call failed. Unless this raises, the trials fail with the traceback."""
        if _EMBEDDING_GOT_FLOATS in str(error):
            raise Misfit(f"model={self.choice.target}: it gets x as floats. For an embedding, use x.long().")

    def build(self, seed: int) -> nn.Module:
        """Return a new instance, in training mode."""
        function = presets.import_target(self.choice.target)
        arguments = self._arguments_for(function)
        with borrowed_generators():
            seed_all(seed)
            module = function(**arguments)
            if not isinstance(module, nn.Module):
                raise InputError(
                    f"model={self.choice.target}: it gives a {type(module).__name__}, not a torch.nn.Module."
                )
            if self.traits.is_cached:
                module = pickling.copy_of(module)
            if self.traits.is_lazy:
                module.eval()
                with torch.no_grad():
                    call(module, self.batch_for(module))
            module.train()
        return module

    def batch_for(self, module: nn.Module) -> Tensor:
        """Return the first batch, in the module's own precision."""
        if not self.first_batch.is_floating_point():
            return self.first_batch
        precisions = (tensor.dtype for tensor in module.parameters() if tensor.is_floating_point())
        return self.first_batch.to(next(precisions, torch.float32))

    def count_outputs(self, scores: Any) -> int | None:
        """Count the scores of one prediction, in what the module gave for the first batch."""
        return scores[0].numel() if isinstance(scores, Tensor) and scores.ndim and len(scores) else None

    def predict(self, module: nn.Module, inputs: Tensor) -> Tensor:
        """Map one trial's inputs [batch, features] to [outputs, batch]."""
        return call(module, inputs.unflatten(1, self.shape)).reshape(len(inputs), -1).T


class TextFactory(Factory):
    """Makes and calls a module that takes token ids, and gives a score for each possible next token."""

    def _first_batch_of(self, data: Dataset, batch_size: int) -> Tensor:
        [context] = data.shape
        windows = min(batch_size, len(data.train.x) // context)
        tokens = torch.tensor(data.train.x[np.arange(windows * context)], dtype=torch.int64)
        tokens[0] = data.outputs - 1  # the highest id shows an embedding that is too small
        return tokens.view(windows, context)

    def _sizes_from_data(self) -> dict[str, Any]:
        return {"vocabulary_size": self.outputs, "context": self.shape[0]}

    def _refuse_missing(self, argument: str) -> None:
        raise Misfit(
            f"model={self.choice.target}: this data has no {argument}. On text, have it name vocabulary_size "
            f"and context, or add +model.{argument}=VALUE."
        )

    def refuse_failure(self, error: Exception) -> None:
        if isinstance(error, IndexError) and _EMBEDDING_TOO_SMALL in str(error):
            raise Misfit(
                f"model={self.choice.target}: a table is too small for {self.outputs} tokens or "
                f"{self.shape[0]} positions. Size its tables by vocabulary_size and context."
            )

    def count_outputs(self, scores: Any) -> int:
        needed = [*self.first_batch.shape, self.outputs]
        is_tensor = isinstance(scores, Tensor)
        if not is_tensor or list(scores.shape[:-1]) != needed[:-1] or scores.shape[-1] < self.outputs:
            found = f"the shape {list(scores.shape)}" if is_tensor else f"a {type(scores).__name__}"
            raise Misfit(
                f"model={self.choice.target}: on text it must give one tensor of scores, [batch, context, "
                f"vocabulary_size] = {needed}, and it gives {found}."
            )
        return scores.shape[-1]

    def predict(self, module: nn.Module, inputs: Tensor) -> Tensor:
        return call(module, inputs).flatten(0, 1).T


def factory_for(choice: Choice, data: Dataset, batch_size: int, traits: Traits) -> Factory:
    return (TextFactory if isinstance(data, Corpus) else Factory)(choice, data, batch_size, traits)
