"""Classification, regression and language modelling: a model learns from batches of examples.

This file describes them without torch, and minibatches.py trains them.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from optrun._base import limits
from optrun._base.errors import InputError, Misfit
from optrun._data.dataset import Corpus, Dataset
from optrun._models import architecture
from optrun._models.size import FLOAT_BYTES, Inspection, Shape, Size, Traits
from optrun._models.transformer import Transformer
from optrun._problems.base import Objective, Placement, Problem, Sample
from optrun._problems.losses import constant_score, why_outputs_misfit
from optrun._schema.metrics import TEST_ACCURACY, VAL_ACCURACY, Metric
from optrun._schema.presets import Choice, is_import_path
from optrun._schema.settings import Train

if TYPE_CHECKING:
    from optrun._models.first_weights import FirstWeights

_DRAWN_BYTES = 24  # for each drawn row number or token, which is held a few times
_COPIES_OF_OUTPUTS = 4  # that joining them and computing a loss hold at once
_FORWARD_PASSES_IN_A_STEP = 3  # the backward pass costs two
_MANY_TOKENS = 10**6  # evaluating fewer takes no time worth a note
_UNKNOWN_SIZE = Size({}, {}, activations=0, products=0)


@dataclass(frozen=True)
class Supervised(Problem):
    models: ClassVar[Mapping[str, Callable[..., Any]]] = architecture.MODELS

    model: Choice
    loss: str  # cross_entropy, mse or an import path
    example_shape: Shape
    outputs: int
    classifies: bool
    splits: dict[str, int]  # how many targets each has
    batch_size: int
    accumulate: int
    eval_examples: int | None  # the most that are evaluated of the training and validation splits
    test_examples: int | None  # and of the test split. None is all
    recompute: bool
    size: Size
    given_outputs: int | None  # how many the model gives; None if the user's code fails
    traits: Traits  # of the user's module
    loss_is_mean: bool  # over examples, so that a split can be evaluated in chunks
    refusal: str | None  # why `check` refuses the model. A stored trial is not checked again
    transform: str | None = None  # an import path
    first_weights: "FirstWeights | None" = None

    @classmethod
    def describe(cls, model: Choice, data: Dataset, train: Train) -> Self:
        cls._check_fit(model, data, train)
        usual_loss = "cross_entropy" if data.classes else "mse"
        loss = usual_loss if train.loss == "auto" else train.loss
        size, traits, given_outputs, refusal = cls._inspect(model, data, train)
        if isinstance(data, Corpus):
            size = replace(size, logits=size.predictions * data.outputs)
        loss_is_mean = True
        if is_import_path(loss):
            from optrun._problems.own_function import is_mean

            classes = data.outputs if data.classes else None
            loss_is_mean = is_mean(loss, given_outputs or data.outputs, classes, train.precision)
        # Accumulated batches stay apart where that matters, as it may to batch normalisation.
        may_join = loss_is_mean and not model.user_code
        test_examples = train.test_examples or train.eval_examples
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
            test_examples=None if test_examples == "all" else test_examples,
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
            description = cls.built_in_model(model, data)
            size_of = Transformer.size if isinstance(description, Transformer) else architecture.size_of
            return Inspection(size_of(description, train.recompute), given_outputs=data.outputs)
        from optrun._models.own.factory import factory_for
        from optrun._models.own.inspection import inspect

        try:
            return inspect(factory_for(model, data, train.batch_size, Traits()))
        except Misfit as error:
            return Inspection(_UNKNOWN_SIZE, refusal=str(error))
        except InputError:
            raise
        except Exception:  # its trials then fail, with the traceback
            return Inspection(_UNKNOWN_SIZE)

    @classmethod
    def built_in_model(cls, model: Choice, data: Dataset) -> Any:
        """Return the description of a built-in model, which needs no torch."""
        return cls.models[model.target](data.shape, data.outputs, **model.options)

    def with_transform(self, path: str, data: Dataset) -> Self:
        from optrun._problems.transformed import why_unusable

        changed = replace(self, transform=path)
        return replace(changed, refusal=self.refusal or why_unusable(changed, data))

    def read_weights(self, path: Path, data: Dataset) -> "FirstWeights | None":
        """Return None if the user's module cannot be made, which its trials will show."""
        from optrun._models import first_weights
        from optrun._problems.minibatches import state_dict_of

        return first_weights.read(path, state_dict_of(self, data)) if self.size.tensors else None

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
        if is_import_path(self.loss):
            from optrun._problems.own_function import check_loss

            outputs, classes = self.given_outputs or self.outputs, self.outputs if self.classifies else None
            check_loss(self.loss, self.batch_size, outputs, classes, train.precision)
        if not self.loss_is_mean:
            self._check_whole_split_fits()
        misfit = self.given_outputs and why_outputs_misfit(self.given_outputs, self.outputs, self.classifies)
        if misfit:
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

    def objective(self, data: Dataset, placement: Placement) -> Objective:
        from optrun._problems.minibatches import Minibatches
        from optrun._problems.native import NativeMinibatches
        from optrun._problems.transformed import TransformedMinibatches

        if self.transform:
            return TransformedMinibatches(self, data, placement)
        return (NativeMinibatches if placement.is_native else Minibatches)(self, data, placement)

    @property
    def has_kernel(self) -> bool:
        return self.model.target in ("linear", "mlp", "gpt") and not self.user_code

    def sample(self, data: Dataset, placement: Placement, examples: int) -> Sample:
        from optrun._problems.minibatches import Minibatches, SpacedSample

        # Recomputed layers have no second derivative.
        return SpacedSample(Minibatches(replace(self, recompute=False), data, placement), examples)

    @property
    def steps_per_epoch(self) -> float:
        return self.splits["train"] // self.batch_size / self.accumulate

    @property
    def user_code(self) -> tuple[str, ...]:
        return tuple(filter(is_import_path, (self.model.target, self.loss, self.transform or "")))

    def limit_in(self, split: str) -> int | None:
        """Return the most examples of a split that an evaluation uses, or None for all."""
        return self.test_examples if split == "test" else self.eval_examples

    def test_examples_scored(self) -> int:
        examples = self.splits.get("test", 0) // self.size.predictions
        return min(examples, self.test_examples or examples)

    def for_rehearsal(self) -> Self:
        return replace(self, eval_examples=self.batch_size, test_examples=self.batch_size)

    def why_unmeasured(self, metric: Metric) -> str | None:
        if metric.split == "val" and "val" not in self.splits:
            return "data.val_fraction=0 leaves no validation split"
        if metric.split == "test" and "test" not in self.splits:
            return "data.test_fraction=0 leaves no test split"
        if metric in (VAL_ACCURACY, TEST_ACCURACY) and not self.classifies:
            return "regression has no accuracy"
        return None

    def diverged_score(self, metric: Metric, data: Dataset) -> float:
        return constant_score(metric, self.loss, data, fitted_on="train")

    def constant_scores(self, data: Dataset) -> dict[str, float]:
        split = "val" if "val" in self.splits else "train"
        metrics = [metric for metric in self.metrics if metric.split == split]
        return {metric.name: constant_score(metric, self.loss, data, fitted_on=split) for metric in metrics}


@dataclass(frozen=True)
class Language(Supervised):
    """At each position in a window of text, the class to predict is the next token."""

    models: ClassVar = {"gpt": Transformer}

    @staticmethod
    def _check_fit(model: Choice, data: Dataset, train: Train) -> None:
        if not isinstance(data, Corpus):
            raise InputError(
                f"model={model.target} reads text. Use workload=language, or add data=language, "
                "data=shakespeare, data=text or data=tokens."
            )

    @property
    def steps_per_epoch(self) -> float:
        """Windows are drawn at random, so an epoch is as many tokens as the training split has."""
        return self.splits["train"] / (self.size.batch * self.size.predictions)

    def notes(self, steps: int, validations: int) -> list[str]:
        evaluated = sum(self.splits.values()) + validations * self.splits.get("val", 0)
        trained = steps * self.size.batch * self.size.predictions
        if not self.eval_examples and evaluated > max(_MANY_TOKENS, _FORWARD_PASSES_IN_A_STEP * trained):
            return ["Evaluating all this text takes longer than training. Try train.eval_examples=1000."]
        return []
