"""Prints a folder's results."""

from collections import Counter
from typing import Any

from optrun._cli.terminal import out, say, say_error, show_table
from optrun._metrics import TRAIN_LOSS
from optrun._results.folder import FINISHED, RunFolder
from optrun._results.table import describe
from optrun._study import reuse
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
    for warning in folder.plan.warnings():
        say(warning, "yellow")
    counts = Counter(summary["status"] for summary in summaries)
    if len(summaries) > 1 and set(counts) != {"completed"}:
        say(", ".join(f"{count:,} {status}" for status, count in counts.items()), label="Trials: ")
    if reused := reuse.account(folder):
        say(reused, label="Reused: ")
    if cause := _why_diverged(folder, summaries):
        say(cause, "yellow")
    if folder.is_done and not set(counts) <= set(FINISHED):
        say(
            "Some trials have lost their results, so the best may be another. optrun resume repairs that.",
            "yellow",
        )
    _show_failures(
        folder, [number for number, summary in enumerate(summaries) if summary["status"] == "failed"]
    )
    say(str(folder.path), label="Output: ")
    _name_figures(folder)
    if conclusion.best:
        say(conclusion.best, label="Repeat the best: " if len(summaries) > 1 else "Repeat: ")
    if conclusion.sentences:
        say()
    for sentence in conclusion.sentences:
        say(sentence, "bold")
    return int(counts["failed"] > 0 or counts["completed"] == 0)


def _name_figures(folder: RunFolder) -> None:
    figures = sorted(folder.path.glob("*.png"), key=lambda path: (path.name != "curves.png", path.name))
    if figures:
        say(", ".join(map(str, figures)), label="Figures: " if len(figures) > 1 else "Figure: ")


def _why_diverged(folder: RunFolder, summaries: list[dict[str, Any]]) -> str:
    from optrun._results.reading import read_curves

    trials = zip(folder.plan.trials, summaries, strict=True)
    diverged = [trial for trial, summary in trials if summary["status"] == "diverged"]
    sentences = []
    if diverged and folder.plan.kind == "run":
        step = summaries[0]["steps"] - 1
        if step or (TRAIN_LOSS.name, "") in read_curves(folder.log_path(0), points=1):
            sentences.append(f"The loss stopped being finite at step {step}. Try a lower optimizer.lr.")
        else:
            sentences.append("The loss is not finite from the start. Check the data, the model and the loss.")
    if any(trial.precision == "float16" for trial in diverged):
        sentences.append(
            "train.precision=float16 overflows above 65,504, which may be the cause. Try bfloat16, or for a "
            "large target, data.standardize_target=true."
        )
    return " ".join(sentences)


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
        cause, path = folder.summary(number).get("error"), folder.trial_path(number) / "traceback.txt"
        label = describe(folder.plan.trials[number].swept)
        say_error(f"{cause} ({path})", label=f"Trial {number} failed: ")
        if len(shown) < _MOST_TRACEBACKS and cause not in shown and path.exists():
            shown.add(cause)
            if label:
                say_error(f"With {label}:", label="")
            say_error(path.read_text(encoding="utf-8", errors="replace").rstrip(), label="")
