"""What some settings have logged, and which of it to draw where the user does not say."""

from collections.abc import Sequence

from optrun._analysis.pooling import Setting
from optrun._analysis.ranking import ranked
from optrun._base.errors import InputError, shorten
from optrun._figures.names import choices
from optrun._figures.points import FINALS, UPDATE_RATIO, Logs, final_value
from optrun._schema.metrics import NORMS, PROBES, TRAIN_LOSS, VAL_LOSS, Metric


class Drawable:
    def __init__(self, settings: Sequence[Setting], logs: Logs) -> None:
        """One setting of each kind is read, the best, since it has not diverged at once."""
        kinds = {}
        for each in reversed(ranked(settings, TRAIN_LOSS)):
            config = each.planned.config
            logged = [config["train"].get(name) for name in ("probes", "log_norms")]
            kinds[repr([each.planned.names, config["optimizer"].get("vary"), logged])] = each
        self.whole = logs.names_in(kinds.values(), by_tensor=False)
        self.by_tensor = logs.names_in(kinds.values(), by_tensor=True)
        trials = [trial for setting in settings for trial in setting.trials]
        self.final = [
            name for name in FINALS if any(final_value(trial, name) is not None for trial in trials)
        ]

    def check(self, name: str) -> None:
        if name not in (names := list(dict.fromkeys([*self.whole, *self.by_tensor, *self.final]))):
            probe = next((probe for probe, own in PROBES.items() if name in own), None)
            advice = f"Train with train.probes=[{probe}]. " if probe else ""
            raise InputError(f"plot.y={shorten(name)}: no trial has that. {advice}{choices(name, names)}")

    def is_by_tensor(self, name: str, wants_tensors: bool) -> bool:
        """train.log_norms gives the whole model the names that a probe gives each tensor."""
        return name in self.by_tensor and (wants_tensors or name not in self.whole)

    def is_only_final(self, name: str) -> bool:
        return name not in (*self.whole, *self.by_tensor)

    def usual_curves(self, ranking: Metric) -> list[str]:
        probed = [name for own in PROBES.values() for name in own if name not in NORMS]
        wanted = (TRAIN_LOSS.name, VAL_LOSS.name, ranking.name, *probed)
        return [name for name in wanted if name in self.whole] or [TRAIN_LOSS.name]

    def usual_by_tensor(self) -> list[str]:
        return [UPDATE_RATIO] if UPDATE_RATIO in self.by_tensor else self.by_tensor[:1]
