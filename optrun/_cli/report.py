"""optrun report"""

from argparse import Namespace
from pathlib import Path

from optrun._cli.outcome import show_results
from optrun._cli.terminal import counted, say
from optrun._errors import InputError
from optrun._results.folder import RunFolder


def main(flags: Namespace) -> int:
    outs = [word for word in flags.words if word.startswith("out=") and not Path(word).is_dir()]
    folders = [RunFolder.open(Path(word)) for word in flags.words if word not in outs]
    if not folders:
        raise InputError("optrun report needs a folder, as in: optrun report outputs/RUN")
    out = Path(outs[-1].removeprefix("out=").strip("'\"")).expanduser() if outs else folders[0].path
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        if out.is_file():
            raise InputError(f"out={out}: expected an .html file or a folder.")
        out /= "report.html"
    for folder in folders:
        say(folder.plan.title(), "bold")
        show_results(folder)
        say()
    from optrun._study.report import write_report

    out.parent.mkdir(parents=True, exist_ok=True)
    pdfs = write_report(folders, out)
    say(f"{out}, with {counted(len(pdfs), 'PDF figure')} beside it", label="Report: ")
    return 0
