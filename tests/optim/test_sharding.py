"""FSDP2 over two processes on loopback."""

import os
import subprocess
import sys

import pytest

from tests.support.paths import ROOT


@pytest.mark.slow
def test_a_sharded_model_trains_and_resumes_as_a_whole_one(tmp_path):
    command = [sys.executable, "-m", "tests.support.sharded_training"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}
    processes = [subprocess.Popen([*command, rank, tmp_path / "store"], env=environment) for rank in "01"]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
