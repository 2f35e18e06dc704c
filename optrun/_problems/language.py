"""Language modelling: at each place in a window of text, the class to predict is the next token."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from optrun._base.errors import InputError
from optrun._data.dataset import Corpus, Dataset
from optrun._models.own.traits import Traits
from optrun._models.size import Size
from optrun._models.transformer import Transformer, gpt
from optrun._problems.base import Placement
from optrun._problems.supervised import Supervised
from optrun._schema.metrics import Metric
from optrun._schema.presets import Choice
from optrun._schema.settings import Train

if TYPE_CHECKING:
    from optrun._models.own.factory import TextFactory
    from optrun._models.protocol import Model
    from optrun._problems.feeds import Feed

_FORWARD_PASSES_IN_A_STEP = 3  # the backward pass costs two
_MANY_TOKENS = 10**6  # evaluating fewer takes no time worth a note


@dataclass(frozen=True)
class Language(Supervised):
    models: ClassVar = {"gpt": gpt}

    @staticmethod
    def _check_fit(model: Choice, data: Dataset, train: Train) -> None:
        if not isinstance(data, Corpus):
            raise InputError(
                f"model={model.target} reads text. Use workload=language, or add data=language, "
                "data=shakespeare or data=text."
            )

    @staticmethod
    def _size_of(layout: Transformer, recompute: bool) -> Size:
        return layout.size(recompute)

    def _built_in(self, layout: Transformer) -> "Model":
        from optrun._models.gpt import GPT

        return GPT(layout, self.recompute)

    @staticmethod
    def _factory(model: Choice, data: Dataset, batch_size: int, traits: Traits) -> "TextFactory":
        from optrun._models.own.factory import TextFactory

        return TextFactory(model, data, batch_size, traits)

    def _feed(self, data: Dataset, placement: Placement) -> "Feed":
        from optrun._problems.feeds import Windows

        return Windows(data, self.batch_size, self.accumulate, self.eval_examples, placement)

    @property
    def steps_per_epoch(self) -> float:
        """Windows are drawn at random, so an epoch is as many tokens as the training split has."""
        return self.splits["train"] / (self.size.batch * self.size.predictions)

    def scale_of(self, metric: Metric) -> dict[str, str]:
        return super().scale_of(metric) | {"data": "text"}

    def notes(self, steps: int, validations: int) -> list[str]:
        evaluated = sum(self.splits.values()) + validations * self.splits.get("val", 0)
        trained = steps * self.size.batch * self.size.predictions
        if not self.eval_examples and evaluated > max(_MANY_TOKENS, _FORWARD_PASSES_IN_A_STEP * trained):
            return ["Evaluating all this text takes longer than training. Try train.eval_examples=1000."]
        return []
