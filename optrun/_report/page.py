"""report.html: one file, with its figures, style and script inside it. It reads only the folders."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from optrun._analysis.results import Results
from optrun._base.files import replace_file
from optrun._figures import standard, style, verdicts
from optrun._figures.heat_maps import heat_maps
from optrun._figures.paths import figure_of_paths
from optrun._report.conclusion import (
    conclusion_of,
    leading_settings,
    pooled_table,
    setting_columns,
    settings_table,
)
from optrun._report.text_table import TextTable
from optrun._schema.metrics import common_ranking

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
_PIXELS_IN_AN_INCH = 96  # in CSS


@dataclass
class Section:
    title: str
    summary: str
    sentences: list[str] = field(default_factory=list)
    tables: list[TextTable] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    figures: dict[str, Figure | None] = field(default_factory=dict)
    last_table: TextTable | None = None  # the long one


def write_report(all_results: Sequence[Results], path: Path) -> list[Path]:
    """Write the page, and each figure as a PDF beside it. Return the paths of the PDFs."""
    sections = [_overview(all_results)] if len(all_results) > 1 else []
    for results in all_results:
        finished = sum(trial.status.is_finished for trial in results.trials)
        progress = f"{finished:,} of {len(results.trials):,} trials finished."
        sections.append(_section(results, str(results.folder.path), f"{results.title}. {progress}"))
        sections[-1].warnings += results.folder.plan.caveats
        sections += [_section(own, name, f"{own.title}.") for name, own in results.workloads.items()]
    return _write_page(sections, path)


def _overview(all_results: Sequence[Results]) -> Section:
    section = Section("Overview", "The best of each sweep, and the candidates of each comparison.")
    if leading := [setting for results in all_results for setting in leading_settings(results)]:
        metric = common_ranking(results.ranking.name for results in all_results)
        commands = [setting.command for setting in leading]
        section.tables.append(TextTable(setting_columns(leading, is_pooled=True), "Folders", "", commands))
        section.figures["curves"] = standard.curves(leading, metric, "The best of each folder")
    section.last_table = pooled_table(all_results)
    return section


def _section(results: Results, title: str, summary: str) -> Section:
    conclusion = conclusion_of(results)
    section = Section(title, summary, conclusion.sentences, warnings=conclusion.warnings)
    if results.groups:
        section.tables = conclusion.tables
    if results.workloads:
        section.figures["overall"] = verdicts.of_workloads(results.groups)
        return section
    section.figures, section.last_table = _figures_of(results), settings_table(results)
    for trial in results.trials:
        if trial.summary.error:
            section.warnings.append(f"Trial {trial.number} failed: {trial.summary.error}")
    return section


def _figures_of(results: Results) -> dict[str, Figure | None]:
    shown, searches, metric = results.shown_settings, results.searches, results.ranking
    tried = [setting for settings in searches.values() for setting in settings]
    return {
        "verdict": verdicts.scores(results.groups),
        "speedup": verdicts.speedups(results.groups),
        "paths": figure_of_paths(results.folder, shown, may_import=False),
        "curves": standard.curves(shown, metric, results.title),
        **standard.probes(shown, metric, results.title),
        "options": standard.against_options(tried, metric),
        "heatmap": heat_maps(standard.searches_in(results), metric),
        "budget": standard.against_budget(results),
    }


def _write_page(sections: Sequence[Section], path: Path) -> list[Path]:
    pdfs: list[Path] = []
    images: list[list[tuple[str, str, int]]] = []
    for number, section in enumerate(sections):
        images.append([])
        stem = f"{path.stem}-{number}" if len(sections) > 1 else path.stem
        for name, figure in section.figures.items():
            if figure:
                encoded = base64.b64encode(style.render(figure, "png")).decode()
                images[-1].append(
                    (_CAPTIONS[name], encoded, round(figure.get_figwidth() * _PIXELS_IN_AN_INCH))
                )
                figure.set_layout_engine("none")  # the PDF keeps the layout that was just found
                pdfs.append(path.with_name(f"{stem}-{name}.pdf"))
                style.save(figure, pdfs[-1])
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(
        Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    )
    replace_file(path, template.render(sections=zip(sections, images, strict=True), title=sections[0].title))
    return pdfs
