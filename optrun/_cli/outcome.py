"""Prints a folder's results."""

from collections import Counter

from optrun._cli.terminal import out, say, say_error, show_table
from optrun._metrics import METRICS, RANKINGS
from optrun._results.folder import RunFolder
from optrun._results.table import describe, ranked, ranking_grid, settings_of

_MOST_ROWS = 64


def show_results(folder: RunFolder) -> int:
    """Returns the exit status that these results call for."""
    plan, summaries = folder.plan, [folder.summary(number) for number in range(len(folder.plan.trials))]
    say()
    best = _show_verdict(folder) if plan.kind == "comparison" else _show_ranking(folder)
    counts = Counter(summary["status"] for summary in summaries)
    if len(summaries) > 1 and set(counts) != {"completed"}:
        say(", ".join(f"{count:,} {status}" for status, count in counts.items()), label="Trials: ")
    if plan.kind == "run" and counts["diverged"]:
        say(
            f"The loss stopped being finite at step {summaries[0]['steps'] - 1}. Try a lower optimizer.lr.",
            "yellow",
        )
    _show_failures(
        folder, [number for number, summary in enumerate(summaries) if summary["status"] == "failed"]
    )
    say(str(folder.path), label="Output: ")
    if best:
        say(best, label="Repeat the best: " if len(summaries) > 1 else "Repeat: ")
    return int(counts["failed"] > 0 or counts["completed"] == 0)


def _show_ranking(folder: RunFolder) -> str | None:
    metric = folder.plan.ranking
    order = ranked(settings_of(folder), metric)
    grid = ranking_grid(order[:_MOST_ROWS])
    if out.is_terminal and grid.width() > out.width:
        grid = ranking_grid(order[:_MOST_ROWS], (metric, RANKINGS[metric]))
    show_table(grid.header, grid.rows, grid.text_columns, mark_first=len(order) > 1)
    if len(folder.plan.trials) > 1:
        spread = " ± is the standard deviation over seeds." * any(len(each.trials) > 1 for each in order)
        rest = f" {len(order) - _MOST_ROWS:,} more settings are in results.csv." * (len(order) > _MOST_ROWS)
        say(f"Ranked by {metric.name}.{spread}{rest}", "dim")
    say()
    return None if order[0].mean(metric) is None else order[0].command


def _show_verdict(folder: RunFolder) -> str | None:
    from optrun._study import verdict

    candidates = verdict.read_candidates(folder)
    grid = verdict.verdict_grid(candidates, METRICS[folder.plan.comparison["metric"]])
    if out.is_terminal and grid.width() > out.width:
        # Too narrow for everything, so the settings get a table of their own.
        at = grid.text_columns - 1
        lines = [[*row[:at], *row[at + 1 :]] for row in (grid.header, *grid.rows)]
        show_table(lines[0], lines[1:], at)
        say()
        lines = [[*row[: at - 1], row[at]] for row in (grid.header, *grid.rows)]
        show_table(lines[0], lines[1:], at)
    else:
        show_table(grid.header, grid.rows, grid.text_columns)
    say(verdict.legend(folder), "dim")
    for warning in (text for each in candidates for text in each.warnings()):
        say(warning, "yellow")
    say()
    leader = candidates[0]
    return (
        leader.final.command if leader.final and leader.scores and not folder.plan.comparison["by"] else None
    )


def _show_failures(folder: RunFolder, failed: list[int]) -> None:
    shown = set[object]()
    for number in failed:
        cause, path = folder.summary(number).get("error"), folder.trial_path(number) / "traceback.txt"
        label = describe(folder.plan.trials[number].swept)
        say_error(f"{cause} ({path})", label=f"Trial {number} failed: ")
        if len(shown) < 3 and cause not in shown and path.exists():
            shown.add(cause)
            say_error(
                f"With {label}:\n" * bool(label)
                + path.read_text(encoding="utf-8", errors="replace").rstrip(),
                label="",
            )
