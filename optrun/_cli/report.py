"""optrun report"""

import shlex
from argparse import Namespace
from pathlib import Path

from optrun._cli.outcome import show_conclusion, show_results
from optrun._cli.terminal import counted, say
from optrun._errors import InputError
from optrun._results.folder import RunFolder
from optrun._settings import TOP
from optrun._study import pooling
from optrun._study.kinds import study_of
from optrun._study.study import Conclusion

_MOST_POOLED = 64


def _values_of(key: str, words: list[str]) -> list[str]:
    """Takes KEY=VALUE out of the words, unless a folder has that name."""
    found = [word for word in words if word.startswith(f"{key}=") and not Path(word).is_dir()]
    words[:] = [word for word in words if word not in found]
    return [word.removeprefix(f"{key}=").strip("'\"") for word in found]


def _ranked_by(folder: RunFolder, name: str) -> RunFolder:
    TOP["rank_by"].check("rank_by", name)
    summaries = map(folder.summary, range(len(folder.plan.trials)))
    if any(each["status"] == "completed" and each[name] is None for each in summaries):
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
    words = list(flags.words)
    outs, rankings = _values_of("out", words), _values_of("rank_by", words)
    if other := next((word for word in words if "=" in word and not Path(word).exists()), None):
        raise InputError(f"{other}: there is no such folder, and a report takes only out= and rank_by=.")
    folders = [RunFolder.open(Path(word)) for word in words]
    if rankings:
        folders = [_ranked_by(folder, rankings[-1]) for folder in folders]
    if not folders:
        raise InputError("optrun report needs a folder, as in: optrun report outputs/RUN")
    out = Path(outs[-1]).expanduser() if outs else folders[0].path
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        if out.is_file():
            raise InputError(f"out={out}: expected an .html file or a folder.")
        out /= "report.html"
    for folder in folders:
        say(folder.plan.title(), "bold")
        show_results(folder)
        if not (folder.is_done or folder.is_part_of_a_sweep):
            say(shlex.join(["optrun", "resume", str(folder.path)]), label="If it is no longer running: ")
        say()
    _show_pooled(folders)
    from optrun._study.report import write_report

    out.parent.mkdir(parents=True, exist_ok=True)
    pdfs = write_report(folders, out)
    say(f"{out}, with {counted(len(pdfs), 'PDF figure')} beside it", label="Report: ")
    return 0
