"""The tables and figures that a folder gets when its training ends."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optrun._analysis.keys import keys_in
from optrun._analysis.results import Results, results_of
from optrun._analysis.standings import by_workload
from optrun._base.files import replace_file
from optrun._base.text import show, to_csv
from optrun._launch.driver import Listener, Run
from optrun._report import sensitivity
from optrun._report.verdict_tables import comparison_csv, overall_table, verdict_tables
from optrun._schema.metrics import METRICS
from optrun._store.folder import RunFolder
from optrun._store.trial import Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Finisher(Listener):
    """Writes the outputs of a run. The listeners of the terminal and of `optrun.run` extend it."""

    folder: RunFolder | None = None  # once there is one that can be resumed

    def opened(self, run: Run) -> None:
        self.folder = run.folder

    def waiting(self) -> None:
        import_module("optrun._figures.standard")  # matplotlib loads while the workers train

    def finished(self, folder: RunFolder) -> None:
        self.results = results_of(folder)
        write_outputs(self.results)


def write_outputs(results: Results) -> None:
    from optrun._figures import standard, style, trends, verdicts
    from optrun._figures.paths import figure_of_paths
    from optrun._figures.transfer import figure_of_transfer

    path, shown = results.folder.path, results.shown_settings
    for name, text in _table_files(results).items():
        replace_file(path / name, text)
    figures: dict[str, Figure | None] = {"curves": standard.overview(results)}
    if results.workloads:
        figures["overall"] = verdicts.of_workloads(results.groups)
    else:
        figures |= standard.probes(shown, results.ranking, results.title)
        figures["trends"] = trends.against_numbers(results.groups)
    figures["transfer"] = figure_of_transfer(results.families, results.ranking)
    figures["paths"] = figure_of_paths(shown, may_import=True)
    for name, figure in figures.items():
        if figure:
            style.save(figure, path / f"{name}.png")
    if results.groups:
        from optrun._report.page import write_report

        write_report([results], path / "report.html")


def _table_files(results: Results) -> dict[str, str]:
    files = {} if results.folder.plan.kind == "run" else {"results.csv": _results_csv(results.trials)}
    if not results.groups:
        return files
    workloads = by_workload(results.groups).values() or [results.groups]
    tables = [table for groups in workloads for table in verdict_tables(groups)]
    if with_neighbours := [table for groups in workloads for table in sensitivity.tables(groups)]:
        tables += with_neighbours
        files["sensitivity.csv"] = sensitivity.to_csv(results.groups)
    if results.workloads:
        tables.append(overall_table(results.groups))
        files["overall.csv"] = tables[-1].to_csv()
    return files | {
        "comparison.csv": comparison_csv(results.groups),
        "comparison.md": "\n".join(table.to_markdown() for table in tables),
        "comparison.tex": "\n".join(table.to_latex() for table in tables),
    }


def result_rows(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Return the rows of results.csv, as `optrun.run` gives them."""
    names, rows = keys_in(trial.keys for trial in trials), []
    for trial in trials:
        row = {"trial": trial.number, **{name: trial.keys.get(name) for name in names}}
        row |= trial.comparison_keys | {"status": trial.status.value}
        rows.append(row | {name: trial.summary.metrics.get(name) for name in METRICS})
    return rows


def _results_csv(trials: Sequence[Trial]) -> str:
    rows = result_rows(trials)
    for row, trial in zip(rows, trials, strict=True):  # an empty cell is for a key that the trial lacks
        row |= {key: show(None) for key, value in trial.keys.items() if value is None}
    return to_csv([list(rows[0]), *(list(row.values()) for row in rows)])


def lost_tables(results: Results) -> list[str]:
    """Return the names of the tables that are lost or cut short."""
    files = _table_files(results)
    return [name for name, text in files.items() if not _is_whole(results.folder.path / name, text)]


def _is_whole(path: Path, expected: str) -> bool:
    """Count the rows, since another release may have spelt them otherwise, or laid out other tables."""
    content = path.read_bytes() if path.is_file() else b""
    if b"\0" in content:
        return False
    if path.suffix == ".tex":
        return content.rstrip().endswith((rb"\end{tabular}", rb"\end{tabular}}"))
    if path.suffix == ".md":
        return content.endswith((b"|\n", b"|\r\n"))
    return content.count(b"\n") >= expected.count("\n")
