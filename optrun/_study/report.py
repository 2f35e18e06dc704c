"""What a report says of each folder. It reads the folders and nothing else."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from optrun._figures import search, training
from optrun._figures.page import Section, write_page
from optrun._files import replace_file
from optrun._metrics import METRICS, common_ranking
from optrun._results.folder import FINISHED, RunFolder
from optrun._results.table import describe, ranked, ranking_grid, settings_of
from optrun._study import verdict
from optrun._study.compare import shown_settings


def write_verdict(folder: RunFolder) -> None:
    candidates = verdict.read_candidates(folder)
    grid = verdict.verdict_grid(candidates, METRICS[folder.plan.comparison["metric"]])
    replace_file(folder.path / "comparison.csv", verdict.verdict_csv(candidates))
    replace_file(folder.path / "comparison.md", verdict.to_markdown(grid))
    replace_file(folder.path / "comparison.tex", verdict.to_latex(grid))


def _section(folder: RunFolder) -> Section:
    plan, settings = folder.plan, settings_of(folder)
    metric, title = plan.ranking, plan.title()
    finished = sum(each.count(status) for each in settings for status in FINISHED)
    section = Section(str(folder.path), f"{title}. {finished:,} of {len(plan.trials):,} trials finished.")
    searches = {"": settings}
    if plan.kind == "comparison":
        candidates, scored = verdict.read_candidates(folder), METRICS[plan.comparison["metric"]]
        commands = [each.final.command if each.final else "" for each in candidates]
        section.tables.append(
            ("Verdict", verdict.legend(folder), verdict.verdict_grid(candidates, scored), commands)
        )
        section.warnings += [text for each in candidates for text in each.warnings()]
        if scores := [
            (describe(each.keys), each.scores, each.judgement.score)
            for each in candidates
            if each.scores and each.judgement
        ]:
            section.figures["verdict"] = search.intervals(
                [(label, values, each.low, each.high) for label, values, each in scores], scored
            )
        section.figures["curves"] = training.curves(shown_settings(folder), metric, title)
        # In the order of the curves, so that a candidate has one colour throughout.
        in_order = sorted(candidates, key=lambda each: each.tuning[0].trials[0])
        searches = {describe(each.keys): each.tuning for each in in_order}
    else:
        section.figures["curves"] = training.curves(settings, metric, title)
    tried = [setting for each in searches.values() for setting in each]
    drawn = {
        "options": search.against_options(tried, metric),
        "heatmap": search.heat_maps(searches, metric),
        "budget": search.against_budget(searches, metric),
    }
    section.figures |= {name: figure for name, figure in drawn.items() if figure}
    order = ranked(settings, metric)
    section.tables.append(
        ("Trials", f"Ranked by {metric.name}.", ranking_grid(order), [each.command for each in order])
    )
    for setting in settings:
        errors = zip(setting.trials, (each.get("error") for each in setting.summaries), strict=True)
        section.warnings += [f"Trial {trial} failed: {error}" for trial, error in errors if error]
    return section


def _overview(folders: Sequence[RunFolder]) -> Section:
    best = [
        replace(ranked(settings_of(each), each.plan.ranking)[0], swept={"folder": str(each.path)})
        for each in folders
    ]
    metric = common_ranking(each.plan.rank_by for each in folders)
    section, order = Section("Overview", "The best setting of each folder."), ranked(best, metric)
    section.figures["curves"] = training.curves(best, metric, "The best of each folder")
    section.tables.append(
        ("Folders", f"Ranked by {metric.name}.", ranking_grid(order), [each.command for each in order])
    )
    return section


def write_report(folders: Sequence[RunFolder], path: Path) -> list[Path]:
    """Write the page, and each figure as a PDF beside it. Returns the PDFs' paths."""
    sections = [_overview(folders)] if len(folders) > 1 else []
    return write_page([*sections, *map(_section, folders)], path)
