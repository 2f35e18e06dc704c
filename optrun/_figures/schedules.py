"""The figure of `optrun plot`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from optrun._figures import layout, style, ticks
from optrun._figures.labels import axis_label

_WIDTH = 8  # inches
_WARMUP_END: dict[str, Any] = {"marker": "o", "markerfacecolor": "white", "linestyle": "none", "zorder": 3}
_CUT: dict[str, Any] = {"marker": "v", "linestyle": "none", "zorder": 3}


@dataclass
class Drawn:
    label: str
    rates: list[float]
    warmup: int
    cuts: list[int] = field(default_factory=list)  # the first step of each lowered rate
    metric_title: str = ""
    observed: dict[int, float] = field(default_factory=dict)
    varied: dict[str, np.ndarray] = field(default_factory=dict)  # the optimizer's options, at each step


@style.styled
def schedule_figure(curves: Sequence[Drawn], yscale: str, title: str = "") -> Figure:
    titles = list(dict.fromkeys(each.metric_title for each in curves if each.observed))
    keys = list(dict.fromkeys(key for each in curves for key in each.varied))
    heights = [2.6] + [1.3] * len(keys) + [1] * len(titles)
    width = next(iter(style.ASKED_SIZE.get()), _WIDTH)
    figure = layout.new_figure(width, (3.6 + 1.7 * len(keys) + 1.3 * len(titles)) * min(1, width / 6))
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    panel_of = dict(zip([*keys, *titles], panels[1:], strict=True))
    for key in keys:
        panel_of[key].set_title(style.clip(key))
    entries, explained, usual = [], set(), style.setting("lines.linewidth")
    for index, curve in enumerate(curves):
        look, rates = style.line_style(index), np.array(curve.rates)
        # In a small plot, later curves are thinner, so that those they cover still show.
        thickness = 1.3 if len(curves) > 4 else 1.1 + 0.4 * (len(curves) - 1 - index)
        line = look | {
            "linewidth": thickness * usual,
            "drawstyle": "steps-post" if len(rates) <= 100 else "default",
            "marker": "." if len(rates) == 1 else None,
        }
        panels[0].plot(rates, **line)
        for key, values in curve.varied.items():
            panel_of[key].plot(values, **line)
        entries.append((curve.label, look | {"linewidth": 1.4 * usual}))
        if 0 < curve.warmup < len(rates):
            panels[0].plot(curve.warmup, rates[curve.warmup], color=look["color"], **_WARMUP_END)
        panels[0].plot(curve.cuts, rates[curve.cuts], color=look["color"], **_CUT)
        if curve.observed:
            axes = panel_of[curve.metric_title]
            if curve.metric_title not in explained:
                axes.plot(
                    list(curve.observed), list(curve.observed.values()), ".-", color="#666666", linewidth=1
                )
                axes.set_title(style.clip(curve.metric_title, 95))
                explained.add(curve.metric_title)
            causes = [cut - 1 for cut in curve.cuts]
            axes.plot(causes, [curve.observed[step] for step in causes], color=look["color"], **_CUT)
    panels[0].set(
        title=axis_label("lr"), yscale=yscale if any(max(each.rates) > 0 for each in curves) else "linear"
    )
    if panels[0].get_yscale() == "linear":
        panels[0].set_ylim(bottom=-0.03 * panels[0].get_ylim()[1])
    ticks.label_axis(panels[0].yaxis)
    ticks.label_steps(panels[-1])
    if any(each.warmup for each in curves):
        entries.append(("end of warmup", _WARMUP_END | {"color": "#444444"}))
    if any(each.cuts for each in curves):
        entries.append(("plateau cut", _CUT | {"color": "#444444"}))
    layout.caption(figure, title, entries)
    return figure
