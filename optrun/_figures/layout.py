"""Places panels, title, legend and notes, so that they fit a figure of any width."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from optrun._figures import style, ticks

Entry = tuple[str, dict[str, Any]]  # of a legend: its label, and the look of its line
_MARGIN = 0.05  # inches
_LINE_SPACING = 1.25
_ASPECT = 0.7  # of a panel whose width is asked for
_LOWEST_FIGURE = 1.6  # inches, without its legend
# In sizes of the font:
_USUAL_ROW, _LOWEST_ROW = 12, 7.5  # the height of a panel with its labels
_BESIDE_A_PANEL = 3  # its ticks and their labels
_HANDLE, _AFTER_HANDLE, _BETWEEN_COLUMNS = 2.0, 0.5, 1.2


def new_figure(width: float, height: float) -> Figure:
    figure = Figure((width, height), layout="constrained")
    FigureCanvasAgg(figure)  # which measures text
    return figure


def columns_that_fit(wanted: int, narrowest: float) -> int:
    """`narrowest` is a panel's width in inches."""
    size = style.ASKED_SIZE.get()
    return min(wanted, max(1, int(size[0] / narrowest))) if size else wanted


def grid_of(
    count: int, columns: int = 3, size: tuple[float, float] = (3.9, 3.1), narrowest: float = 1.6
) -> tuple[Figure, list[Axes]]:
    """Each panel has `size` in inches, unless a size is asked for."""
    columns = columns_that_fit(min(count, columns), narrowest)
    rows = math.ceil(count / columns)
    width, height = max(size[0] * columns, 6), size[1]
    if asked := style.ASKED_SIZE.get():
        width = asked[0]
        height = min(size[1], max(_inches(_USUAL_ROW), width / columns * _ASPECT, _LOWEST_FIGURE / rows))
    figure = new_figure(width, height * rows)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def bar_aspect(axes: Any) -> int:
    """Of a colour bar beside all the rows, so that it is as wide however many there are."""
    return 22 * axes.get_gridspec().nrows


def caption(
    figure: Figure, title: str = "", entries: Sequence[Entry] = (), notes: Sequence[str] = ()
) -> None:
    """The last call on a figure. It grows to hold these, unless its height is asked for and has room."""
    (width, height), font = figure.get_size_inches(), style.setting("font.size")
    room, title_font = width - 2 * _MARGIN, style.setting("axes.titlesize") * 1.1
    heading = _wrapped(style.clip(title, 200), room, title_font)
    footing = _wrapped(style.clip(" ".join(notes), 600), room, font * 0.9)
    legend = _add_legend(figure, entries, room) if entries else None
    above, for_notes = _height_of(heading, title_font), _height_of(footing, font * 0.9)
    below = for_notes + (legend.get_window_extent().height / figure.dpi if legend else 0)
    grid: Any = figure.axes[0].get_gridspec()
    taken = above + below + _height_of_slanted_ticks(figure)
    height += taken
    if len(asked := style.ASKED_SIZE.get()) == 2:
        height = max(asked[1], taken + grid.nrows * _inches(_LOWEST_ROW))
    figure.set_size_inches(width, height)
    text: dict[str, Any] = {"linespacing": _LINE_SPACING}
    figure.text(_MARGIN / width, 1 - _MARGIN / height, heading, va="top", size=title_font, **text)
    figure.text(
        _MARGIN / width, _MARGIN / height, footing, va="bottom", size=font * 0.9, color=style.GREY, **text
    )
    if legend:
        legend.set_bbox_to_anchor((0.5, for_notes / height))
    rect = (0, below / height, 1, 1 - (above + below) / height)
    figure.set_layout_engine("constrained", rect=rect, w_pad=_inches(0.45), h_pad=_inches(0.35))
    _fit_labels(figure, width / grid.ncols, (height - taken) / grid.nrows)


def _height_of_slanted_ticks(figure: Figure) -> float:
    """Over all the rows."""
    rows: dict[int, float] = {}
    for axes in figure.axes:
        if (place := axes.get_subplotspec()) and axes.xaxis.get_major_ticks(1)[0].label1.get_rotation():
            heights = [each.get_window_extent().height / figure.dpi for each in axes.get_xticklabels()]
            rows[place.rowspan.start] = max(rows.get(place.rowspan.start, 0), *heights)
    return sum(rows.values())


def _fit_labels(figure: Figure, width: float, height: float) -> None:
    """Within a panel of this size."""
    beside, font = _inches(_BESIDE_A_PANEL), style.setting("font.size")
    for axes in figure.axes:
        taken = beside if axes.yaxis.get_tick_params().get("labelleft") else 0
        axes.set_title(_wrapped(axes.get_title("left"), width - taken, style.setting("axes.titlesize")))
        axes.set_xlabel(_wrapped(axes.get_xlabel(), width - taken, font))
        axes.set_ylabel(_wrapped(axes.get_ylabel(), height - beside, font))
        ticks.fit(axes.xaxis, (width - beside) * style.POINTS)
        ticks.fit(axes.yaxis, (height - beside) * style.POINTS)


def _add_legend(figure: Figure, entries: Sequence[Entry], room: float) -> Legend:
    font, handle = style.setting("font.size"), _inches(_HANDLE + _AFTER_HANDLE)
    labels = [_wrapped(style.clip(label, 80), room - handle, font) for label, _ in entries]
    widths = np.array([handle + _width_of(label, font) for label in labels])

    def fits(columns: int) -> bool:
        gaps = _inches(_BETWEEN_COLUMNS) * (columns - 1)
        return gaps + sum(each.max() for each in np.array_split(widths, columns)) <= room

    most = next(filter(fits, range(min(len(labels), 20), 1, -1)), 1)
    return figure.legend(
        [Line2D([], [], **look) for _, look in entries],
        labels,
        loc="lower center",
        ncols=math.ceil(len(labels) / math.ceil(len(labels) / most)),  # as few as give the same rows
        handlelength=_HANDLE,
        handletextpad=_AFTER_HANDLE,
        columnspacing=_BETWEEN_COLUMNS,
        labelspacing=0.35,
        borderaxespad=0,
    )


def _inches(font_sizes: float) -> float:
    return font_sizes * style.setting("font.size") / style.POINTS


def _width_of(text: str, font: float) -> float:
    properties = FontProperties(size=font)
    widths = (
        text_to_path.get_text_width_height_descent(line, properties, False)[0] for line in text.split("\n")
    )
    return max(widths) / style.POINTS


def _height_of(text: str, font: float) -> float:
    return _MARGIN + len(text.splitlines()) * font * _LINE_SPACING / style.POINTS if text else 0


def _wrapped(text: str, room: float, font: float) -> str:
    wrapped, characters = text, len(text)
    while characters > 4 and (width := _width_of(wrapped, font)) > room:
        characters = min(characters - 1, int(max(map(len, wrapped.split("\n"))) * room / width) + 1)
        wrapped = textwrap.fill(text, max(4, characters))
    return wrapped
