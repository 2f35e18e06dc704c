"""No `out=` replaces what a run reads."""

import shutil
from pathlib import Path

import pytest

from tests.support.tasks import TINY

pytestmark = pytest.mark.usefixtures("no_figures")
# Its columns could be those of a plot's table.
TABLE = "step,b_low,kind\n" + "".join(f"{row * 7 % 11},{row * 5 % 13},{'xy'[row % 2]}\n" for row in range(60))
ON_THE_TABLE = ("data=csv", "data.path=data.csv", "model=linear", "train.steps=2", "train.batch_size=4")


@pytest.mark.parametrize("out", ["data.csv", "run/../data.csv", "link/data.csv"])
def test_a_plot_spares_the_data(cli, refused, out):
    Path("data.csv").write_text(TABLE)
    Path("link").symlink_to(".")
    cli(*ON_THE_TABLE, "out=run")
    assert "is an input" in refused("plot", "run", f"out={out}")
    assert Path("data.csv").read_text() == TABLE


def test_a_plot_spares_the_data_of_a_project_that_has_moved(cli, refused, monkeypatch, tmp_path):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    Path("data.csv").write_text(TABLE)
    cli(*ON_THE_TABLE, "out=run")
    monkeypatch.chdir(tmp_path)
    shutil.move("old", "new")
    assert "is an input" in refused("plot", "new/run", "out=new/data.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "command", "out"),
    [
        ("rate.csv", "plot", "rate.csv"),
        ("rate.png", "plot", "rate.png"),
        ("rate.html", "report", "rate.html"),
        ("report.html", "report", "."),
        ("page-curves.pdf", "report", "page.html"),
    ],
)
def test_a_file_that_the_code_read_is_spared(cli, refused, name, command, out):
    Path(name).write_text("step")
    Path("my_rate.py").write_text(f"RATE = len(open({name!r}).read())\ndef factor(step): return 1 / RATE")
    cli(*TINY, "scheduler=my_rate.factor", "out=run")
    assert f"{name} is an input" in refused(command, "run", f"out={out}")
    assert Path(name).read_text() == "step"


def test_a_plot_replaces_only_a_plots_table_and_none_of_a_runs_files(cli, refused):
    cli(*TINY, "out=run")
    cli("-m", *TINY, "optimizer.lr=0.01,0.02", "out=sweep")
    Path("other.csv").write_text("a,b\n1,2\n")
    for words in (["run"], ["sweep", "plot.x=lr"], ["scheduler=cosine"], ["run"]):
        cli("plot", *words, "out=drawn.csv")
        assert "may be data" in refused("plot", *words, "out=other.csv")
        assert "keeps its results" in refused("plot", *words, "out=run/curves.png")


@pytest.mark.parametrize(
    "words", [("scheduler=plateau", "plot.metrics=log.csv"), ("scheduler=my_rate.factor",)]
)
def test_a_plot_of_schedules_spares_what_it_reads(refused, words):
    Path("log.csv").write_text("step,val_loss\n99,1.0\n")
    Path("my_rate.py").write_text("def factor(step): return float(open('log.csv').read()[-4:])")
    assert "log.csv is an input" in refused("plot", *words, "out=log.csv")


def test_a_plot_spares_a_table_with_a_column_of_lows_and_every_figure_of_a_run(cli, refused):
    Path("prices.csv").write_text("day,price_low,price_high\n1,2,3\n")
    assert "no plot wrote" in refused("plot", "out=prices.csv")
    cli(*TINY, "out=run")
    for name in ("trends.png", "transfer.png"):
        Path("run", name).write_bytes(b"drawn")
        assert name in refused("plot", "run", f"out=run/{name}")
