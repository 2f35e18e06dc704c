"""The lines, bands and points inside a panel. Each function returns what the legend must explain."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from optrun._analysis.keys import Keys, is_number
from optrun._base.text import show
from optrun._figures import style
from optrun._figures.coding import Coding
from optrun._figures.labels import keys_label
from optrun._figures.points import Panel
from optrun._schema.metrics import METRICS

Entries = dict[str, dict[str, Any]]
DIVERGED: dict[str, Any] = {"marker": "x", "linestyle": "none", "color": "#B00020"}
_COLLAPSED = DIVERGED | {"marker": "o", "markerfacecolor": "none"}
_LIMIT: dict[str, Any] = {"linestyle": (0, (1.5, 1.5)), "marker": None}
_MOST_BANDS = 16
_MOST_LINES = 40  # between points
_FLATTENING = 2  # times the range of the other scores
_MANY_POINTS = 200
_DODGE = 0.5  # the share of a name's place over which its points are spread


def draw_curves(axes: Axes, points: pd.DataFrame, coding: Coding, best: Keys | None) -> Entries:
    entries, lines = Entries(), points.groupby("line").indices
    columns = {name: points[name].to_numpy() for name in points}
    for rows in lines.values():
        line = {name: each[rows] for name, each in columns.items()}
        look = coding.look(keys := line["keys"][0])
        look["marker"] = look["marker"] if len(rows) == 1 else None
        if best and keys == best:
            look |= {"color": "black", "linewidth": 1.2 * style.setting("lines.linewidth"), "zorder": 3}
            entries[f"best: {keys_label(best)}"] = look
        elif not has_bands(len(lines)):
            look["linewidth"] *= 0.6
        axes.plot(line["x"], line["y"], **look)
        if has_bands(len(lines)) and line["seeds"].max() > 1:
            axes.fill_between(
                line["x"],
                line["low"],
                line["high"],
                color=look["color"],
                alpha=min(0.18, 1 / len(lines)),
                linewidth=0,
            )
        if np.isfinite(line.get("limit", np.nan)).any():
            thin: dict[str, Any] = {"linewidth": 0.8 * style.setting("lines.linewidth")}
            axes.plot(line["x"], line["limit"], **look | _LIMIT | thin)
            entries["2/lr"] = _LIMIT | thin | {"color": style.GREY}
    return entries


def has_bands(lines: int) -> bool:
    return lines <= _MOST_BANDS


def leaves_off_collapsed(points: pd.DataFrame, name: str) -> bool:
    """Where their scores would flatten the differences between the others."""
    scores = points["y"].dropna()
    others = scores[~points["collapsed"].astype(bool)]
    return name in METRICS and len(others) > 0 and np.ptp(scores) > _FLATTENING * np.ptp(others)


def draw_finals(
    axes: Axes, panel: Panel, places: Mapping[str, float], coding: Coding, leaves_off: bool
) -> Entries:
    points = panel.points.assign(place=[places[show(each)] for each in panel.points["x"]])
    points = points.sort_values("place", kind="stable")
    is_ordered = all(is_number(each) or isinstance(each, list) for each in points["x"])
    if not is_ordered:
        lines = points.groupby("place")["line"]
        points["place"] += _DODGE * ((lines.rank() - 0.5) / lines.transform("size") - 0.5)
    is_collapsed = points["collapsed"].astype(bool) & leaves_off
    scored = points[points["y"].notna() & ~is_collapsed]
    looks = [coding.look(keys, on_axis=panel.x) for keys in scored["keys"]]
    if is_ordered:
        _join(axes, scored, looks)
    _scatter(axes, scored, looks)
    entries = Entries()
    worst_edge = 0.025 if panel.y in METRICS and METRICS[panel.y].higher_is_better else 0.975
    for label, look, is_lost in (
        ("diverged", DIVERGED, points["diverged"]),
        ("collapsed", _COLLAPSED, is_collapsed),
    ):
        if is_lost.any():
            _mark_edge(axes, points[is_lost.astype(bool)], worst_edge, look, coding)
            entries[label] = look | {"color": style.GREY}
    return entries


def _mark_edge(axes: Axes, points: pd.DataFrame, edge: float, look: dict[str, Any], coding: Coding) -> None:
    by_color: dict[Any, list[float]] = {}
    for keys, place in zip(points["keys"], points["place"], strict=True):
        by_color.setdefault(coding.hue(keys), []).append(place)
    for color, places in by_color.items():
        own: dict[str, Any] = look | {"color": color, "transform": axes.get_xaxis_transform()}
        axes.plot(places, [edge] * len(places), **own)


def _join(axes: Axes, points: pd.DataFrame, looks: list[dict[str, Any]]) -> None:
    lines = [rows for rows in points.groupby("line").indices.values() if len(rows) > 1]
    for rows in lines if len(lines) <= _MOST_LINES else ():
        look: dict[str, Any] = looks[rows[0]] | {"marker": None, "zorder": 1}
        last = looks[rows[-1]]
        # Where the key on the axis is also coded, its points differ, and the line between them is plain.
        if look["color"] != last["color"]:
            look["color"] = "#BBBBBB"
        if look["linestyle"] != last["linestyle"]:
            look["linestyle"] = "-"
        axes.plot(points["place"].iloc[rows], points["y"].iloc[rows], **look)


def _scatter(axes: Axes, points: pd.DataFrame, looks: list[dict[str, Any]]) -> None:
    x, y = points["place"].to_numpy(), points["y"].to_numpy()
    shrink = 0.6 if len(points) > _MANY_POINTS else 1
    if (points["seeds"] > 1).any():
        width = 0.7 * style.setting("lines.linewidth")
        axes.vlines(x, points["low"], points["high"], [each["color"] for each in looks], linewidth=width)
    for marker in dict.fromkeys(each["marker"] for each in looks):
        rows = [row for row, each in enumerate(looks) if each["marker"] == marker]
        sizes = [(shrink * looks[row]["markersize"]) ** 2 for row in rows]
        colors = [looks[row]["color"] for row in rows]
        axes.scatter(x[rows], y[rows], sizes, color=colors, marker=marker, linewidths=0, zorder=2)
