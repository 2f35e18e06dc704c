"""optrun report"""

import glob
import shlex
from argparse import Namespace

from optrun._base.errors import InputError
from optrun._cli.outcome import show_conclusion, show_results
from optrun._cli.terminal import counted, say
from optrun._cli.words import folders_and_values, path_in, plot_settings
from optrun._schema.settings import TOP
from optrun._store.folder import RunFolder
from optrun._store.overwriting import check_not_an_input, inputs_of
from optrun._store.plan import title_of
from optrun._study import pooling
from optrun._study.kinds import study_of
from optrun._study.study import Conclusion

_MOST_POOLED = 64
_FIGURE_TYPES = (".pdf", ".png", ".svg")


def _ranked_by(folder: RunFolder, name: str) -> RunFolder:
    TOP["rank_by"].check("rank_by", name)
    summaries = map(folder.summary, range(len(folder.plan.trials)))
    if any(each.status == "completed" and each.metrics.get(name) is None for each in summaries):
        raise InputError(f"rank_by={name}: a trial of {folder.path} has no {name}.")
    return study_of(folder).ranked_by(name)


def _show_pooled(folders: list[RunFolder]) -> None:
    if len(folders) < 2 or not (settings := pooling.pooled(folders)):
        return
    say("Pooled", "bold")
    grids, more = [pooling.grid_of(settings[:_MOST_POOLED])], len(settings) - _MOST_POOLED
    legend = f"{pooling.LEGEND} {more:,} more are in the report." if more > 0 else pooling.LEGEND
    show_conclusion(Conclusion(grids, grids, legend, best=None))


def main(flags: Namespace) -> int:
    folders, values = folders_and_values("report", flags.words, ("out", "rank_by", "plot.size"))
    if "rank_by" in values:
        folders = [_ranked_by(folder, values["rank_by"].strip("'\"")) for folder in folders]
    size = plot_settings({key: text for key, text in values.items() if key == "plot.size"}).size or []
    out = path_in(values["out"]) if "out" in values else folders[0].path
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        if out.suffix.lower() in _FIGURE_TYPES and not out.is_dir():
            command = shlex.join(["optrun", "plot", str(folders[0].path), f"out={out}"])
            raise InputError(
                f"out={out}: a report is an .html page, with its figures as PDFs beside it. "
                f"To write one figure: {command}"
            )
        if out.is_file():
            raise InputError(f"out={out}: expected an .html file or a folder.")
        out /= "report.html"
    for path in (out, *out.parent.glob(f"{glob.escape(out.stem)}-*.pdf")):
        check_not_an_input(path, inputs_of(folders))
    for folder in folders:
        say(title_of(folder.plan.trials), "bold")
        show_results(folder)
        if not (folder.is_done or folder.is_part_of_a_sweep):
            say(shlex.join(["optrun", "resume", str(folder.path)]), label="If it is no longer running: ")
        say()
    _show_pooled(folders)
    from optrun._figures import style
    from optrun._study.report import write_report

    out.parent.mkdir(parents=True, exist_ok=True)
    with style.at_size(size[:1]):  # each figure needs a height of its own
        pdfs = write_report(folders, out)
    say(f"{out}, with {counted(len(pdfs), 'PDF figure')} beside it", label="Report: ")
    return 0
