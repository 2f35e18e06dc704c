"""The user's module on text: token ids in, a score for each possible next token out."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from optrun._data.dataset import Dataset
from optrun._errors import InputError
from optrun._models.module import UserModule
from optrun._models.size import Size
from optrun._randomness import fixed_generators

_ROUNDING = 1e-5  # of the largest score


class TextModule(UserModule):
    foreign_arguments = ("in_features", "out_features", "input_shape")
    remedy = "On text, have it name vocabulary_size and context, or choose model=gpt."

    def _first_batch_of(self, data: Dataset, batch_size: int) -> Tensor:
        [context] = data.shape
        windows = min(batch_size, len(data.train.x) // context)
        return torch.tensor(data.train.x[: windows * context], dtype=torch.int64).view(windows, context)

    def _offered(self) -> dict[str, Any]:
        return {"vocabulary_size": self.outputs, "context": self.shape[0]}

    def _count_outputs(self, given: Any) -> int:
        needed = [*self.first_batch.shape, self.outputs]
        is_tensor = isinstance(given, Tensor)
        if not is_tensor or list(given.shape[:-1]) != needed[:-1] or given.shape[-1] < self.outputs:
            found = f"the shape {list(given.shape)}" if is_tensor else f"a {type(given).__name__}"
            raise InputError(
                f"model={self.choice.target}: on text it must give one tensor of scores, [batch, context, "
                f"vocabulary_size] = {needed}, and it gives {found}."
            )
        return given.shape[-1]

    def _outputs(self, inputs: Tensor) -> Tensor:
        # A copy, because the targets are the same memory.
        return self.module(inputs.clone(memory_format=torch.contiguous_format)).flatten(0, 1).T

    def size(self) -> Size:
        size, [context] = super().size(), self.shape
        return replace(
            size,
            activations=size.activations * context,
            products=size.products * context,
            predictions=context,
        )

    def warning(self) -> str | None:
        if not self._sees_later_tokens():
            return None
        return (
            f"{self.choice.target} sees later tokens, which are the answers, so its losses mean nothing. "
            "Give its attention a causal mask."
        )

    def _sees_later_tokens(self) -> bool:
        """Whether the scores of a window's first half change with its second half."""
        half, changed = self.shape[0] // 2, self.first_batch.clone()
        changed[:, half:] = (changed[:, half:] + 1) % self.outputs
        with suppress(Exception):  # its trials then fail, with the traceback
            before, after = (
                self._scores_of_fresh_module(each)[:, :half] for each in (self.first_batch, changed)
            )
            return bool((before - after).abs().max() > _ROUNDING * before.abs().max())
        return False

    def _scores_of_fresh_module(self, batch: Tensor) -> Tensor:
        with fixed_generators():
            return self._call(self._construct(seed=0), batch)
