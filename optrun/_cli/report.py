"""optrun report"""

import glob
from argparse import Namespace
from pathlib import Path

from optrun._analysis.results import results_of
from optrun._base.errors import InputError
from optrun._base.text import command_of, counted
from optrun._cli.outcome import show_conclusion, show_results
from optrun._cli.terminal import say
from optrun._cli.words import FIGURE_TYPES, folders_and_values, path_in, plot_settings
from optrun._report.conclusion import MOST_ROWS, Conclusion, pooled_table
from optrun._schema.settings import TOP
from optrun._store.folder import RunFolder
from optrun._store.runs import check_not_an_input, inputs_of
from optrun._store.trial import trials_in


def main(flags: Namespace) -> int:
    folders, values = folders_and_values("report", flags.words, ("out", "rank_by", "plot.size"))
    rank_by = _checked_ranking(values.pop("rank_by"), folders) if "rank_by" in values else None
    out = _checked_page(path_in(values.pop("out")) if "out" in values else folders[0].path, folders)
    size = plot_settings(values).size or []
    all_results = [results_of(folder, rank_by) for folder in folders]
    for results in all_results:
        say(results.title, "bold")
        show_results(results)
        if not (results.folder.is_done or results.folder.is_part_of_a_sweep):
            command = command_of(["resume", str(results.folder.path)])
            say(command, label="If it is no longer running: ")
        say()
    if len(folders) > 1 and (pooled := pooled_table(all_results, MOST_ROWS)):
        say(pooled.title, "bold")
        show_conclusion(Conclusion([pooled]))
    from optrun._figures import style
    from optrun._report.page import write_report

    out.parent.mkdir(parents=True, exist_ok=True)
    with style.at_size(size[:1]):  # each figure needs a height of its own
        pdfs = write_report(all_results, out)
    say(f"{out}, with {counted(len(pdfs), 'PDF figure')} beside it", label="Report: ")
    return 0


def _checked_ranking(typed: str, folders: list[RunFolder]) -> str:
    name = TOP["rank_by"].check("rank_by", typed.strip("'\""))
    for folder in folders:
        if any(trial.summary.metrics and name not in trial.summary.metrics for trial in trials_in(folder)):
            raise InputError(f"rank_by={name}: a trial of {folder.path} has no {name}.")
    return name


def _checked_page(out: Path, folders: list[RunFolder]) -> Path:
    """Return the path of the page. `out` names it, or its folder."""
    if out.suffix.lower() in FIGURE_TYPES and not out.is_dir():
        command = command_of(["plot", str(folders[0].path), f"out={out}"])
        raise InputError(
            f"out={out}: a report is an .html page, with its figures as PDFs beside it. "
            f"To write one figure: {command}"
        )
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        if out.is_file():
            raise InputError(f"out={out}: expected an .html file or a folder.")
        out /= "report.html"
    for path in (out, *out.parent.glob(f"{glob.escape(out.stem)}-*.pdf")):
        check_not_an_input(path, inputs_of(folders))
    return out
