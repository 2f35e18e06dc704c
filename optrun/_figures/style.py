"""The look that all figures share, and how they are saved."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from optrun._base.files import replace_file

Look = dict[str, Any]  # matplotlib's options for a line and its markers
# Colour-blind readers can tell these apart, so they come first.
_OKABE_ITO = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
COLORS = (*_OKABE_ITO, "#5D3A9B", "#8C613C", "#777777", "#A6B000")
POINTS_IN_AN_INCH = 72
GREY = "#666666"
_SETTINGS: Any = {
    "text.parse_math": False,  # a $ in the user's text is a dollar sign
    "text.usetex": False,
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "lines.linewidth": 1.4,
    "lines.markersize": 5,
    "figure.dpi": 130,
    "savefig.dpi": "figure",
    "text.hinting": "none",  # so that text has the width that was measured, at any resolution
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # a fixed place saves measuring every tick label
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "legend.handlelength": 2.0,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.35,
    "legend.borderaxespad": 0.4,
    "legend.borderpad": 0,
    "pdf.fonttype": 42,
    "svg.hashsalt": "optrun",
}
# For a column of a paper, where a figure is printed at its own size.
_NARROW_INCHES = 5
_NARROW = {
    "font.size": 7,
    "axes.titlesize": 7,
    "lines.linewidth": 1.0,
    "lines.markersize": 3,
    "figure.dpi": 300,
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "grid.linewidth": 0.5,
    **{f"{axis}tick.major.{name}": 2 for axis in "xy" for name in ("size", "pad")},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}
ASKED_SIZE = ContextVar[Sequence[float]]("size", default=())  # nothing, a width, or a width and a height
_Item = TypeVar("_Item")


@contextmanager
def at_size(inches: Sequence[float] | None) -> Iterator[None]:
    """Give this size to all the figures that are drawn and saved inside."""
    token = ASKED_SIZE.set(inches or ())
    try:
        yield
    finally:
        ASKED_SIZE.reset(token)


@contextmanager
def _in_style() -> Iterator[None]:
    size = ASKED_SIZE.get()
    settings = _SETTINGS | _NARROW if size and size[0] < _NARROW_INCHES else _SETTINGS
    # matplotlib warns of each glyph that it lacks, whenever it measures or draws it.
    with matplotlib.rc_context(settings), warnings.catch_warnings(action="ignore"):
        yield


styled = _in_style()  # a decorator. It leaves the settings of the surrounding program as they were


def points_of(name: Any) -> float:
    """Return one of matplotlib's sizes, which depend on the width of the figure."""
    return matplotlib.rcParams[name]


def evenly_spaced(items: Sequence[_Item], most: int) -> list[_Item]:
    """Return the items to draw, if there is room for only `most`."""
    places = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[round(place)] for place in places]


def use_fonts_for(figure: Figure, *to_come: str) -> None:
    """Back the usual font with installed ones that have the rest of the figure's characters."""
    texts = figure.findobj(Text)
    families, _ = _fonts_for("".join([*to_come, *(text.get_text() for text in texts)]))
    if families != matplotlib.rcParams["font.family"]:
        matplotlib.rcParams["font.family"] = families
        for text in texts:
            text.set_fontfamily(families)


def missing_characters(figure: Figure) -> str:
    _, missing = _fonts_for("".join(text.get_text() for text in figure.findobj(Text)))
    return "".join(sorted(missing))


def _fonts_for(text: str) -> tuple[list[str], set[str]]:
    """Return the font families that draw a text, and the characters that no installed font has."""
    families = list(matplotlib.rcParams["font.family"])
    missing = {character for character in text if character.isprintable()}
    missing -= _characters_in(font_manager.findfont(font_manager.FontProperties()), missing)
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name) if missing else ():
        # The last resort of matplotlib has a box for every character.
        is_regular = font.style == "normal" and font.weight in (400, 500) and "Last Resort" not in font.name
        if is_regular and (found := _characters_in(font.fname, missing)):
            logging.getLogger(font_manager.__name__).setLevel(logging.ERROR)  # it objects to a weight of 500
            families.append(font.name)
            missing -= found
    return families, missing


def _characters_in(font_file: str, characters: set[str]) -> set[str]:
    with suppress(OSError, RuntimeError):  # the font was removed, or cannot be read
        font = font_manager.get_font(font_file)
        return {character for character in characters if font.get_char_index(ord(character))}
    return set()


@styled
def render(figure: Figure, file_type: str) -> bytes:
    if file_type == "png":
        return _png_of(figure)
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}[file_type]
    figure.savefig(content := io.BytesIO(), format=file_type, metadata=undated)
    return content.getvalue()


def _png_of(figure: Figure) -> bytes:
    """Draw it once, since every run waits for this. `savefig` would first draw it just to lay it out."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine("none")
    content = io.BytesIO()
    FigureCanvasAgg(figure).print_png(content, pil_kwargs={"compress_level": 3})  # faster, and hardly larger
    figure.set_layout_engine(engine)
    return content.getvalue()


def save(figure: Figure, path: Path) -> None:
    replace_file(path, render(figure, path.suffix[1:].lower()))
