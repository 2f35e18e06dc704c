"""A run goes on whatever happens to its terminal or its project folder."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.folders import assert_same_results, summary
from tests.support.processes import wait_until
from tests.support.tasks import TINY

# It prints at every step, and from the fifth on waits until the test has closed the terminal.
TALKING = """
import time
from pathlib import Path

import torch


class SGD(torch.optim.SGD):
    steps = 0

    def step(self, closure):
        self.steps += 1
        if self.steps == 5:
            Path("waiting").touch()
            while not Path("closed").exists():
                time.sleep(0.01)
        print("step", self.steps, flush=True)
        return super().step(closure)
"""


@pytest.mark.slow
@pytest.mark.parametrize("make_ends", [pty.openpty, os.pipe])
def test_a_closed_terminal_or_pipe_does_not_stop_a_run(make_ends):
    Path("my_opt.py").write_text(TALKING)
    reader, writer = make_ends()
    command = [sys.executable, "-m", "optrun", *TINY, "optimizer=my_opt.SGD", "out=run"]
    process = subprocess.Popen(command, stdout=writer, stderr=writer, env=os.environ | {"TERM": "xterm"})
    os.close(writer)
    wait_until(Path("waiting").exists)
    os.close(reader)
    process.send_signal(signal.SIGHUP)
    Path("closed").touch()
    assert process.wait(120) == 0
    assert summary("run")["status"] == "completed" and Path("run/curves.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize("resumed_from", ["two/code", "."])
def test_a_project_that_was_moved_resumes(cli, interrupted, refused, no_figures, monkeypatch, resumed_from):
    top, table = Path.cwd(), "x,y\n" + "".join(f"{index},{index % 2}\n" for index in range(50))
    Path("one/code").mkdir(parents=True)
    Path("one/table.csv").write_text(table)
    Path("one/code/my_loss.py").write_text("from torch.nn.functional import cross_entropy")
    monkeypatch.chdir("one/code")
    task = ("data=csv", "data.path=../table.csv", "train.batch_size=4", "train.loss=my_loss.cross_entropy")
    task += ("train.steps=20", "train.checkpoint_every=5")
    cli(*task, f"out={top}/straight")
    interrupted(*task, "out=outputs/run")
    del sys.modules["my_loss"]
    (top / "one").rename(top / "two")
    monkeypatch.chdir(top / resumed_from)
    (top / "two/table.csv").write_text(table.replace("49,", "48,"))
    assert "has changed" in refused("resume", top / "two/code/outputs/run")
    (top / "two/table.csv").write_text(table)
    cli("resume", top / "two/code/outputs/run")
    assert_same_results(top / "straight", top / "two/code/outputs/run")
