"""`resume` verifies what it finds."""

import json
import os
import shutil
from pathlib import Path

import pytest

from optrun._launch import choose_executor
from optrun._launch.executors import Processes
from tests.support.folders import assert_same_results, rows, summary
from tests.support.tasks import TINY

SWEEP = ("-m", *TINY, "optimizer=sgd", "optimizer.lr=0.001,0.3,1e30", "train.checkpoint_every=5")
DAMAGES = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "nuls": lambda content: content[:100] + bytes(len(content) - 100),
    "hole": lambda content: content[:100] + bytes(60) + content[160:],
}
HUNGRY = """
import os
import signal
from pathlib import Path

import torch


class SGD(torch.optim.SGD):
    steps = 0

    def step(self, closure):
        self.steps += 1
        if self.steps == 12 and 0.2 < self.defaults["lr"] < 0.9 and Path("trouble").exists():
            exec(Path("trouble").read_text())
        return super().step(closure)
"""


pytestmark = pytest.mark.usefixtures("no_figures")


def damage(path, how):
    if how != "lost":
        path.write_bytes(DAMAGES[how](path.read_bytes()))
    elif path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def assert_repaired(cli, named):
    assert named in cli("resume", "run").out
    assert_same_results("straight", "run")
    assert Path("run/results.csv").read_bytes() == Path("straight/results.csv").read_bytes()
    assert "finished already" in cli("resume", "run").out


@pytest.mark.slow
@pytest.mark.parametrize("how", ["lost", *DAMAGES])
@pytest.mark.parametrize("file", ["1/summary.json", "1/metrics.csv", "1/model.pt", "2/summary.json"])
def test_a_finished_trial_with_a_damaged_file_trains_again(cli, file, how):
    cli(*SWEEP, "out=straight")
    shutil.copytree("straight", "run")
    untouched = Path("run/0/model.pt").stat().st_mtime_ns
    damage(Path("run", file), how)
    assert_repaired(cli, f"run/{file}")
    assert Path("run/0/model.pt").stat().st_mtime_ns == untouched


@pytest.mark.slow
@pytest.mark.parametrize("file", ["1", "results.csv"])
def test_a_lost_folder_or_table_is_made_again(cli, file):
    cli(*SWEEP, "out=straight")
    shutil.copytree("straight", "run")
    damage(Path("run", file), "lost")
    assert ("the best may be another" in cli("report", "run").out) == (file == "1")
    assert_repaired(cli, file)
    assert Path("run", file).exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "how"),
    [(f"{trial}/summary.json", how) for trial in "12" for how in ("lost", "empty")]
    + [("1", "lost"), ("2", "lost"), ("1/metrics.csv", "nuls"), ("1/metrics.csv", "hole")],
)
def test_damage_in_an_interrupted_folder(cli, interrupted, file, how):
    cli(*SWEEP, "out=straight")
    interrupted(*SWEEP, "out=run")
    assert [summary(f"run/{trial}")["status"] for trial in "12"] == ["interrupted", "diverged"]
    damage(Path("run", file), how)
    assert_repaired(cli, f"run/{file}")


@pytest.mark.slow
def test_a_comparison_regains_a_tuning_trial(cli):
    cli("compare", *TINY, "optimizer=adam,sgd", "search.trials=3", "compare.seeds=2", "out=straight")
    shutil.copytree("straight", "run")
    for trial in (1, 2, 7):
        shutil.rmtree(f"run/{trial}")
    assert_repaired(cli, "trial 7 trains again")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ("torch.empty(2**60, dtype=torch.uint8)", "ran out of memory"),
        ("bytearray(2**60)", "ran out of memory"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "worker process ended"),
    ],
)
def test_a_trial_that_the_machine_failed_is_tried_again(cli, monkeypatch, trouble, cause):
    Path("my_opt.py").write_text(HUNGRY)
    sweep = (*SWEEP, "optimizer=my_opt.SGD")
    cli(*sweep, "out=straight")
    Path("trouble").write_text(trouble)
    with monkeypatch.context() as patch:
        patch.setattr(choose_executor, "executor_for", lambda *arguments: Processes(1))
        assert cause in cli(*sweep, "out=run", status=1).err
    Path("trouble").unlink()
    assert_repaired(cli, "tried again: 1")
    assert not Path("run/1/traceback.txt").exists()


def test_no_other_failed_trial_is(cli):
    Path("my_opt.py").write_text(HUNGRY)
    Path("trouble").write_text("1 / 0")
    cli(*SWEEP, "optimizer=my_opt.SGD", "out=run", status=1)
    Path("trouble").unlink()
    assert "finished already" in cli("resume", "run").out and summary("run/1")["status"] == "failed"


@pytest.mark.slow
def test_a_retried_tuning_trial_that_wins_gets_the_fresh_seeds(cli):
    Path("my_opt.py").write_text(HUNGRY)
    comparison = ("compare", *TINY, "optimizer=my_opt.SGD,adam", "search.trials=4", "compare.seeds=2")
    comparison += ("optimizer.lr=tag(log,interval(0.001,0.8))",)
    cli(*comparison, "out=straight")
    Path("trouble").write_text("raise MemoryError")
    cli(*comparison, "out=run", status=1)
    failing = rows("run/comparison.csv")
    Path("trouble").unlink()
    cli("resume", "run")
    results = [
        [(row["mean"], row["settings"]) for row in table]
        for table in (failing, rows("run/comparison.csv"), rows("straight/comparison.csv"))
    ]
    assert results[0] != results[1] == results[2]


def test_a_summary_without_its_score_and_a_table_without_a_row(cli):
    cli(*SWEEP, "out=straight")
    shutil.copytree("straight", "run")
    Path("run/1/summary.json").write_text(json.dumps(summary("run/1") | {"val_accuracy": None}))
    assert_repaired(cli, "trial 1 trains again")
    Path("run/results.csv").write_text("".join(Path("run/results.csv").read_text().splitlines(True)[:2]))
    assert_repaired(cli, "written again: results.csv")


@pytest.mark.parametrize("file", ["encoding.json", ".hydra/config.yaml"])
def test_what_describes_a_trial_is_written_again_without_training(cli, file):
    Path("table.csv").write_text("x,y\n" + "".join(f"{index},{index % 2}\n" for index in range(50)))
    cli("data=csv", "data.path=table.csv", "train.batch_size=4", "train.steps=5", "out=run")
    expected, trained = Path("run", file).read_bytes(), Path("run/model.pt").stat().st_mtime_ns
    Path("run", file).write_bytes(b"")
    assert file in cli("resume", "run").out
    assert (Path("run", file).read_bytes(), Path("run/model.pt").stat().st_mtime_ns) == (expected, trained)


def test_the_plan_is_on_the_disk_before_it_replaces_the_last_one(cli, no_figures, monkeypatch):
    plan, synced = Path("synced/.optrun/plan.json"), []

    def record(descriptor):
        file = os.fstat(descriptor)
        synced.append((file.st_ino, plan.exists() and plan.stat().st_ino == file.st_ino))

    monkeypatch.setattr(os, "fsync", record)
    cli(*TINY, "out=synced")
    assert synced[-2:] == [(plan.stat().st_ino, False), (plan.parent.stat().st_ino, False)]
