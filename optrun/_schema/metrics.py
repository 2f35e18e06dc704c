"""The metrics that a problem can declare. Each is a column of the run folder, whichever problem it holds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from optrun._schema.options import one_of


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    split: str
    higher_is_better: bool = False
    is_share: bool = False  # from 0 to 1, and shown in percent

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    @property
    def heading(self) -> str:
        return self.name.replace("_", " ")

    def format(self, value: float | None, spread: float | None = None) -> str:
        if value is None:
            return "–"
        text = f"{value * 100:.1f}%" if self.is_share else f"{value:#.4g}".rstrip(".")
        return self._with_spread(text, spread)

    def format_difference(self, value: float, spread: float | None) -> str:
        return self._with_spread(f"{value * 100:+.1f}" if self.is_share else f"{value:+.3g}", spread)

    def _with_spread(self, text: str, spread: float | None) -> str:
        if spread is None:
            return text
        return f"{text} ± {spread * 100:.1f}" if self.is_share else f"{text} ± {spread:.2g}"


TRAIN_LOSS = Metric("train_loss", "Training loss", "train")
VAL_LOSS = Metric("val_loss", "Validation loss", "val")
VAL_ACCURACY = Metric("val_accuracy", "Validation accuracy", "val", higher_is_better=True, is_share=True)
TEST_LOSS = Metric("test_loss", "Test loss", "test")
TEST_ACCURACY = Metric("test_accuracy", "Test accuracy", "test", higher_is_better=True, is_share=True)

METRICS = {metric.name: metric for metric in (TRAIN_LOSS, VAL_LOSS, VAL_ACCURACY, TEST_LOSS, TEST_ACCURACY)}
VALIDATION = [metric for metric in METRICS.values() if metric.split == "val"]
# What may rank trials or drive a schedule, the most telling first, and its counterpart in the test split.
RANKINGS = {VAL_ACCURACY: TEST_ACCURACY, VAL_LOSS: TEST_LOSS, TRAIN_LOSS: TEST_LOSS}
RankingName = Annotated[str, one_of(*(metric.name for metric in RANKINGS))]
DEFAULT_RANKING = next(iter(RANKINGS))

NORMS = ("grad_norm", "update_norm", "weight_norm")
ACTIVATIONS = "activation_rms"
# What `train.probes` takes, and the names that each writes. `_engine/probes.py` measures them.
PROBES = {
    "norms": NORMS,
    "sharpness": ("sharpness",),
    "noise": ("noise_scale",),
    "activations": (ACTIVATIONS,),
}
RULES_LOG = "log"  # asks for nothing but `p.log`, which is recorded beside any probe


def common_ranking(names: Iterable[str]) -> Metric:
    """Return the least telling of the metrics that trials rank by, since all of them have that one."""
    used = set(names)
    return next(metric for metric in reversed(RANKINGS) if metric.name in used)
