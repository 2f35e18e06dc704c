"""Sizes a figure, and wraps its text, so that nothing is cut off at any width. matplotlib places it all."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from optrun._figures import style
from optrun._figures.axes import set_ticks
from optrun._figures.labels import clip

Entry = tuple[str, style.Look]  # a label of the legend, and the look of its line
_MARGIN = 0.05  # inches
_ASPECT = 0.7  # of a panel whose width is asked for
_LOWEST_FIGURE = 1.6  # inches, without its legend
_STACK_WIDTH = 8  # inches
# In sizes of the font:
_USUAL_ROW, _LOWEST_ROW = 12, 7.5  # the height of a panel with its labels
_BESIDE_A_PANEL, _BELOW_A_PANEL = 4, 3  # its ticks and its labels


def columns_that_fit(wanted: int, narrowest: float) -> int:
    """Return how many panels of at least `narrowest` inches go side by side."""
    asked = style.ASKED_SIZE.get()
    return min(wanted, max(1, int(asked[0] / narrowest))) if asked else wanted


def grid_of(
    count: int, columns: int, size: tuple[float, float], narrowest: float = 1.6
) -> tuple[Figure, list[Any]]:
    """Return a figure and its panels. Each has `size` in inches, unless a size is asked for."""
    columns = columns_that_fit(min(count, columns), narrowest)
    rows = math.ceil(count / columns)
    width, height = max(size[0] * columns, 6), size[1]
    if asked := style.ASKED_SIZE.get():
        width = asked[0]
        height = min(size[1], max(_inches(_USUAL_ROW), width / columns * _ASPECT, _LOWEST_FIGURE / rows))
    return _figure_of(count, columns, width, [height] * rows)


def stack_of(heights: Sequence[float]) -> tuple[Figure, list[Any]]:
    """Return a figure with one column of wide panels."""
    width = next(iter(style.ASKED_SIZE.get()), _STACK_WIDTH)
    return _figure_of(len(heights), 1, width, [height * min(1, width / 6) for height in heights])


def _figure_of(count: int, columns: int, width: float, heights: list[float]) -> tuple[Figure, list[Any]]:
    asked = style.ASKED_SIZE.get()
    figure = Figure((width, asked[1] if len(asked) == 2 else sum(heights)))
    figure.set_layout_engine("constrained", w_pad=_inches(0.45), h_pad=_inches(0.35))
    FigureCanvasAgg(figure)  # which measures text
    # The panels and the legend are in a subfigure, or matplotlib would put the legend over the notes.
    inner = figure.add_subfigure(figure.add_gridspec()[0])
    grid = inner.add_gridspec(len(heights), columns, height_ratios=heights)
    return figure, [inner.add_subplot(grid[index]) for index in range(count)]


def add_color_bar(colors: ScalarMappable, all_axes: Sequence[Any], label: str, name: str = "") -> None:
    """Add a bar beside these panels, as wide however many rows they have. `name` is that of its metric."""
    aspect = 22 * len({axes.get_subplotspec().rowspan.start for axes in all_axes})
    bar = all_axes[0].figure.colorbar(colors, ax=list(all_axes), label=label, aspect=aspect, pad=0.015)
    set_ticks(bar.ax.yaxis, name)


def finish(
    figure: Figure,
    title: str = "",
    entries: Sequence[Entry] = (),
    notes: Sequence[str] = (),
    beside: float = _BESIDE_A_PANEL,
) -> None:
    """Add the title, legend and notes. The figure grows by them, unless an asked height has room."""
    style.use_fonts_for(figure, title, *(label for label, _ in entries), *notes)
    (width, height), font = figure.get_size_inches(), style.points_of("font.size")
    room, left = width - 2 * _MARGIN, {"x": _MARGIN / width, "ha": "left"}
    added: list[Any] = [_add_legend(figure, entries, room)] if entries else []
    if title:
        size = 1.1 * style.points_of("axes.titlesize")
        added.append(figure.suptitle(_wrapped(clip(title, 200), room, size), size=size, **left))
    if notes:
        text = _wrapped(clip(" ".join(notes), 900), room, 0.9 * font)
        added.append(figure.supxlabel(text, size=0.9 * font, color=style.GREY, **left))
    grid: Any = figure.axes[0].get_gridspec()
    taken = sum(_height_of(part) + _inches(0.7) for part in added) + _height_of_slanted_ticks(figure)
    if len(style.ASKED_SIZE.get()) == 2:
        height = max(height, taken + grid.nrows * _inches(_LOWEST_ROW))
    else:
        height += taken
    figure.set_figheight(height)
    shares = np.array(grid.get_height_ratios()) / sum(grid.get_height_ratios())
    # Facets share the room for the labels of the y axis.
    labelled = grid.ncols if all(axes.get_ylabel() for axes in figure.axes) else 1
    panel_width = (width - labelled * _inches(beside)) / grid.ncols - _inches(1)
    for axes in figure.axes:
        cell = axes.get_subplotspec()  # a colour bar has none
        _wrap_labels(axes, panel_width, (height - taken) * (shares[cell.rowspan.start] if cell else 1))


def _height_of(artist: Any) -> float:
    return artist.get_window_extent().height / artist.figure.dpi


def _height_of_slanted_ticks(figure: Figure) -> float:
    """Return the sum, over the rows, of the highest slanted label."""
    rows: dict[int, float] = {}
    for axes in figure.axes:
        if (cell := axes.get_subplotspec()) and axes.xaxis.get_major_ticks(1)[0].label1.get_rotation():
            row = cell.rowspan.start
            rows[row] = max(rows.get(row, 0), *map(_height_of, axes.get_xticklabels()))
    return sum(rows.values())


def _wrap_labels(axes: Axes, width: float, height: float) -> None:
    font = style.points_of("font.size")
    axes.set_title(_wrapped(axes.get_title("left"), width, style.points_of("axes.titlesize")))
    axes.set_xlabel(_wrapped(axes.get_xlabel(), width, font))
    axes.set_ylabel(_wrapped(axes.get_ylabel(), height - _inches(_BELOW_A_PANEL), font))


def _add_legend(figure: Figure, entries: Sequence[Entry], room: float) -> Legend:
    """Add a legend with as few rows as fit."""
    font = style.points_of("font.size")
    handle = _inches(style.points_of("legend.handlelength") + style.points_of("legend.handletextpad"))
    labels = [_wrapped(clip(label, 80), room - handle, font) for label, _ in entries]
    widths = np.array([handle + _width_of(label, font) for label in labels])

    def fits(columns: int) -> bool:
        gaps = _inches(style.points_of("legend.columnspacing")) * (columns - 1)
        return gaps + sum(column.max() for column in np.array_split(widths, columns)) <= room

    most_columns = max(filter(fits, range(2, min(len(labels), 20) + 1)), default=1)
    rows = math.ceil(len(labels) / most_columns)
    handles = [Line2D([], [], **look) for _, look in entries]
    return figure.subfigs[0].legend(
        handles, labels, loc="outside lower center", ncols=math.ceil(len(labels) / rows)
    )


def _inches(font_sizes: float) -> float:
    return font_sizes * style.points_of("font.size") / style.POINTS_IN_AN_INCH


def _width_of(text: str, font: float) -> float:
    measure, properties = text_to_path.get_text_width_height_descent, FontProperties(size=font)
    return max(measure(line, properties, False)[0] for line in text.split("\n")) / style.POINTS_IN_AN_INCH


def _wrapped(text: str, room: float, font: float) -> str:
    """Break a text to fit so many inches. matplotlib wraps only at the figure's edge, and only at spaces."""
    wrapped, characters = text, len(text)
    while characters > 4 and (width := _width_of(wrapped, font)) > room:
        characters = min(characters - 1, int(max(map(len, wrapped.split("\n"))) * room / width) + 1)
        wrapped = textwrap.fill(text, max(4, characters))
    return wrapped
