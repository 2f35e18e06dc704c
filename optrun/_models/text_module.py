"""The user's module on text: token ids in, a score for each possible next token out."""

import copy
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from optrun._data.dataset import Dataset
from optrun._errors import Misfit
from optrun._models.module import UserModule
from optrun._models.size import Size
from optrun._randomness import fixed_generators

_ROUNDING = 1e-5  # of the largest score
_SHAKE = 0.05  # about the size of trained weights
_PAST_THE_TABLE = "index out of range in self"  # torch's words


class TextModule(UserModule):
    def _first_batch_of(self, data: Dataset, batch_size: int) -> Tensor:
        [context] = data.shape
        windows = min(batch_size, len(data.train.x) // context)
        tokens = torch.tensor(data.train.x[: windows * context], dtype=torch.int64)
        tokens[0] = data.outputs - 1  # the highest id shows a table that is too small
        return tokens.view(windows, context)

    def _offered(self) -> dict[str, Any]:
        return {"vocabulary_size": self.outputs, "context": self.shape[0]}

    def _refuse_missing(self, argument: str) -> None:
        raise Misfit(
            f"model={self.choice.target}: this data has no {argument}. On text, have it name vocabulary_size "
            f"and context, or add +model.{argument}=VALUE."
        )

    def _refuse_failure(self, error: Exception) -> None:
        if isinstance(error, IndexError) and _PAST_THE_TABLE in str(error):
            raise Misfit(
                f"model={self.choice.target}: a table is too small for {self.outputs} tokens or "
                f"{self.shape[0]} positions. Size its tables by vocabulary_size and context."
            )

    def _count_outputs(self, given: Any) -> int:
        needed = [*self.first_batch.shape, self.outputs]
        is_tensor = isinstance(given, Tensor)
        if not is_tensor or list(given.shape[:-1]) != needed[:-1] or given.shape[-1] < self.outputs:
            found = f"the shape {list(given.shape)}" if is_tensor else f"a {type(given).__name__}"
            raise Misfit(
                f"model={self.choice.target}: on text it must give one tensor of scores, [batch, context, "
                f"vocabulary_size] = {needed}, and it gives {found}."
            )
        return given.shape[-1]

    def _outputs(self, inputs: Tensor) -> Tensor:
        # A copy, because the targets are the same memory.
        return self.module(inputs.clone(memory_format=torch.contiguous_format)).flatten(0, 1).T

    def size(self) -> Size:
        size = super().size()
        [context] = self.shape
        return replace(
            size,
            activations=size.activations * context,
            products=size.products * context,
            predictions=context,
        )

    def warning(self) -> str | None:
        if (changed := self._scores_moved_by_later_tokens()) is None:
            return None
        name, half = self.choice.target, self.shape[0] // 2
        if changed[0, :half].any():
            return f"{name} sees later tokens, which are the answers, so its losses mean nothing."
        if changed[1:].any():
            return f"{name} mixes the windows of a batch. Do its layers need batch_first=True?"
        return None

    def _scores_moved_by_later_tokens(self) -> Tensor | None:
        """Which scores change with the second half of the first window, as [batch, context, vocabulary]."""
        half, changed = self.shape[0] // 2, self.first_batch.clone()
        changed[0, half:] = (changed[0, half:] + 1) % self.outputs
        with suppress(Exception):  # its trials then fail, with the traceback
            before, after = self._scores_when_shaken(self.first_batch), self._scores_when_shaken(changed)
            return (before - after).abs() > _ROUNDING * before.abs().max()
        return None

    def _scores_when_shaken(self, batch: Tensor) -> Tensor:
        """A layer that starts at zero would hide what it lets through once it has learnt."""
        with fixed_generators():
            module = copy.deepcopy(self._construct(seed=0))  # the user's function may give the same one again
            for each in module.parameters():
                each.detach().add_(torch.randn_like(each), alpha=_SHAKE)
            return self._call(module, batch)
