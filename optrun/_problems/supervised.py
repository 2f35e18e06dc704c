"""Classification and regression: a model learns from batches of examples. minibatches.py trains it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from optrun import _limits
from optrun._data.dataset import Dataset
from optrun._errors import InputError
from optrun._metrics import TEST_ACCURACY, VAL_ACCURACY, Metric
from optrun._models import architecture
from optrun._models.size import FLOAT_BYTES, Shape, Size
from optrun._presets import Choice
from optrun._problems.base import Objective, Placement, Problem
from optrun._settings import Train

if TYPE_CHECKING:
    from optrun._models.protocol import Model


@dataclass(frozen=True)
class Supervised(Problem):
    models = architecture.MODELS

    model: Choice
    example_shape: Shape
    outputs: int
    classifies: bool
    has_validation: bool
    examples: int  # in the training split
    batch_size: int
    accumulate: int

    @classmethod
    def describe(cls, model: Choice, data: Dataset, train: Train) -> "Supervised":
        examples = len(data.train.y)
        if train.batch_size > examples:
            raise InputError(
                f"train.batch_size={train.batch_size}: the training split has only {examples:,} examples."
            )
        return cls(
            model=model,
            example_shape=data.shape,
            outputs=data.outputs,
            classifies=bool(data.classes),
            has_validation=data.val is not None,
            examples=examples,
            batch_size=train.batch_size,
            accumulate=train.accumulate,
        )

    def check(self, train: Train) -> None:
        size = self.size
        needed = size.bytes_in_training + size.batch * math.prod(self.example_shape) * FLOAT_BYTES
        what = f"A model of {size.parameters:,} parameters with {size.batch:,} examples in each update"
        _limits.check_memory(what, needed * (2 if train.precision == "float64" else 1))

    @cached_property
    def size(self) -> Size:  # type: ignore[override]
        batch = self.batch_size * self.accumulate
        if not self.model.user_code:
            return architecture.size_of(self._layers(), batch)
        from optrun._models.module import UserModule

        try:
            return UserModule(self.model, self.example_shape, self.outputs, self.batch_size).size(batch)
        except InputError:
            raise
        except Exception:  # its trials then fail, with the traceback
            return Size({}, batch, 0, 0)

    def _layers(self) -> list[architecture.Layer]:
        return self.models[self.model.target](self.example_shape, self.outputs, **self.model.options)

    def _stacked_model(self) -> "Model":
        from optrun._models.module import UserModule
        from optrun._models.sequential import Sequential

        if self.model.user_code:
            return UserModule(self.model, self.example_shape, self.outputs, self.batch_size)
        return Sequential(self._layers())

    def objective(self, data: Dataset, placement: Placement) -> Objective:
        from optrun._problems.minibatches import Minibatches

        return Minibatches(self._stacked_model(), data, self.size, self.batch_size, placement)

    @property
    def steps_per_epoch(self) -> float:
        return self.examples // self.batch_size / self.accumulate

    @property
    def user_code(self) -> tuple[str, ...]:
        return self.model.user_code

    def why_unmeasured(self, metric: Metric) -> str | None:
        if metric.split == "val" and not self.has_validation:
            return "data.val_fraction=0 leaves no validation split"
        if metric in (VAL_ACCURACY, TEST_ACCURACY) and not self.classifies:
            return "regression has no accuracy"
        return None

    def scale_of(self, metric: Metric) -> dict[str, str]:
        return {"data": "classification" if self.classifies else "regression"}

    def diverged_score(self, metric: Metric, data: Dataset) -> float:
        """The test score of the best constant for the training split."""
        if not self.classifies:
            return float(np.mean((data.test.y - data.train.y.mean(0)) ** 2))
        counts = np.bincount(data.train.y, minlength=self.outputs)
        if metric == TEST_ACCURACY:
            return float(np.mean(data.test.y == counts.argmax()))
        # Add-one smoothing keeps the loss finite for a class that training never saw.
        return float(-np.log((counts + 1) / (counts + 1).sum())[data.test.y].mean())
