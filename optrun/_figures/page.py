"""report.html: one file, with its figures, style and script inside it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from optrun._base.files import replace_file
from optrun._figures import style
from optrun._store.grid import Grid

_CAPTIONS = {
    "overall": "All workloads",
    "verdict": "Final seeds",
    "speedup": "Score against the budget of steps",
    "paths": "Paths",
    "curves": "Training curves",
    "probes": "Probes",
    "tensors": "Probes of each tensor",
    "options": "Result against each option",
    "heatmap": "Result against two options",
    "budget": "Best result against the tuning budget",
}


class Table(NamedTuple):
    title: str
    note: str
    grid: Grid
    commands: Sequence[str] = ()  # that repeat each row


@dataclass
class Section:
    title: str
    summary: str
    sentences: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    trials: Table | None = None  # which comes last
    figures: dict[str, Figure] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def write_page(sections: Sequence[Section], path: Path) -> list[Path]:
    pdfs: list[Path] = []
    images: list[list[tuple[str, str, int]]] = []
    for number, section in enumerate(sections):
        images.append([])
        for name, figure in section.figures.items():
            stem = f"{path.stem}-{number}" if len(sections) > 1 else path.stem
            pdfs.append(path.with_name(f"{stem}-{name}.pdf"))
            encoded = base64.b64encode(style.render(figure, "png")).decode()
            images[-1].append((_CAPTIONS[name], encoded, round(figure.get_figwidth() * 96)))
            figure.set_layout_engine("none")  # the PDF keeps the layout that was just found
            style.save(figure, pdfs[-1])
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(
        Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    )
    replace_file(path, template.render(sections=zip(sections, images, strict=True), title=sections[0].title))
    return pdfs
