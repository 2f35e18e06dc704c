"""Kills, signals, full disks and damaged files cost no results."""

import errno
import json
import os
import random
import shutil
import signal
import time
from itertools import count
from pathlib import Path

import psutil
import pytest

from optrun._store.folder import RunFolder
from tests.support.folders import assert_same_results, rows, summary
from tests.support.paths import FIXTURES
from tests.support.processes import is_gone, launch, logged_bytes, wait_for_logs
from tests.support.tasks import TINY

# Noise, plateau state, averages, Lookahead, eigenbases, several seeds, and a trial that diverges.
MIXED = (
    *("-m", *TINY, "optimizer=sgld,soap,momentum", "only.momentum.optimizer.lr=0.1,1e30", "seed=0,1"),
    *("scheduler=plateau", "scheduler.factor=0.7", "optimizer.average=ema", "optimizer.lookahead_steps=4"),
)
FIXTURE = FIXTURES / "half_finished_format_1"


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns)
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


@pytest.mark.slow
def test_twenty_kills_at_random_moments(cli):
    arguments, r = (*MIXED, "train.steps=700", "train.checkpoint_every=10"), random.Random(0)
    cli(*arguments, "out=straight")
    total, workers = logged_bytes("straight"), []
    for kill, share in enumerate(sorted(r.uniform(0, 0.9) for _ in range(20))):
        process = launch("resume", "killed") if kill else launch(*arguments, "out=killed")
        before = logged_bytes("killed")
        # Each life first trains a little, so that the kill finds it at work.
        wait_for_logs(process, "killed", max(share * total, before, 500))
        time.sleep(r.uniform(0, 0.02))
        assert process.poll() is None, (kill, process.communicate()[0])
        workers += psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.communicate()
    cli("resume", "killed")
    assert_same_results("straight", "killed")
    assert Path("straight/results.csv").read_bytes() == Path("killed/results.csv").read_bytes()
    assert workers and all(map(is_gone, workers))


@pytest.mark.slow
def test_a_full_disk_at_every_write(cli, no_figures, monkeypatch):
    arguments = (
        "-m",
        *TINY,
        "optimizer=sgld",
        "optimizer.lr=0.01,1e300",
        "train.steps=6",
        "train.checkpoint_every=2",
    )
    cli(*arguments, "out=straight")
    real_open = Path.open

    class Full:
        """Takes half of what it is given."""

        def __init__(self, file):
            self.file = file

        def __enter__(self):
            return self

        def __exit__(self, *error):
            self.file.close()

        def write(self, content):
            self.file.write(content[: len(content) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for failing in count():
        writes = count()

        def open_until_full(path, mode="r", *more, failing=failing, writes=writes, **options):
            file = real_open(path, mode, *more, **options)
            return Full(file) if mode[0] in "wa" and next(writes) >= failing else file

        with monkeypatch.context() as patch:
            patch.setattr(Path, "open", open_until_full)
            result = cli(*arguments, f"out={failing}", status=None)
        if result.status == 0:
            break
        assert result.status == 1 and result.err.count("\n") == 1 and "No space left" in result.err
        if failing:
            assert f"optrun resume {failing}" in result.err
            cli("resume", failing)
        else:  # not even the plan was written, so the same command starts again
            cli(*arguments, "out=0")
        assert_same_results("straight", str(failing))
        assert rows(f"{failing}/results.csv") == rows("straight/results.csv")
    assert failing > 20


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_leaves_no_process(cli, stop):
    process = launch(
        "-m", *TINY, "optimizer=sgd,adam", "train.steps=1e6", "train.compile=false", "out=my run"
    )
    wait_for_logs(process, "my run", 2000)
    assert "in use by another" in cli("resume", "my run", status=2).err
    workers, sent = psutil.Process(process.pid).children(recursive=True), time.time()
    time.sleep(0.1)
    process.send_signal(stop)
    output = process.communicate()[0]
    assert process.returncode == 130 and "optrun resume 'my run'" in output and "Traceback" not in output
    assert workers and all(map(is_gone, workers))
    assert summary("my run/0")["status"] == summary("my run/1")["status"] == "interrupted"
    assert any(path.stat().st_mtime > sent for path in Path("my run").rglob("*.checkpoint"))
    assert "interrupted" in cli("report", "my run").out


@pytest.mark.slow
def test_resume_after_a_move_from_elsewhere_and_again(cli, interrupted, monkeypatch):
    arguments = (*MIXED, "train.checkpoint_every=5")
    cli(*arguments, "out=straight")
    interrupted(*arguments, "out=first", jobs=7)
    finished = (Path("first/0/model.pt")).stat().st_mtime_ns
    Path("far").mkdir()
    Path("first").rename("far/moved")
    monkeypatch.chdir("far")
    cli("resume", "moved")
    assert_same_results("../straight", "moved")
    assert Path("moved/0/model.pt").stat().st_mtime_ns == finished
    before = snapshot("moved")
    assert "finished already" in cli("resume", "moved").out and snapshot("moved") == before


@pytest.mark.slow
@pytest.mark.parametrize("damaged", ["*.checkpoint", "metrics.csv"])
def test_damage_is_named_and_those_trials_start_again(cli, interrupted, no_figures, damaged):
    arguments = (*TINY, "train.checkpoint_every=5")
    cli(*arguments, "out=straight")
    interrupted(*arguments, "out=run")
    [path] = Path("run").rglob(damaged)
    path.write_bytes(path.read_bytes()[:-20])
    output = cli("resume", "run").out
    assert str(path) in output and "start again" in output
    assert_same_results("straight", "run")


def test_changed_data_is_refused(interrupted, refused, cli):
    Path("data.csv").write_text(text := "x,y\n" + "".join(f"{index},{index % 2}\n" for index in range(50)))
    interrupted(
        "data=csv",
        "data.path=data.csv",
        "train.batch_size=4",
        "train.steps=20",
        "train.checkpoint_every=5",
        "out=run",
    )
    Path("data.csv").write_text(text.replace("49,", "48,"))
    assert "data.csv) has changed" in refused("resume", "run")
    Path("data.csv").write_text(text)
    cli("resume", "run")


@pytest.mark.slow
@pytest.mark.parametrize(
    "edited", ["my_pack/rules.py", "my_pack/__init__.py", "my_pack/near.py", "my_late.py"]
)
def test_edited_code_is_refused(interrupted, refused, cli, no_figures, edited):
    files = {
        "my_pack/rules.py": "import optrun\nfrom . import near\n@optrun.rule\ndef scaled(p):\n"
        "    from my_late import FACTOR\n    return p.grad * near.FACTOR * FACTOR\n",
        "my_pack/__init__.py": "",
        "my_pack/near.py": "FACTOR = 1\n",
        "my_late.py": "FACTOR = 1\n",
        "my_unused.py": "",
    }
    Path("my_pack").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    interrupted(*TINY, "optimizer=my_pack.rules.scaled", "train.checkpoint_every=5", "out=run")
    assert RunFolder.open(Path("run")).plan.code_fingerprints.keys() == files.keys() - {"my_unused.py"}
    Path(edited).write_text(files[edited] + "FACTOR = 2\n")
    assert f"({edited}) has changed" in refused("resume", "run")
    Path(edited).write_text(files[edited])
    Path("my_unused.py").write_text("FACTOR = 2\n")
    cli("resume", "run")


@pytest.mark.slow
def test_a_comparison_resumes_in_either_phase(cli, interrupted, no_figures, all_workers):
    arguments = (
        "compare",
        *TINY,
        "optimizer=adam,sgd",
        "search.trials=3",
        "compare.seeds=2",
        "train.checkpoint_every=10",
    )
    cli(*arguments, "out=straight")
    for jobs in (2, 6):
        interrupted(*arguments, f"out={jobs}", jobs=jobs)
        assert "no result" in cli("report", jobs).out
        cli("resume", jobs)
        assert_same_results("straight", str(jobs))


@pytest.mark.parametrize("file", [".optrun/plan.json", "0/summary.json"])
@pytest.mark.parametrize("command", ["resume", "report"])
def test_a_newer_format_is_refused(refused, file, command):
    path = Path(shutil.copytree(FIXTURE, "run"), file)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    assert "format 3" in refused(command, "run")


@pytest.mark.slow
def test_a_stored_plan_gets_the_options_that_it_lacks(cli, interrupted, no_figures):
    arguments = ("-m", *TINY, "optimizer=lamb,sgd", "scheduler=cosine", "train.checkpoint_every=5")
    cli(*arguments, "out=straight")
    interrupted(*arguments, "out=run")
    plan = json.loads((file := Path("run/.optrun/plan.json")).read_text())
    later = {"optimizer": "clip_norm_eps", "scheduler": "min_ratio", "model": "activation"}
    later |= {"data": "noise", "train": "accumulate"}
    for trial in plan["trials"]:
        for group, name in later.items():
            del trial["config"][group][name]
    file.write_text(json.dumps(plan))
    assert "start again" not in cli("resume", "run").out
    assert_same_results("straight", "run")
