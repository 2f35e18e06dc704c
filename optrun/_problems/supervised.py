"""Classification and regression: a model learns from batches of examples. minibatches.py trains it."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from optrun import _limits, _presets
from optrun._data.dataset import Dataset
from optrun._errors import InputError
from optrun._metrics import TEST_ACCURACY, VAL_ACCURACY, Metric
from optrun._models import architecture
from optrun._models.size import FLOAT_BYTES, Shape, Size
from optrun._presets import Choice
from optrun._problems.base import Objective, Placement, Problem
from optrun._problems.losses import find_loss, why_outputs_misfit
from optrun._settings import Train

if TYPE_CHECKING:
    from optrun._models.protocol import Model

_DRAWN_BYTES = 24  # of an example's number, which is held a few times


def _layers(model: Choice, data: Dataset) -> list[architecture.Layer]:
    return architecture.MODELS[model.target](data.shape, data.outputs, **model.options)


def _measure(model: Choice, data: Dataset, train: Train) -> tuple[Size, int | None]:
    """A model's size, and how many outputs it gives."""
    if not model.user_code:
        return architecture.size_of(_layers(model, data), train.recompute), data.outputs
    from optrun._models.module import UserModule

    try:
        module = UserModule(model, data, train.batch_size)
    except InputError:
        raise
    except Exception:  # its trials then fail, with the traceback
        return Size({}, {}, activations=0, products=0), None
    return module.size(), module.given_outputs


@dataclass(frozen=True)
class Supervised(Problem):
    models = architecture.MODELS

    model: Choice
    loss: str  # a name in `losses`, or an import path
    example_shape: Shape
    outputs: int
    classifies: bool
    has_validation: bool
    examples: int  # in the training split
    batch_size: int
    accumulate: int
    eval_examples: int | None
    recompute: bool
    size: Size
    given_outputs: int | None  # by the model; None if the user's code fails

    @classmethod
    def describe(cls, model: Choice, data: Dataset, train: Train) -> "Supervised":
        if data.is_empty:
            raise InputError(
                f"data=none: model={model.target} learns from examples. Choose a data set, or model=surface."
            )
        examples = len(data.train.y)
        if train.batch_size > examples:
            raise InputError(
                f"train.batch_size={train.batch_size}: the training split has only {examples:,} examples."
            )
        usual_loss = "cross_entropy" if data.classes else "mse"
        size, given_outputs = _measure(model, data, train)
        return cls(
            model=model,
            loss=usual_loss if train.loss == "auto" else train.loss,
            example_shape=data.shape,
            outputs=data.outputs,
            classifies=bool(data.classes),
            has_validation=data.val is not None,
            examples=examples,
            batch_size=train.batch_size,
            accumulate=train.accumulate,
            eval_examples=train.eval_examples,
            recompute=train.recompute,
            # A module gets accumulated batches one by one, as batch normalisation expects.
            size=size.with_batches(train.batch_size, train.accumulate, may_join=not model.user_code),
            given_outputs=given_outputs,
        )

    def check(self, train: Train) -> None:
        if self.loss == "cross_entropy" and not self.classifies:
            raise InputError("train.loss=cross_entropy: it needs classes, and this is regression. Use mse.")
        if self.recompute and self.model.user_code:
            raise InputError(
                f"train.recompute=true: it is for built-in models. In {self.model.target}, call "
                "torch.utils.checkpoint with use_reentrant=False."
            )
        if _presets.is_import_path(self.loss):
            self._check_own_loss(train)
        if self.given_outputs and (
            misfit := why_outputs_misfit(self.given_outputs, self.outputs, self.classifies)
        ):
            raise InputError(f"model={self.model.target}: {misfit}. Size its last layer by out_features.")
        size = self.size
        inputs = size.at_once * math.prod(self.example_shape) * FLOAT_BYTES
        needed = size.bytes_in_training + inputs + size.batch * _DRAWN_BYTES
        what = f"A model of {size.parameters:,} parameters with {size.batch:,} examples in each update"
        _limits.check_memory(what, needed * (2 if train.precision == "float64" else 1))

    def _check_own_loss(self, train: Train) -> None:
        import torch

        from optrun._problems.own_function import check_function

        dtype = torch.float64 if train.precision == "float64" else torch.float32
        shape = (self.batch_size, self.given_outputs or self.outputs)
        outputs = torch.linspace(-1, 1, math.prod(shape), dtype=dtype).reshape(shape).requires_grad_()
        targets = (
            torch.arange(self.batch_size) % self.outputs if self.classifies else outputs.detach().flip(0)
        )
        check_function("train.loss", self.loss, {"outputs": outputs, "targets": targets})

    def objective(self, data: Dataset, placement: Placement) -> Objective:
        from optrun._models.module import UserModule
        from optrun._models.sequential import Sequential
        from optrun._problems.feeds import Rows
        from optrun._problems.minibatches import Minibatches

        model: Model
        if self.model.user_code:
            model = UserModule(self.model, data, self.batch_size)
        else:
            model = Sequential(_layers(self.model, data), self.recompute)
        feed = Rows(data, self.batch_size, self.accumulate, self.eval_examples, placement)
        return Minibatches(model, find_loss(self.loss), feed, data, self.size, placement.trials)

    @property
    def steps_per_epoch(self) -> float:
        return self.examples // self.batch_size / self.accumulate

    @property
    def user_code(self) -> tuple[str, ...]:
        return tuple(filter(_presets.is_import_path, (self.model.target, self.loss)))

    def why_unmeasured(self, metric: Metric) -> str | None:
        if metric.split == "val" and not self.has_validation:
            return "data.val_fraction=0 leaves no validation split"
        if metric in (VAL_ACCURACY, TEST_ACCURACY) and not self.classifies:
            return "regression has no accuracy"
        return None

    def scale_of(self, metric: Metric) -> dict[str, str]:
        task = {"data": "classification" if self.classifies else "regression"}
        return task if metric == TEST_ACCURACY else task | {"train.loss": self.loss}

    def diverged_score(self, metric: Metric, data: Dataset) -> float:
        """The test score of the best constant for the training split."""
        train_y, test_y = data.train.y, data.test.y
        if not self.classifies:
            if self.loss == "mse":
                return float(np.mean((test_y - train_y.mean(0)) ** 2))
            return _loss_of_constant(self.loss, train_y.mean(0), test_y)
        counts = np.bincount(train_y, minlength=self.outputs)
        if metric == TEST_ACCURACY:
            return float(np.mean(test_y == counts.argmax()))
        if self.loss == "mse":
            return _loss_of_constant(self.loss, counts / counts.sum(), test_y)
        # Add-one smoothing keeps the loss finite for a class that training never saw.
        log_shares = np.log((counts + 1) / (counts + 1).sum())
        if self.loss == "cross_entropy":
            return float(-log_shares[test_y].mean())
        return _loss_of_constant(self.loss, log_shares, test_y)


def _loss_of_constant(name: str, constant: np.ndarray, targets: np.ndarray) -> float:
    import torch

    from optrun._randomness import fixed_generators

    outputs = torch.tensor(constant, dtype=torch.float32)[None, :, None].expand(-1, -1, len(targets))
    try:
        with fixed_generators():
            return float(find_loss(name)(outputs, torch.tensor(targets)[None]))
    except Exception:  # its trials then fail, with the traceback
        return math.nan
