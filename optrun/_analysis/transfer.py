"""Where the best rate lies at each width, in a sweep over both."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from optrun._analysis.keys import RATE, WIDTHS, amount_of, grouped, in_common, sizes_among, without
from optrun._analysis.pooling import Setting
from optrun._analysis.ranking import ranked
from optrun._schema.metrics import Metric

_FEWEST_RATES = 3  # that can show a best one between two others
_MOST_FAMILIES = 8


@dataclass
class Family:
    """Settings that differ only in their width and their rate."""

    keys: dict[str, Any]  # which tell it from the other families
    width_key: str
    by_width: list[list[Setting]]  # from the narrowest, and within a width the best first

    @property
    def best(self) -> list[Setting]:
        return [best for best, *_ in self.by_width]

    @property
    def doublings(self) -> float:
        """The distance between the lowest and the highest of the best rates."""
        rates = [setting.keys[RATE] for setting in self.best]
        return math.log2(max(rates) / min(rates))

    @property
    def has_best_at_an_edge(self) -> bool:
        all_rates = ([setting.keys[RATE] for setting in settings] for settings in self.by_width)
        return any(rates[0] in (min(rates), max(rates)) for rates in all_rates)


def families_in(settings: Sequence[Setting], metric: Metric) -> list[Family]:
    """Return nothing, unless the settings are a few families, each with several rates at several widths."""
    all_keys = [setting.keys for setting in settings]
    widths = sizes_among(WIDTHS, all_keys)
    if not (
        widths
        and sizes_among([RATE], all_keys)
        and all({RATE, widths[0]} <= keys.keys() for keys in all_keys)
    ):
        return []
    key, common, families = widths[0], in_common(all_keys), []
    for alike in grouped(settings, lambda setting: repr(without(setting.keys, key, RATE))):
        alike.sort(key=lambda setting: amount_of(setting.keys[key]))
        by_width = [ranked(same, metric) for same in grouped(alike, lambda setting: repr(setting.keys[key]))]
        if len(by_width) < 2 or any(
            len(same) < _FEWEST_RATES or not same[0].values(metric) for same in by_width
        ):
            return []
        families.append(Family(without(alike[0].keys, key, RATE, *common), key, by_width))
    return families if len(families) <= _MOST_FAMILIES else []
