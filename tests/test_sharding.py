"""FSDP2 over two processes on loopback."""

import os
import subprocess
import sys
from pathlib import Path


def test_a_sharded_model_trains_and_resumes_as_a_whole_one(tmp_path):
    program, environment = (
        Path(__file__).with_name("sharded_training.py"),
        os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    processes = [
        subprocess.Popen([sys.executable, program, rank, tmp_path / "store"], env=environment)
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
