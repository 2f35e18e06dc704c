"""Tables in a terminal, as Markdown and as LaTeX."""

import io

import pytest
from rich.console import Console

from optrun._cli import outcome, terminal
from optrun._report.text_table import Column, TextTable
from optrun._schema.metrics import METRICS
from tests.support.folders import rows
from tests.support.tasks import TINY


def on_a_terminal(monkeypatch, width):
    screen = Console(file=io.StringIO(), width=width, force_terminal=True, color_system=None, markup=False)
    for module in (terminal, outcome):
        monkeypatch.setattr(module, "out", screen)
    return screen.file


def test_decimal_points_are_one_below_the_other(monkeypatch):
    cells = ["1.032 ± 0.0063", "12.5 ± 10.1", "0.9123", "+100.25 ± 0.2"]
    table = TextTable([Column("name", ["a"] * 4, is_text=True), Column("a rather long heading", cells)])
    screen = on_a_terminal(monkeypatch, 80)
    terminal.show_table(table.header, table.rows(), 1)
    lines = screen.getvalue().splitlines()[2:]
    assert len({line.index(".") for line in lines}) == 1
    assert len({line.rindex(".") for line in lines if "±" in line}) == 1
    assert [" ".join(line.split()[1:]) for line in lines] == cells


@pytest.mark.slow
@pytest.mark.parametrize("width", [60, 80])
def test_a_narrow_terminal_shows_every_metric(cli, no_figures, monkeypatch, width):
    cli("-m", *TINY, "optimizer=adamw,schedule_free", "optimizer.lr=0.0003", "seed=0,1", "out=run")
    screen = on_a_terminal(monkeypatch, width)
    cli("report", "run")
    shown = screen.getvalue()
    tables = shown[shown.index("\n\n") : shown.index("Output:")]
    assert max(map(len, tables.splitlines())) <= width
    for name, metric in METRICS.items():
        assert metric.format(sum(float(row[name]) for row in rows("run/results.csv")[:2]) / 2) in tables


def test_text_stays_text_in_markdown_and_latex():
    table = TextTable(
        [Column("name", ["[a|b] *c*\n5% & \\x_y"], is_text=True), Column("µs", ["≥1.50 ± 0.1"])]
    )
    assert r"| \[a\|b\] \*c\* 5% \& \\x_y | ≥1.50 ± 0.1 |" in table.to_markdown()
    latex = table.to_latex()
    assert r"{[}a$|$b{]} *c* 5\% \& \textbackslash{}x\_y & $\geq$1.50 $\pm$ 0.1" in latex
    assert latex.isascii() and all(rule in latex for rule in (r"\toprule", r"\midrule", r"\bottomrule"))


def test_latex_is_split_and_wrapped_to_fit_a_page():
    settings = "lr=0.003246, weight_decay=0.007805, beta1=0.9123, beta2=0.9876, warmup_steps=12%"
    columns = [Column("optimizer", [f"rule{row}" for row in range(30)], is_text=True, is_key=True)]
    columns += [Column(f"score{place}", ["1.032 ± 0.0063"] * 30) for place in range(6)]
    columns.append(Column("settings", [settings] * 30, is_text=True, is_detail=True))
    latex = TextTable(columns).to_latex()
    for tabular in latex.split(r"\end{tabular}")[:-1]:
        lines = [line.replace(r"$\pm$", "±") for line in tabular.splitlines() if "&" in line]
        assert len(lines) <= 49 and lines[0].split()[0] == "optimizer"
        assert max(len(" ".join(line.split())) for line in lines) <= 90
    assert latex.count("1.032") == 6 * 30 and latex.count("beta2=0.9876") == 30
