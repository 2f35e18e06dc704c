"""What a report says of each folder. It reads the folders and nothing else."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from optrun._figures import heat, search, training
from optrun._figures.page import Section, Table, write_page
from optrun._schema.metrics import Metric, common_ranking
from optrun._store.folder import RunFolder
from optrun._store.table import Setting, ranked, ranking_grid, settings_of
from optrun._study import pooling
from optrun._study.kinds import study_of
from optrun._study.study import Study
from optrun._study.terrains import figure_of_paths


def _ranking_table(title: str, settings: Sequence[Setting], metric: Metric) -> Table:
    order = ranked(settings, metric)
    return Table(title, f"Ranked by {metric.name}.", ranking_grid(order), [each.command for each in order])


def _sections(folder: RunFolder) -> list[Section]:
    study, plan = study_of(folder), folder.plan
    finished = sum(folder.summary(number).status.is_finished for number in range(len(plan.trials)))
    whole = _section(
        study, str(folder.path), f"{study.title}. {finished:,} of {len(plan.trials):,} trials finished."
    )
    whole.warnings += plan.caveats
    return [whole, *(_section(part, name, f"{part.title}.") for name, part in study.parts().items())]


def _section(study: Study, heading: str, summary: str) -> Section:
    conclusion = study.conclusion()
    section = Section(heading, summary, conclusion.sentences, study.report_tables())
    section.figures, section.warnings = study.figures(), conclusion.warnings
    if study.parts():
        return section
    folder, settings, metric, title = study.folder, study.settings(), study.ranking, study.title
    searches = study.searches()
    tried = [setting for each in searches.values() for setting in each]
    drawn = {
        "paths": figure_of_paths(folder, study.shown_settings(), may_import=False),
        "curves": training.curves(study.shown_settings(), metric, title),
        **training.probes(study.shown_settings(), metric, title),
        "options": search.against_options(tried, metric),
        "heatmap": heat.heat_maps(searches, metric),
        "budget": search.against_budget(searches, metric, in_order=bool(folder.plan.searches)),
    }
    section.figures |= {name: figure for name, figure in drawn.items() if figure}
    section.trials = _ranking_table("Trials", settings, metric)
    for setting in settings:
        errors = zip(setting.trials, (each.error for each in setting.summaries), strict=True)
        section.warnings += [f"Trial {trial} failed: {error}" for trial, error in errors if error]
    return section


def _overview(folders: Sequence[RunFolder]) -> Section:
    best = [
        replace(ranked(settings_of(each), each.plan.ranking)[0], swept={"folder": str(each.path)})
        for each in folders
    ]
    metric = common_ranking(each.plan.rank_by for each in folders)
    section = Section("Overview", "The best setting of each folder.")
    section.figures["curves"] = training.curves(best, metric, "The best of each folder")
    section.tables.append(_ranking_table("Folders", best, metric))
    if together := pooling.pooled(folders):
        commands = [each.command for each in together]
        section.trials = Table("Pooled", pooling.LEGEND, pooling.grid_of(together), commands)
    return section


def write_report(folders: Sequence[RunFolder], path: Path) -> list[Path]:
    """Write the page, and each figure as a PDF beside it. Returns the PDFs' paths."""
    sections = [_overview(folders)] if len(folders) > 1 else []
    return write_page([*sections, *(each for folder in folders for each in _sections(folder))], path)
