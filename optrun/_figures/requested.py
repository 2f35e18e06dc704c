"""The chart that `optrun plot DIR` asks for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from optrun._analysis.keys import TENSOR, Keys, is_number, only
from optrun._analysis.pooling import Setting
from optrun._base import limits
from optrun._base.errors import InputError, listed, shorten
from optrun._figures import style
from optrun._figures.best import best_of, sampled_keys
from optrun._figures.chart import Chart
from optrun._figures.coding import MOST_STYLES, Coding
from optrun._figures.drawable import Drawable
from optrun._figures.labels import keys_label
from optrun._figures.names import key_named
from optrun._figures.points import OVER_TRAINING, Logs, Panel, against_key, over_training
from optrun._figures.roles import PROBLEM_KEYS, Roles, completed, key_for_an_axis
from optrun._figures.selection import Selection
from optrun._figures.training import about_seeds
from optrun._schema.metrics import METRICS, TRAIN_LOSS, VALIDATION, Metric, common_ranking
from optrun._schema.settings import Plot

_POINTS = 200  # a curve has from this many to twice as many
_CODINGS = ("color", "style", "facet")


@dataclass
class Wish:
    plot: Plot
    typed: Collection[str]  # the keys, as plot.color=null also says something
    tensors: Sequence[str]  # parts of the names of those to draw
    rank_by: str | None


class _Choices(NamedTuple):
    """What was typed, with the rest chosen."""

    roles: Roles
    names: list[str]  # of what the y axes show
    by_tensor: list[str]  # those of them that each tensor has
    ranking: Metric


def chart_for(selection: Selection, wish: Wish) -> Chart:
    named, logs = _named_roles(wish.plot, selection.keys), Logs(_POINTS)
    settings = selection.settings(named.keys)
    roles, names, by_tensor, ranking = _choose(wish, named, settings, Drawable(settings, logs))
    shown, notes = best_of(settings, roles, ranking)
    are_curves = roles.x in OVER_TRAINING
    if are_curves and len(shown) > limits.PLOT_CURVES:
        notes.append(f"These are {limits.PLOT_CURVES} of {len(shown):,} settings.")
        shown = [shown[index] for index in style.evenly_spaced(len(shown), limits.PLOT_CURVES)]
    frames = {name: _points(shown, name, roles, logs, name in by_tensor, wish.tensors) for name in names}
    rows = [_facets(name, frame, roles) for name, frame in frames.items()]
    if (count := sum(map(len, rows))) > limits.PLOT_PANELS:
        raise InputError(f"This plot has {count:,} panels, and the limit is {limits.PLOT_PANELS}.")
    lines = max(panel.points["line"].nunique() for row in rows for panel in row)
    return Chart(
        rows if roles.facet else [[panel for [panel] in rows]],
        _coding([keys for frame in frames.values() for keys in frame["keys"]], roles, wish.plot.labels),
        title=wish.plot.title or ("" if wish.typed else selection.title),
        notes=[*notes, *about_seeds(shown, lines if are_curves else 1), *_about_unfinished(shown)],
        shares_axes=bool(roles.facet) and roles.facet not in PROBLEM_KEYS,
        xscale=wish.plot.xscale,
        yscale=wish.plot.yscale,
    )


def _named_roles(plot: Plot, keys: Sequence[str]) -> Roles:
    words = {role: getattr(plot, role) for role in _CODINGS}
    found = {role: key_named(word, keys, f"plot.{role}=", [TENSOR]) for role, word in words.items() if word}
    return Roles(key_named(plot.x, keys, "plot.x=", OVER_TRAINING) if plot.x else "", **found)


def _choose(wish: Wish, named: Roles, settings: Sequence[Setting], drawable: Drawable) -> _Choices:
    all_keys, names = [each.keys for each in settings], wish.plot.y or []
    for name in names:
        drawable.check(name)
    ranking, wants_tensors = _ranking(settings, wish), TENSOR in named.keys or bool(wish.tensors)
    # With nothing named, a sweep over a number is about its final results. Anything else is about steps.
    must_be_a_key = any(map(drawable.is_only_final, names))
    may_be_a_key = not (names or named.keys or wants_tensors) and TRAIN_LOSS.name in drawable.final
    x = named.x or "step"
    if not named.x and (must_be_a_key or may_be_a_key):
        x = key_for_an_axis(all_keys, must_be_a_key) or x
    if not names and wants_tensors:
        names = drawable.usual_by_tensor()
    if not names:
        names = drawable.usual_curves(ranking) if x in OVER_TRAINING else [ranking.name]
    by_tensor = [name for name in names if drawable.is_by_tensor(name, wants_tensors)]
    is_coded = any(f"plot.{role}" in wish.typed for role in _CODINGS)
    has_candidates = any(each.planned.phase for each in settings)  # among which a figure should not pick
    is_open = not is_coded and (has_candidates or not named.keys)
    roles = completed(replace(named, x=x), all_keys, bool(by_tensor), is_open)
    choices = _Choices(roles, list(dict.fromkeys(names)), by_tensor, ranking)
    _check(choices, wants_tensors, drawable)
    return choices


def _ranking(settings: Sequence[Setting], wish: Wish) -> Metric:
    """The run's own, unless the figure shows another metric of the validation split in its place."""
    if wish.rank_by:
        if not any(each.values(METRICS[wish.rank_by]) for each in settings):
            raise InputError(f"rank_by={wish.rank_by}: no finished trial has that.")
        return METRICS[wish.rank_by]
    own, names = common_ranking(each.planned.rank_by for each in settings), wish.plot.y or []
    return own if own.name in names else next((each for each in VALIDATION if each.name in names), own)


def _check(choices: _Choices, wants_tensors: bool, drawable: Drawable) -> None:
    roles, names, by_tensor, _ = choices
    final = [name for name in names if name in drawable.final and drawable.is_only_final(name)]
    if roles.x in OVER_TRAINING and final:
        raise InputError(f"plot.y={final[0]}: it is measured only at the end, so plot.x must be a swept key.")
    if wants_tensors and not by_tensor:
        advice = (
            f"These have: {listed(drawable.by_tensor)}."
            if drawable.by_tensor
            else "Train with train.probes=[norms]."
        )
        raise InputError(f"{TENSOR}: {', '.join(names)} has no value for each tensor. {advice}")
    if by_tensor and TENSOR not in roles.keys:
        raise InputError(
            f"plot.y={by_tensor[0]}: each tensor has one. Set plot.color, plot.style or plot.facet to tensor."
        )


def _points(
    settings: Sequence[Setting], name: str, roles: Roles, logs: Logs, by_tensor: bool, tensors: Sequence[str]
) -> pd.DataFrame:
    if roles.x in OVER_TRAINING:
        frame = over_training(settings, name, logs, by_tensor, in_seconds=roles.x == "seconds")
    else:
        lines = [*roles.coded, *sampled_keys(settings, roles)]
        frame = against_key(settings, roles.x, name, lines, logs, by_tensor)
    if by_tensor and tensors and len(frame):
        found = list(dict.fromkeys(keys[TENSOR] for keys in frame["keys"]))
        for part in tensors:
            if not any(part in each for each in found):
                raise InputError(f"{TENSOR}={shorten(part)}: it is part of none of {listed(found)}.")
        frame = frame[[any(part in keys[TENSOR] for part in tensors) for keys in frame["keys"]]]
    if not len(frame) or frame["y"].isna().all():
        needs = "has logged it" if roles.x == "step" else "that has it is finished"
        raise InputError(f"plot.y={name}: there is nothing to draw, since no trial {needs}.")
    return frame


def _facets(name: str, frame: pd.DataFrame, roles: Roles) -> list[Panel]:
    if not roles.facet:
        return [Panel(roles.x, name, frame)]
    parts: dict[str, list[int]] = {}
    values = {}
    for row, keys in enumerate(frame["keys"]):
        title = keys_label(only(keys, [roles.facet]))
        parts.setdefault(title, []).append(row)
        values[title] = keys.get(roles.facet)
    titles = sorted(parts, key=values.__getitem__) if all(map(is_number, values.values())) else parts
    return [Panel(roles.x, name, frame.iloc[parts[title]], title) for title in titles]


def _coding(all_keys: Sequence[Keys], roles: Roles, labels: list[str] | None) -> Coding:
    all_keys = list({id(each): each for each in all_keys}.values())
    color, styled = [roles.color] if roles.color else [], [roles.style] if roles.style else []
    coding = Coding(all_keys, color, dashes=styled, color_labels=labels)
    if labels and len(labels) != len(coding.color):
        raise InputError(
            f"plot.labels: expected {len(coding.color)}, one for each colour, and got {len(labels)}."
        )
    if coding.dashes.is_numeric and len(coding.dashes) > len(style.DASHES):
        return Coding(all_keys, color, weight=styled, color_labels=labels)
    if len(coding.dashes) > MOST_STYLES:
        raise InputError(
            f"plot.style={roles.style}: it has {len(coding.dashes):,} values, and there are {MOST_STYLES} "
            "styles. Use plot.color or plot.facet for it."
        )
    return coding


def _about_unfinished(settings: Sequence[Setting]) -> list[str]:
    count = sum(not trial.status.is_finished for setting in settings for trial in setting.trials)
    return [f"Unfinished trials: {count:,}."] if count else []
