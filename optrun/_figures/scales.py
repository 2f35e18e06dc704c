"""Chooses the scales and limits of a chart's panels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from optrun._figures import style, ticks
from optrun._figures.marks import has_bands
from optrun._figures.points import OVER_TRAINING, UPDATE_RATIO
from optrun._schema.metrics import METRICS

_MARGIN = 0.05
_ABOVE_THE_START = 10  # a loss that grows beyond this many times its first value is cut off
# These end near 0 when the rate does, which would take up a log axis. It leaves out a share of each curve.
_FADING, _LEFT_OUT = ("lr", "update_norm", UPDATE_RATIO), 0.12


def set_x(axes: Axes, name: str, points: pd.DataFrame, scale: str | None) -> dict[str, float] | None:
    """For a key, returns the place of each value."""
    if name not in OVER_TRAINING:
        return ticks.place_values(axes.xaxis, list(points["x"]), scale) if len(points) else {}
    axes.set_xscale(scale or "linear")
    x = points["x"].to_numpy(float)
    if len(x := x[x > 0]):
        axes.update_datalim([(x.min() if scale == "log" else 0, 1), (x.max(), 1)], updatey=False)
    ticks.label_axis(axes.xaxis, is_count=name == "step")
    return None


def set_y(
    panels: Sequence[Axes], name: str, points: pd.DataFrame, are_curves: bool, scale: str | None
) -> None:
    points = points[points["y"].notna()]
    values = points[["y", "low", "high"] if not are_curves or has_bands(points["line"].nunique()) else ["y"]]
    drawn = values.to_numpy(float).ravel()
    if "limit" in points:  # the lowest of each, since it grows without bound as a rate falls
        drawn = np.append(drawn, points.groupby("line")["limit"].min().dropna())
    scale = scale or _scale_for(name, points, drawn, are_curves)
    if scale == "log" and not len(drawn := drawn[drawn > 0]):
        scale = "linear"
    for axes in panels:
        axes.set_yscale(scale)
        axes.autoscale_view(scaley=False)
        if len(drawn):
            axes.set_ylim(_limits(name, points, drawn, are_curves, is_log=scale == "log"))
        ticks.label_axis(axes.yaxis, METRICS.get(name))


def _scale_for(name: str, points: pd.DataFrame, drawn: np.ndarray, are_curves: bool) -> str:
    metric = METRICS.get(name)
    if not len(drawn) or drawn.min() < 0 or (metric and metric.is_share):
        return "linear"
    if are_curves and name == "lr":
        return "log" if style.wants_log(list(points.groupby("line")["y"].max())) else "linear"
    if are_curves and metric:
        return "log"
    positive = drawn[drawn > 0] if are_curves else drawn
    return "log" if style.wants_log(list(positive)) and "limit" not in points else "linear"


def _limits(
    name: str, points: pd.DataFrame, drawn: np.ndarray, are_curves: bool, is_log: bool
) -> tuple[float, float]:
    low, high, lines = drawn.min(), drawn.max(), points.groupby("line")["y"]
    if are_curves and name in METRICS and lines.ngroups > 1 and low > 0:
        # The trials that blow up must not flatten those that learn.
        high = min(high, _ABOVE_THE_START * max(lines.first().min(), low))
    if are_curves and "limit" in points and (limits := points.groupby("line")["limit"].min()).notna().all():
        high = min(high, 3 * limits.max())  # likewise
    if is_log:
        if are_curves and name in _FADING:
            low = max(low, lines.quantile(_LEFT_OUT).min() / 2)
        margin = max((high / low) ** _MARGIN, 1.02)
        return low / margin, high * margin
    if are_curves and name in ("lr", "sharpness"):
        low = min(low, 0)
    margin = _MARGIN * ((high - low) or abs(high) or 1)
    return low - margin if low else 0, high + margin
