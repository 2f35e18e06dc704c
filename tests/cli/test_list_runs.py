"""`optrun list runs` and `latest`."""

import shutil
from pathlib import Path

import pytest
from rich.console import Console

from optrun._store.folder import locked
from tests.support.folders import rows
from tests.support.paths import FIXTURES
from tests.support.tasks import TINY

pytestmark = pytest.mark.usefixtures("no_figures")


def listed(cli, *more):
    return {line.split()[0]: line for line in cli("list", "runs", *more).out.splitlines()[2:]}


@pytest.mark.slow
def test_runs_are_listed_oldest_first_with_command_state_and_best(cli, interrupted):
    assert "no run under outputs" in cli("list", "runs").out
    cli("-m", *TINY, "optimizer=sgd", "optimizer.lr=0.001,0.3,1e30", "out=outputs/z")
    cli("compare", *TINY, "optimizer=sgd,adam", "search.trials=2", "compare.seeds=2", "out=outputs/deep/er")
    interrupted(*TINY, "train.checkpoint_every=2", "out=outputs/a")
    lines = listed(cli)
    assert list(lines) == ["outputs/z", "outputs/deep/er", "outputs/a"]
    accuracy = float(rows("outputs/z/results.csv")[1]["val_accuracy"])
    for part in (
        "optrun -m data=blobs",
        "=0.001,0.3,1e30",
        "completed, 1 diverged",
        f"{accuracy:.1%}: lr=0.3",
    ):
        assert part in lines["outputs/z"]
    leader = rows("outputs/deep/er/comparison.csv")[0]
    assert "optrun compare" in lines["outputs/deep/er"]
    assert f"test accuracy {float(leader['mean']):.1%}: {leader['optimizer']}" in lines["outputs/deep/er"]
    assert "interrupted" in lines["outputs/a"]
    with locked(Path("outputs/a")):
        assert "running" in listed(cli)["outputs/a"]


def test_a_narrow_terminal_gets_each_run_as_a_few_lines(cli, monkeypatch):
    cli(*TINY, "out=outputs/a")
    narrow = Console(force_terminal=True, width=80, color_system=None)
    for name in ("optrun._cli.list.out", "optrun._cli.terminal.out"):
        monkeypatch.setattr(name, narrow)
    first, command, best = cli("list", "runs").out.splitlines()
    assert first.startswith("outputs/a  20") and first.endswith("  completed")
    assert command.startswith("  optrun data=blobs") and best.startswith("  val accuracy")


def test_a_damaged_folder_hides_no_other(cli):
    for name in "ab":
        cli(*TINY, f"out=outputs/{name}")
    for name in ("plan", "start"):
        Path(f"outputs/a/.optrun/{name}.json").write_text("{")
    assert "unreadable" in listed(cli)["outputs/a"] and "completed" in listed(cli)["outputs/b"]


def test_folders_of_the_first_release_are_listed(cli):
    shutil.unpack_archive(FIXTURES / "format_1.zip")
    assert all("completed" in line and "optrun " in line for line in listed(cli, "finished").values())
    assert all(" interrupted" in line for line in listed(cli, "interrupted").values())
    assert any("optrun compare" in line for line in listed(cli, "finished").values())


@pytest.mark.slow
def test_latest_is_the_run_that_started_last(cli, interrupted, refused):
    assert "no run under outputs" in refused("report", "latest")
    interrupted(*TINY, "train.checkpoint_every=2", "out=outputs/older")
    interrupted("-m", *TINY, "seed=0,1", "train.checkpoint_every=2", "out=outputs/newer")
    cli("resume", "outputs/older")
    assert "Output: outputs/newer\n" in cli("resume", "latest").out
    assert "Output: outputs/newer/1\n" in cli("report", "latest/1").out
    cli("plot", "scheduler=plateau", "plot.metrics=latest/0/metrics.csv", "out=plateau.csv")
    assert "1 of 1 trials" in cli(*TINY, "train.checkpoint_every=2", "seed=1", "reuse=latest").out


def test_a_folder_called_latest_is_itself(cli):
    cli(*TINY, "out=latest")
    cli(*TINY)
    assert "Output: latest\n" in cli("report", "latest").out


def test_trial_0_of_a_single_run_is_that_run(cli, refused, no_figures):
    cli(*TINY, "out=run")
    assert "pending" not in cli("report", "run/0").out
    assert Path("run/report.html").exists() and not Path("run/0").exists()
    assert "run has no such trial" in refused("report", "run/1")
