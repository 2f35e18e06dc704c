"""Prints a folder's results."""

from collections import Counter

from optrun._cli.terminal import out, say, say_error, show_table
from optrun._store.folder import RunFolder
from optrun._store.summary import Status
from optrun._store.table import describe
from optrun._study import flags, reuse
from optrun._study.kinds import study_of
from optrun._study.study import Conclusion

_MOST_TRACEBACKS = 3


def show_results(folder: RunFolder) -> int:
    """Returns the exit status that these results call for."""
    summaries = [folder.summary(number) for number in range(len(folder.plan.trials))]
    say()
    study = study_of(folder)
    for name, part in study.parts().items():
        say(name, "bold")
        show_conclusion(part.conclusion())
    show_conclusion(conclusion := study.conclusion())
    for warning in folder.plan.caveats:
        say(warning, "yellow")
    counts = Counter(summary.status for summary in summaries)
    if len(summaries) > 1 and set(counts) != {"completed"}:
        say(", ".join(f"{count:,} {status}" for status, count in counts.items()), label="Trials: ")
    if reused := reuse.account(folder):
        say(reused, label="Reused: ")
    if cause := flags.about_divergence(folder):
        say(cause, "yellow")
    if folder.is_done and not all(status.is_finished for status in counts):
        say(
            "Some trials have lost their results, so the best may be another. optrun resume repairs that.",
            "yellow",
        )
    _show_failures(folder, [number for number, summary in enumerate(summaries) if summary.status == "failed"])
    say(str(folder.path), label="Output: ")
    _name_figures(folder)
    if conclusion.best:
        say(conclusion.best, label="Repeat the best: " if len(summaries) > 1 else "Repeat: ")
    if conclusion.sentences:
        say()
    for sentence in conclusion.sentences:
        say(sentence, "bold")
    return int(counts[Status.FAILED] > 0 or counts[Status.COMPLETED] == 0)


def _name_figures(folder: RunFolder) -> None:
    figures = sorted(folder.path.glob("*.png"), key=lambda path: (path.name != "curves.png", path.name))
    if figures:
        say(", ".join(map(str, figures)), label="Figures: " if len(figures) > 1 else "Figure: ")


def show_conclusion(conclusion: Conclusion) -> None:
    grids = conclusion.grids
    if out.is_terminal and any(each.width() > out.width for each in grids):
        grids = [part for each in conclusion.narrow for part in each.split(out.width)]
    for index, grid in enumerate(grids):
        if index:
            say()
        show_table(grid.header, grid.lined_up().rows, grid.text_columns, conclusion.marks_first)
    if conclusion.legend:
        say(conclusion.legend, "dim")
    for warning in conclusion.warnings:
        say(warning, "yellow")
    say()


def _show_failures(folder: RunFolder, failed: list[int]) -> None:
    shown = set[object]()
    for number in failed:
        cause, path = folder.summary(number).error, folder.trial_path(number) / "traceback.txt"
        label = describe(folder.plan.trials[number].swept)
        say_error(f"{cause} ({path})", label=f"Trial {number} failed: ")
        if len(shown) < _MOST_TRACEBACKS and cause not in shown and path.exists():
            shown.add(cause)
            if label:
                say_error(f"With {label}:", label="")
            say_error(path.read_text(encoding="utf-8", errors="replace").rstrip(), label="")
