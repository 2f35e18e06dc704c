"""What a problem is: a description that needs no torch, and the objective that the engine trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from optrun._data.dataset import Dataset
from optrun._models.size import Size
from optrun._schema.metrics import METRICS, RANKINGS, Metric
from optrun._schema.presets import Choice
from optrun._schema.settings import Train

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from optrun._models.first_weights import FirstWeights
    from optrun._models.own.model import RealModule
    from optrun._models.protocol import Weights


class Placement(NamedTuple):
    device: "torch.device"
    dtype: "torch.dtype"
    trials: int  # the most that are computed at once
    is_native: bool = False  # the problem's native kernel stands in for torch


class Gradients(NamedTuple):
    losses: "Tensor"  # [trials]
    by_name: "Weights"  # without the tensors that the loss does not depend on
    readings: Sequence["Tensor"] = ()  # [trials] for each of the problem's `readings`


class Objective(ABC):
    """A problem on a device. It works on all the trials of a stack at once."""

    trainable: list[str]
    constants: Sequence["Tensor"] = ()  # what `gradients` reads beside the weights, such as the examples
    real: "RealModule | None" = None  # the user's module, where a lone trial trains an instance of it
    is_native = False  # as in `Placement`

    @abstractmethod
    def initial_weights(self, seed: int) -> "Weights":
        """Return one trial's tensors, without a trial axis."""

    @abstractmethod
    def draw(self, seed: int, start: int, stop: int) -> np.ndarray:
        """Return a row for each of these steps, with all that chance decides in it, from the seed alone."""

    @abstractmethod
    def gradients(self, weights: "Weights", constants: Sequence["Tensor"], drawn: "Tensor") -> Gradients:
        """Return each trial's loss and gradients, with their graph if the weights require gradients.

        `drawn` is [trials or 1, numbers]. This may be replayed, so no Python value may depend on a tensor.
        """

    def bind(self, weights: "Weights", grads: "Weights") -> Callable[["Tensor"], Gradients]:
        """Return `gradients` as a function of `drawn` alone, which writes into `grads` at each call.

        The tensors must stay where they are in memory, and each weight must get a gradient.
        """

        def write_gradients(drawn: "Tensor") -> Gradients:
            found = self.gradients(weights, self.constants, drawn)
            return found._replace(by_name={name: grads[name].copy_(found.by_name[name]) for name in grads})

        return write_gradients

    @abstractmethod
    def evaluate(self, weights: "Weights", splits: Sequence[str]) -> dict[str, list[float]]:
        """Return each trial's value of each metric that the problem has in these splits."""

    def refit_statistics(self, weights: "Weights") -> "Weights":
        """Return the weights with running statistics measured afresh, as averaged weights need."""
        return weights

    def state_dict(self, weights: "Weights") -> "Weights":
        """Return what `model.pt` holds, given one trial's tensors."""
        return weights


class Sample(ABC):
    """The training loss on some fixed examples, for probes to differentiate.

    The defaults suit a problem that is one function, without examples.
    """

    count = 1  # of examples
    population = 1  # from which those were taken
    together = 1  # examples that have a loss only as a batch, as under batch normalisation
    is_stackable = True  # whether `losses` takes any number of trials
    added_variance = 0.0  # of noise that training adds to a gradient, summed over its elements

    @abstractmethod
    def losses(self, weights: "Weights", indices: "Tensor") -> tuple["Tensor", list["Tensor"]]:
        """Return each trial's loss on the examples `indices` [trials or 1, count], and the graph's leaves."""

    def layer_squares(self, weights: "Weights", indices: "Tensor") -> "Weights":
        """Return by name the mean square of each layer's output on the examples `indices` [1, count]."""
        return {}

    def follow(self, trained: Objective) -> None:  # noqa: B027
        """Catch up with anything beside the weights that training has changed."""


class Problem(ABC):
    """What a trial minimises. Subclasses are frozen dataclasses, whose repr says what may stack."""

    # Each `model=` of this kind, as the function that declares its options.
    models: ClassVar[Mapping[str, Callable[..., Any]]]
    readings: ClassVar[tuple[str, ...]] = ()  # further columns of metrics.csv, measured with the loss
    size: Size
    first_weights: "FirstWeights | None" = None  # those of `model.weights`

    @classmethod
    @abstractmethod
    def describe(cls, model: Choice, data: Dataset, train: Train) -> "Problem":
        """Return the problem that these choices make."""

    @abstractmethod
    def objective(self, data: Dataset, placement: Placement) -> Objective: ...

    @abstractmethod
    def sample(self, data: Dataset, placement: Placement, examples: int) -> Sample:
        """Return the loss on at most so many examples. It shares nothing with the objective that trains."""

    @abstractmethod
    def why_unmeasured(self, metric: Metric) -> str | None:
        """Return why this problem lacks a metric, or None if it has it."""

    @abstractmethod
    def diverged_score(self, metric: Metric, data: Dataset) -> float:
        """Return what a diverged trial scores in a comparison."""

    @abstractmethod
    def check(self, train: Train) -> None:
        """Refuse a new trial that should not start. A stored one is not checked again."""

    def notes(self, steps: int, validations: int) -> list[str]:
        """Return what the user should know before training. `validations` counts those before the end."""
        return []

    def constant_scores(self, data: Dataset) -> dict[str, float]:
        """Return the scores of the best constant predictor. A trial that does no better has collapsed."""
        return {}

    def score_for(self, ranking: Metric) -> Metric:
        """Return the metric that a comparison reports, when it has chosen its settings by `ranking`."""
        return RANKINGS[ranking]

    def test_examples_scored(self) -> int:
        """Return how many examples or windows of the test split the final evaluation uses."""
        return 0

    def for_rehearsal(self) -> "Problem":
        """Return the same problem, with an evaluation that takes little time."""
        return self

    @property
    def follows_seed(self) -> bool:
        """Whether the seed changes anything in it."""
        return True

    @property
    def has_kernel(self) -> bool:
        """Whether `_native` can compute it in float32."""
        return False

    @property
    def metrics(self) -> list[Metric]:
        return [metric for metric in METRICS.values() if not self.why_unmeasured(metric)]

    @property
    def steps_per_epoch(self) -> float | None:
        return None

    @property
    def user_code(self) -> tuple[str, ...]:
        """The import paths that the objective calls."""
        return ()
