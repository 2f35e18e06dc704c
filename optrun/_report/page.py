"""report.html: one file, with its figures, style and script inside it. It reads only the folders."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from optrun._analysis.results import Results
from optrun._base.files import replace_file
from optrun._figures import standard, style, trends, verdicts
from optrun._figures.heat_maps import heat_maps
from optrun._figures.paths import figure_of_paths
from optrun._figures.sensitivity import figure_of_neighbours
from optrun._figures.transfer import figure_of_transfer
from optrun._report import conclusion, provenance
from optrun._report.conclusion import Conclusion
from optrun._report.text_table import TextTable
from optrun._schema.metrics import common_ranking

_CAPTIONS = {
    "overall": "All workloads",
    "verdict": "Final seeds",
    "speedup": "Score against the budget of steps",
    "by": "Against each number of compare.by",
    "transfer": "Result against the rate, at each width",
    "sensitivity": "Sensitivity: one tuned number at a time",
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
    said: Conclusion  # which stands above the figures
    figures: dict[str, Figure | None]
    last_table: TextTable | None = None  # the long one
    provenance: list[TextTable] = field(default_factory=list)
    images: list[tuple[str, str, int]] = field(default_factory=list)  # each a caption, a PNG and its width


def write_report(all_results: Sequence[Results], path: Path) -> list[Path]:
    """Write the page, and each figure as a PDF beside it. Return the paths of the PDFs."""
    sections = [_overview(all_results)] if len(all_results) > 1 else []
    for results in all_results:
        finished = sum(trial.status.is_finished for trial in results.trials)
        progress = f"{finished:,} of {len(results.trials):,} trials finished."
        sections.append(_section(results, str(results.folder.path), f"{results.title}. {progress}"))
        sections[-1].said.warnings += results.folder.plan.caveats
        sections[-1].provenance = provenance.tables(results)
        sections += [_section(part, name, f"{part.title}.") for name, part in results.workloads.items()]
    pdfs = []
    for number, section in enumerate(sections):
        pdfs += _render_figures(section, path.with_stem(f"{path.stem}-{number}") if sections[1:] else path)
    source = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    replace_file(path, jinja2.Template(source, autoescape=True, trim_blocks=True).render(sections=sections))
    return pdfs


def _overview(all_results: Sequence[Results]) -> Section:
    summary = "The best of each sweep, and the candidates of each comparison."
    section = Section("Overview", summary, Conclusion([]), {}, conclusion.pooled_table(all_results))
    if leading := [setting for results in all_results for setting in conclusion.leading_settings(results)]:
        metric = common_ranking(results.ranking.name for results in all_results)
        section.said.tables.append(conclusion.table_of_settings(leading, "Folders", is_pooled=True))
        section.figures["curves"] = standard.curves(leading, metric, "The best of each folder")
    return section


def _section(results: Results, title: str, summary: str) -> Section:
    said = conclusion.conclusion_of(results)
    if results.workloads:
        return Section(title, summary, said, {"overall": verdicts.of_workloads(results.groups)})
    if not results.groups:
        said.tables = []  # the last table has those rows, and all the others
    for trial in results.trials:
        if trial.summary.error:
            said.warnings.append(f"Trial {trial.number} failed: {trial.summary.error}")
    return Section(title, summary, said, _figures_of(results), conclusion.settings_table(results))


def _figures_of(results: Results) -> dict[str, Figure | None]:
    shown, metric = results.shown_settings, results.ranking
    figures = {
        "verdict": verdicts.scores(results.groups),
        "speedup": verdicts.speedups(results.groups),
        "by": trends.against_numbers(results.groups),
        "transfer": figure_of_transfer(results.families, metric),
        "sensitivity": figure_of_neighbours(results.groups),
        "paths": figure_of_paths(shown, may_import=False),
        "curves": standard.curves(shown, metric, results.title),
        **standard.probes(shown, metric, results.title),
    }
    if not results.groups:  # in a tuning all numbers vary at once, so these would show little
        figures["options"] = standard.against_options(results.settings, metric)
        figures["heatmap"] = heat_maps(standard.searches_in(results), metric)
    return figures | {"budget": standard.against_budget(results)}


def _render_figures(section: Section, beside: Path) -> list[Path]:
    """Give a section its images, and write each as a PDF that is named after `beside`. Return the PDFs."""
    pdfs = []
    for name, figure in section.figures.items():
        if figure:
            png = base64.b64encode(style.render(figure, "png")).decode()
            section.images.append((_CAPTIONS[name], png, round(figure.get_figwidth() * _PIXELS_IN_AN_INCH)))
            figure.set_layout_engine("none")  # the PDF keeps the layout that was just found
            pdfs.append(beside.with_name(f"{beside.stem}-{name}.pdf"))
            style.save(figure, pdfs[-1])
    return pdfs
