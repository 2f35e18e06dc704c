"""What a problem is: a description that needs no torch, and the objective that the engine trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from optrun._data.dataset import Dataset
from optrun._models.size import Size
from optrun._problems.sample import Sample
from optrun._schema.metrics import METRICS, RANKINGS, Metric
from optrun._schema.presets import Choice
from optrun._schema.settings import Train

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from optrun._models.own.real import RealModule
    from optrun._models.protocol import Weights


class Placement(NamedTuple):
    device: "torch.device"
    dtype: "torch.dtype"
    trials: int  # the most that are computed at once


class Gradients(NamedTuple):
    losses: "Tensor"  # [trials]
    by_name: "Weights"  # without the tensors that the loss does not depend on
    readings: Sequence["Tensor"] = ()  # [trials] for each of the problem's `readings`


class Objective(ABC):
    """A problem on a device. It works on all the trials of a stack at once."""

    trainable: list[str]
    constants: Sequence["Tensor"] = ()  # what `gradients` reads beside the weights, such as the examples
    real: "RealModule | None" = None  # the user's module, where a lone trial trains an instance of it

    @abstractmethod
    def initial_weights(self, seed: int) -> "Weights":
        """One trial's tensors, without a trial axis."""

    @abstractmethod
    def draw(self, seed: int, start: int, stop: int) -> np.ndarray:
        """What chance decides in each of these steps, as a row of numbers. It depends on nothing else."""

    @abstractmethod
    def gradients(self, weights: "Weights", constants: Sequence["Tensor"], drawn: "Tensor") -> Gradients:
        """`drawn` is [trials or 1, numbers]. It may be traced, so it reads no tensor but its arguments.

        If the weights require gradients, the results keep their graph.
        """

    @abstractmethod
    def evaluate(self, weights: "Weights", splits: Sequence[str]) -> dict[str, list[float]]:
        """Each trial's value of each metric that the problem has in these splits."""

    def refit_statistics(self, weights: "Weights") -> "Weights":
        """Averaged weights need running statistics of their own."""
        return weights

    def state_dict(self, weights: "Weights") -> "Weights":
        """What `model.pt` holds, given one trial's tensors."""
        return weights


class Problem(ABC):
    """What a trial minimises. Subclasses are frozen dataclasses, whose repr keys their compiled step."""

    # Each `model=` of this kind, as the function that declares its options.
    models: ClassVar[Mapping[str, Callable[..., Any]]]
    readings: ClassVar[tuple[str, ...]] = ()  # further columns of metrics.csv, measured with the loss
    size: Size

    @classmethod
    @abstractmethod
    def describe(cls, model: Choice, data: Dataset, train: Train) -> "Problem":
        """The problem that these choices make."""

    @abstractmethod
    def objective(self, data: Dataset, placement: Placement) -> Objective: ...

    @abstractmethod
    def sample(self, data: Dataset, placement: Placement, examples: int) -> Sample:
        """At most so many training examples. It shares nothing with the objective that trains."""

    @abstractmethod
    def why_unmeasured(self, metric: Metric) -> str | None:
        """None for the metrics that this problem has."""

    @abstractmethod
    def diverged_score(self, metric: Metric, data: Dataset) -> float:
        """What a diverged trial scores in a comparison."""

    @abstractmethod
    def scale_of(self, metric: Metric) -> dict[str, str]:
        """What gives a score its meaning, under the key that sets it. Only equal scales compare."""

    @abstractmethod
    def check(self, train: Train) -> None:
        """Refuse a new trial that should not start. A stored one is not checked again."""

    def notes(self, steps: int, validations: int) -> list[str]:
        """What the user should know before it trains. `validations` are those before the end."""
        return []

    def constant_scores(self, data: Dataset) -> dict[str, float]:
        """What the best constant predictor scores, by which a collapsed trial is told."""
        return {}

    def score_for(self, ranking: Metric) -> Metric:
        """What a comparison scores, when it has chosen its settings by `ranking`."""
        return RANKINGS[ranking]

    def for_rehearsal(self) -> "Problem":
        """Return the same problem, with an evaluation that takes little time."""
        return self

    @property
    def follows_seed(self) -> bool:
        """Whether the seed changes anything in it."""
        return True

    @property
    def metrics(self) -> list[Metric]:
        return [each for each in METRICS.values() if not self.why_unmeasured(each)]

    @property
    def steps_per_epoch(self) -> float | None:
        return None

    @property
    def user_code(self) -> tuple[str, ...]:
        """The import paths that the objective calls."""
        return ()
