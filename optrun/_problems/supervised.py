"""Classification and regression: a model learns from batches of examples. minibatches.py trains it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from optrun._base import limits
from optrun._base.errors import InputError, Misfit
from optrun._data.dataset import Corpus, Dataset
from optrun._models import architecture
from optrun._models.own.traits import Inspection, Traits
from optrun._models.size import FLOAT_BYTES, Shape, Size
from optrun._problems.base import Placement, Problem
from optrun._problems.constant import constant_score
from optrun._problems.losses import is_mean, why_outputs_misfit
from optrun._problems.sample import Sample
from optrun._schema import presets
from optrun._schema.metrics import TEST_ACCURACY, VAL_ACCURACY, Metric
from optrun._schema.presets import Choice
from optrun._schema.settings import Train

if TYPE_CHECKING:
    from optrun._models.own.factory import Factory
    from optrun._models.protocol import Model
    from optrun._problems.feeds import Feed
    from optrun._problems.minibatches import Minibatches

_DRAWN_BYTES = 24  # of the number of an example or a token, which is held a few times
_COPIES_OF_OUTPUTS = 4  # that joining them and computing a loss hold at once
_UNKNOWN_SIZE = Size({}, {}, activations=0, products=0)


@dataclass(frozen=True)
class Supervised(Problem):
    models: ClassVar[Mapping[str, Callable[..., Any]]] = architecture.MODELS

    model: Choice
    loss: str  # a name in `losses`, or an import path
    example_shape: Shape
    outputs: int
    classifies: bool
    splits: dict[str, int]  # how many targets each has
    batch_size: int
    accumulate: int
    eval_examples: int | None
    recompute: bool
    size: Size
    given_outputs: int | None  # by the model; None if the user's code fails
    traits: Traits  # of the user's module
    loss_is_mean: bool  # over examples, so that a split can be evaluated in chunks
    refusal: str | None  # why `check` refuses the model. A stored trial is not checked again

    @classmethod
    def describe(cls, model: Choice, data: Dataset, train: Train) -> Self:
        cls._check_fit(model, data, train)
        usual_loss = "cross_entropy" if data.classes else "mse"
        loss = usual_loss if train.loss == "auto" else train.loss
        size, traits, given_outputs, refusal = cls._inspect(model, data, train)
        loss_is_mean = is_mean(
            loss, given_outputs or data.outputs, data.outputs if data.classes else None, train.precision
        )
        # Accumulated batches stay apart where that matters, as it may to batch normalisation.
        may_join = loss_is_mean and not model.user_code
        return cls(
            model=model,
            loss=loss,
            example_shape=data.shape,
            outputs=data.outputs,
            classifies=bool(data.classes),
            splits={name: len(split.y) for name, split in data.splits.items()},
            batch_size=train.batch_size,
            accumulate=train.accumulate,
            eval_examples=train.eval_examples,
            recompute=train.recompute,
            size=size.with_batches(train.batch_size, train.accumulate, may_join),
            given_outputs=given_outputs,
            traits=traits,
            loss_is_mean=loss_is_mean,
            refusal=refusal,
        )

    @staticmethod
    def _check_fit(model: Choice, data: Dataset, train: Train) -> None:
        if data.is_empty:
            raise InputError(
                f"data=none: model={model.target} learns from examples. Choose a data set, or model=surface."
            )
        if isinstance(data, Corpus):
            raise InputError(f"model={model.target} takes features, and this data is text. Use model=gpt.")
        if train.batch_size > (examples := len(data.train.y)):
            raise InputError(
                f"train.batch_size={train.batch_size}: the training split has only {examples:,} examples."
            )

    @classmethod
    def _inspect(cls, model: Choice, data: Dataset, train: Train) -> Inspection:
        if not model.user_code:
            return Inspection(
                cls._size_of(cls._layout(model, data), train.recompute), given_outputs=data.outputs
            )
        from optrun._models.own.inspection import inspect

        try:
            return inspect(cls._factory(model, data, train.batch_size, Traits()))
        except Misfit as error:
            return Inspection(_UNKNOWN_SIZE, refusal=str(error))
        except InputError:
            raise
        except Exception:  # its trials then fail, with the traceback
            return Inspection(_UNKNOWN_SIZE)

    @classmethod
    def _layout(cls, model: Choice, data: Dataset) -> Any:
        """A built-in model, described without torch."""
        return cls.models[model.target](data.shape, data.outputs, **model.options)

    @staticmethod
    def _size_of(layout: Any, recompute: bool) -> Size:
        return architecture.size_of(layout, recompute)

    def _built_in(self, layout: Any) -> "Model":
        from optrun._models.sequential import Sequential

        return Sequential(layout, self.recompute)

    @staticmethod
    def _factory(model: Choice, data: Dataset, batch_size: int, traits: Traits) -> "Factory":
        from optrun._models.own.factory import Factory

        return Factory(model, data, batch_size, traits)

    def _model(self, data: Dataset, placement: Placement) -> "Model":
        if not self.model.user_code:
            return self._built_in(self._layout(self.model, data))
        from optrun._models.own.real import RealModule
        from optrun._models.own.stacked import StackedModule

        factory = self._factory(self.model, data, self.batch_size, self.traits)
        kind = RealModule if placement.trials == 1 else StackedModule
        return kind(factory, list(self.size.tensors), placement.device, placement.dtype)

    def _feed(self, data: Dataset, placement: Placement) -> "Feed":
        from optrun._problems.feeds import Rows

        return Rows(data, self.batch_size, self.accumulate, self.eval_examples, placement)

    def check(self, train: Train) -> None:
        if self.refusal:
            raise InputError(self.refusal)
        if self.loss == "cross_entropy" and not self.classifies:
            raise InputError("train.loss=cross_entropy: it needs classes, and this is regression. Use mse.")
        if self.recompute and self.model.user_code:
            raise InputError(
                f"train.recompute=true: it is for built-in models. In {self.model.target}, call "
                "torch.utils.checkpoint with use_reentrant=False."
            )
        if presets.is_import_path(self.loss):
            self._check_own_loss(train)
        if not self.loss_is_mean:
            self._check_whole_split_fits()
        if self.given_outputs and (
            misfit := why_outputs_misfit(self.given_outputs, self.outputs, self.classifies)
        ):
            raise InputError(f"model={self.model.target}: {misfit}. Size its last layer by out_features.")
        size = self.size
        inputs = size.at_once * math.prod(self.example_shape) * FLOAT_BYTES
        needed = size.bytes_in_training + inputs + size.batch * size.predictions * _DRAWN_BYTES
        what = f"A model of {size.parameters:,} parameters with {size.batch:,} examples in each update"
        advice = "Try a smaller model, or a lower train.batch_size with train.accumulate."
        limits.check_memory(what, needed * (2 if train.precision == "float64" else 1), advice)

    def _check_whole_split_fits(self) -> None:
        predictions = max(self.splits.values())
        if self.eval_examples:
            predictions = min(predictions, self.eval_examples * self.size.predictions)
        needed = _COPIES_OF_OUTPUTS * predictions * self.outputs * FLOAT_BYTES
        what = f"train.loss={self.loss} is no mean over examples, so it gets a whole split's outputs. That"
        limits.check_memory(what, needed, "Try a lower train.eval_examples.")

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

    def objective(self, data: Dataset, placement: Placement) -> "Minibatches":
        from optrun._problems.minibatches import Minibatches

        return Minibatches(self, self._model(data, placement), self._feed(data, placement), placement.trials)

    def sample(self, data: Dataset, placement: Placement, examples: int) -> Sample:
        from optrun._problems.minibatches import SpacedExamples

        # Recomputed layers have no second derivative.
        return SpacedExamples(replace(self, recompute=False).objective(data, placement), examples)

    @property
    def steps_per_epoch(self) -> float:
        return self.splits["train"] // self.batch_size / self.accumulate

    @property
    def user_code(self) -> tuple[str, ...]:
        return tuple(filter(presets.is_import_path, (self.model.target, self.loss)))

    def for_rehearsal(self) -> Self:
        return replace(self, eval_examples=self.batch_size)

    def why_unmeasured(self, metric: Metric) -> str | None:
        if metric.split == "val" and "val" not in self.splits:
            return "data.val_fraction=0 leaves no validation split"
        if metric.split == "test" and "test" not in self.splits:
            return "data.test_fraction=0 leaves no test split"
        if metric in (VAL_ACCURACY, TEST_ACCURACY) and not self.classifies:
            return "regression has no accuracy"
        return None

    def scale_of(self, metric: Metric) -> dict[str, str]:
        task = {"data": "classification" if self.classifies else "regression"}
        return task if metric == TEST_ACCURACY else task | {"train.loss": self.loss}

    def diverged_score(self, metric: Metric, data: Dataset) -> float:
        return constant_score(metric, self.loss, data, fitted_on="train")

    def constant_scores(self, data: Dataset) -> dict[str, float]:
        split = "val" if "val" in self.splits else "train"
        metrics = [each for each in self.metrics if each.split == split]
        return {each.name: constant_score(each, self.loss, data, fitted_on=split) for each in metrics}
