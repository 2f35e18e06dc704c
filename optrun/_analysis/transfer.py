"""Where the best rate lies at each width, in a sweep over both."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from optrun._analysis.keys import (
    RATE,
    WIDTHS,
    Keys,
    amount_of,
    are_proportional,
    grouped,
    in_common,
    sizes_among,
    without,
)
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
        return any(best < min(others) or best > max(others) for best, *others in all_rates)


def _width_key_in(all_keys: Sequence[Keys]) -> str | None:
    """Return the key of the width, if these sweep both it and the rate."""
    widths = sizes_among(WIDTHS, all_keys)
    if not widths or not sizes_among([RATE], all_keys):
        return None
    key = widths[0]
    if not all(RATE in keys and key in keys for keys in all_keys):
        return None
    return key if are_proportional([keys[key] for keys in all_keys]) else None


def families_in(settings: Sequence[Setting], metric: Metric) -> list[Family]:
    """Return the families that learnt at every width, if there are few, and all have several rates."""
    all_keys = [setting.keys for setting in settings]
    if not (key := _width_key_in(all_keys)):
        return []
    common, families = in_common(all_keys), []
    for alike in grouped(settings, lambda setting: repr(without(setting.keys, key, RATE))):
        alike.sort(key=lambda setting: amount_of(setting.keys[key]))
        by_width = [ranked(same, metric) for same in grouped(alike, lambda setting: repr(setting.keys[key]))]
        if len(by_width) < 2 or min(map(len, by_width)) < _FEWEST_RATES:
            return []
        if all(best.values(metric) and not best.collapsed for best, *_ in by_width):
            families.append(Family(without(alike[0].keys, key, RATE, *common), key, by_width))
    return families if len(families) <= _MOST_FAMILIES else []
