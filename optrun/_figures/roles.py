"""What each key does in a figure of results. Where the user names none, this chooses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from optrun._analysis.keys import RATE, TENSOR, Keys, is_decided_by, is_number, varying
from optrun._figures.points import OVER_TRAINING

# Their values make different problems, whose scores share no scale.
PROBLEM_KEYS = ("workload", "data", "data.path", "model.function", "train.loss")
MOST_ZIPPED = 8  # more values that advance together are taken for sampled ones
_FEWEST_ON_AN_AXIS = 3
_MOST_FACETS, _MOST_STYLES = 6, 4


@dataclass(frozen=True)
class Roles:
    x: str
    color: str | None = None
    style: str | None = None
    facet: str | None = None

    @property
    def keys(self) -> list[str]:
        return [
            each
            for each in (self.x, self.color, self.style, self.facet)
            if each and each not in OVER_TRAINING
        ]

    @property
    def coded(self) -> list[str]:
        """Those that tell lines and panels apart."""
        return [each for each in self.keys if each != self.x]


def key_for_an_axis(all_keys: Sequence[Keys], must: bool) -> str | None:
    """The rate, or else the number with the most values. Any key will do if there `must` be one."""
    values = varying(all_keys)
    numbers = [
        key for key, each in values.items() if all(map(is_number, each)) and len(each) >= _FEWEST_ON_AN_AXIS
    ]
    if numbers:
        return max(numbers, key=lambda key: (key == RATE, len(values[key])))
    return next(iter(values), None) if must else None


def completed(roles: Roles, all_keys: Sequence[Keys], by_tensor: bool, is_open: bool) -> Roles:
    """Problems and tensors always get a role. Other keys do only if the user left them all `is_open`."""
    values = varying(all_keys)

    on_axis = len(values.get(roles.x, ()))
    zipped = [
        key
        for key in values
        if len(values[key]) == on_axis <= MOST_ZIPPED and is_decided_by(key, [roles.x], all_keys)
    ]

    def waiting() -> list[str]:
        """The keys that still tell settings apart, names first."""
        free = [key for key in values if key not in (roles.x, *zipped)]
        free = [key for key in free if not is_decided_by(key, roles.coded, all_keys)]
        return sorted(free, key=lambda key: all(map(is_number, values[key])))

    roles = replace(roles, facet=roles.facet or next((key for key in waiting() if key in PROBLEM_KEYS), None))
    if by_tensor and TENSOR not in roles.keys:
        free = next((name for name in ("color", "facet", "style") if not getattr(roles, name)), None)
        roles = replace(roles, **{free: TENSOR}) if free else roles
    if not is_open:
        return roles
    roles = replace(roles, color=roles.color or next(iter(waiting()), None))
    few = [key for key in waiting() if len(values[key]) <= _MOST_FACETS]
    if roles.x in OVER_TRAINING:  # curves say most where each is tuned, so numbers are left at their best
        few = [key for key in few if not all(map(is_number, values[key]))]
    if few and not roles.facet:
        roles = replace(roles, facet=few.pop(0))
    return replace(
        roles, style=roles.style or next((key for key in few if len(values[key]) <= _MOST_STYLES), None)
    )
