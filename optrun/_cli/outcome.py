"""Prints a folder's results."""

from collections import Counter

from optrun._analysis.keys import describe
from optrun._analysis.results import Results
from optrun._cli.terminal import out, say, say_error, show_table
from optrun._report.conclusion import Conclusion, conclusion_of
from optrun._report.warnings import about_divergence
from optrun._store.summary import Status
from optrun._store.trial import Trial

_MOST_TRACEBACKS = 3
_MOST_COMMANDS = 8


def show_results(results: Results) -> int:
    """Return the exit status that these results call for."""
    folder, trials = results.folder, results.trials
    say()
    for name, workload in results.workloads.items():
        say(name, "bold")
        show_conclusion(conclusion_of(workload))
    show_conclusion(conclusion := conclusion_of(results))
    for caveat in folder.plan.caveats:
        say(caveat, "yellow")
    counts = Counter(trial.status for trial in trials)
    if len(trials) > 1 and counts[Status.COMPLETED] < len(trials):
        say(", ".join(f"{count:,} {status}" for status, count in counts.items()), label="Trials: ")
    if folder.plan.reuse:
        reused = sum(bool(trial.summary.reused_from) for trial in trials)
        say(f"{reused:,} of {len(trials):,} trials, from {', '.join(folder.plan.reuse)}", label="Reused: ")
    for cause in about_divergence(trials):
        say(cause, "yellow")
    if folder.is_done and not folder.is_trained:
        lost = "Some trials have lost their results, so the best may be another."
        say(f"{lost} optrun resume repairs that.", "yellow")
    _show_failures([trial for trial in trials if trial.status is Status.FAILED])
    say(str(folder.path), label="Output: ")
    if figures := sorted(folder.path.glob("*.png"), key=lambda path: (path.name != "curves.png", path.name)):
        say(", ".join(map(str, figures)), label="Figures: " if len(figures) > 1 else "Figure: ")
    _show_commands(conclusion.best, "Repeat the best" if len(trials) > 1 else "Repeat")
    if conclusion.sentences:
        say()
    for sentence in conclusion.sentences:
        say(sentence, "bold")
    return int(counts[Status.FAILED] > 0 or counts[Status.COMPLETED] == 0)


def show_conclusion(conclusion: Conclusion) -> None:
    tables = conclusion.tables
    if out.is_terminal:
        tables = [part for table in tables for part in table.split(out.width)]
    for index, table in enumerate(tables):
        if index:
            say()
        show_table(table.header, table.rows(), table.text_columns, table.marked)
    if notes := [table.note for table in conclusion.tables if table.note]:
        say(" ".join(notes), "dim")
    for warning in conclusion.warnings:
        say(warning, "yellow")
    say()


def _show_commands(by_scale: dict[str, str], label: str) -> None:
    for scale, command in list(by_scale.items())[:_MOST_COMMANDS]:
        say(command, label=f"{label} for {scale}: " if scale else f"{label}: ")
    if len(by_scale) > _MOST_COMMANDS:
        say(f"optrun report has the commands for the other {len(by_scale) - _MOST_COMMANDS:,}.", "dim")


def _show_failures(failed: list[Trial]) -> None:
    shown = set[str | None]()
    for trial in failed:
        cause, path = trial.summary.error, trial.path / "traceback.txt"
        say_error(f"{cause} ({path})", label=f"Trial {trial.number} failed: ")
        if len(shown) < _MOST_TRACEBACKS and cause not in shown and path.exists():
            shown.add(cause)
            if trial.keys:
                say_error(f"With {describe(trial.keys)}:", label="")
            say_error(path.read_text(encoding="utf-8", errors="replace").rstrip(), label="")
