"""The keys that a figure does not show: each is taken at its best value, and a note says so."""

from collections.abc import Sequence

from optrun._analysis.keys import is_decided_by, keys_in, only, short_key, text_of, varying
from optrun._analysis.pooling import Setting, grouped_by
from optrun._analysis.ranking import ranked
from optrun._figures.labels import keys_label
from optrun._figures.points import OVER_TRAINING
from optrun._figures.roles import MOST_ZIPPED, Roles
from optrun._schema.metrics import Metric

_MOST_NAMED = 4  # best values that a note spells out
_MOSTLY = 0.8  # rounding makes some sampled values equal


def _moving_along(settings: Sequence[Setting], roles: Roles) -> list[str]:
    """Keys that were zipped or sampled with the one on the axis, so that no point has a rival to beat."""
    all_keys = [each.keys for each in settings if roles.x in each.keys]
    if len({text_of(each, roles.keys) for each in all_keys}) < _MOSTLY * len(all_keys):
        return []
    hidden = [key for key in varying(all_keys) if key not in roles.keys]
    return [key for key in hidden if not is_decided_by(key, roles.coded, all_keys)]


def sampled_keys(settings: Sequence[Setting], roles: Roles) -> list[str]:
    """No line joins points that differ in these."""
    on_axis = varying(each.keys for each in settings).get(roles.x, ())
    is_tuning = any(each.planned.phase == "tune" for each in settings)
    return _moving_along(settings, roles) if is_tuning or len(on_axis) > MOST_ZIPPED else []


def best_of(settings: Sequence[Setting], roles: Roles, ranking: Metric) -> tuple[list[Setting], list[str]]:
    """The settings to draw, and the notes."""
    are_curves = roles.x in OVER_TRAINING
    groups = grouped_by((each for each in settings if are_curves or roles.x in each.keys), roles.keys)
    best = [ranked(group, ranking)[0] for group in groups]
    hidden = keys_in(varying(each.keys for each in group) for group in groups)
    if sampled_keys(settings, roles) or not hidden:
        moving = _moving_along(settings, roles)
        return list(settings), [f"The points also differ in {_in_short(moving)}."] if moving else []
    chosen = {keys_label(only(each.keys, roles.keys)): keys_label(only(each.keys, hidden)) for each in best}
    by = f"by {ranking.label.lower()}"
    if len(distinct := set(chosen.values())) == 1:
        return best, [f"Best {by}: {distinct.pop()}."]
    if len(chosen) <= _MOST_NAMED:
        parts = [f"{values} for {name}" for name, values in chosen.items() if values]
        return best, [f"Best {by}: {'; '.join(parts)}."]
    return best, [f"Each {'line' if are_curves else 'point'} is at its best {_in_short(hidden)}, {by}."]


def _in_short(keys: Sequence[str]) -> str:
    return " and ".join(short_key(key, keys) for key in keys)
