"""Worker processes: those that are spawned, and their forks."""

from contextlib import closing
from pathlib import Path

import psutil
import pytest

from optrun._engine.job import advance
from optrun._engine.protocol import Job
from optrun._launch import machine, planning, process
from optrun._launch.executors import Processes
from optrun._launch.process import WorkerLost
from tests.support.datasets import data_of
from tests.support.folders import column
from tests.support.plans import stacks_in
from tests.support.processes import is_gone, wait_until
from tests.support.tasks import TINY
from tests.support.trainers import trainer_for


@pytest.fixture
def work():
    trainer = trainer_for(*TINY)
    return Job(trainer.plan, list(trainer.specs.values()), None, 100), data_of(trainer.specs[0])


@pytest.mark.slow
@pytest.mark.parametrize("can_fork", {process._CAN_FORK, False})
def test_workers_agree_outlive_each_other_and_end_with_the_executor(monkeypatch, work, can_fork):
    monkeypatch.setattr(process, "_CAN_FORK", can_fork)
    expected, earlier = advance(*work).rows, set(psutil.Process().children(recursive=True))
    with closing(Processes(3)) as executor:
        first, second, third = executor.started
        assert all(worker.run(*work).rows == expected for worker in executor.started)
        processes = set(psutil.Process().children(recursive=True)) - earlier
        assert len(processes) == 3
        first.process.kill()
        with pytest.raises(WorkerLost, match="status -9"):
            first.run(*work)
        assert second.run(*work).rows == expected and not third.has_ended()
        max(processes, key=lambda child: child.pid).kill()
        wait_until(lambda: second.has_ended() or third.has_ended())
        assert all(executor.submit(*work).result().rows == expected for _ in range(3))
        processes |= set(psutil.Process().children(recursive=True)) - earlier
    wait_until(lambda: all(map(is_gone, processes)))


@pytest.mark.slow
def test_threads_train_in_a_worker_and_wait_asleep(cli, no_figures, monkeypatch):
    """Even where torch is loaded here, with threads that spin."""
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setattr(machine, "cores", lambda: 2)
    monkeypatch.setattr(planning, "PARALLEL_SECONDS", 0)
    Path("my_schedule.py").write_text(
        "import os\n"
        "def told(step):\n"
        "    return 0.5 if os.environ.get('OMP_WAIT_POLICY') == 'PASSIVE' else 1.0\n"
    )
    large = ("model.hidden=[512,512]", "train.batch_size=400")
    cli(*large, "scheduler=my_schedule.told", "optimizer.lr=0.002", "train.steps=2", "out=a")
    assert [stack.threads for stack in stacks_in("a")] == [2]
    assert column("a/metrics.csv", "lr") == [0.001, 0.001]
