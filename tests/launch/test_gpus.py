"""Choosing a GPU and sharing it, with stand-ins for CUDA. engine/test_devices.py has the real thing."""

import os
import tempfile
from concurrent.futures import Future
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from optrun._base.version import VERSION
from optrun._engine import devices
from optrun._engine.job import advance
from optrun._engine.protocol import Gpu, Job
from optrun._launch import choose_executor, cluster, machine
from optrun._launch.executors import InProcess, Processes
from tests.support.configs import specs_for
from tests.support.datasets import data_of
from tests.support.folders import summary
from tests.support.tasks import TINY
from tests.support.trainers import trainer_for

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def gpus(monkeypatch):
    """Return a function that makes up GPUs. Each is given as the error that a kernel meets on it, or None."""

    def pretend(*errors):
        generators, real_ones = [torch.Generator() for _ in errors], torch.ones

        def ones(*size, device=None, **options):
            if str(device).startswith("cuda") and (error := errors[torch.device(device).index]):
                raise torch.AcceleratorError(f"{error}\nCUDA kernel errors might be reported later")
            return real_ones(*size, **options)

        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(errors))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device", nullcontext)
        monkeypatch.setattr(torch.cuda, "get_rng_state", lambda index: generators[index].get_state())
        monkeypatch.setattr(
            torch.cuda, "set_rng_state", lambda state, index: generators[index].set_state(state)
        )
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(machine, "_has_driver", lambda: True)
        monkeypatch.setattr(machine, "_try_gpus", cache(devices.try_gpus))
        return generators

    return pretend


def test_a_gpu_whose_driver_torch_cannot_use_is_absent(gpus, refused, monkeypatch):
    gpus(None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert not machine.gpus("auto")
    assert "no such device" in refused("device=cuda")


def test_auto_leaves_a_gpu_without_kernels_and_says_why(gpus, cli, no_figures):
    gpus(NO_KERNELS)
    result = cli(*TINY, "out=run")
    assert summary("run")["device"] == "cpu"
    assert "cuda:0 is not used" in result.out and "no kernel image" in result.out


def test_a_gpu_without_kernels_is_refused_if_it_is_named(gpus, refused):
    gpus(NO_KERNELS, None)
    assert "no kernel image" in refused("device=cuda:0")
    assert "no such device" in refused("device=cuda:2")
    assert machine.gpus("cuda:1") == machine.gpus("cuda") == 1


@pytest.mark.parametrize("error", ["out of memory", "CUDA-capable device(s) is/are busy or unavailable"])
def test_a_gpu_that_others_are_using_still_counts(gpus, error):
    gpus(f"CUDA error: {error}")
    assert machine.gpus("auto") == 1


@pytest.mark.slow
def test_gpus_are_tried_in_another_process(monkeypatch):
    Path("sitecustomize.py").write_text(
        "import torch\n"
        "torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 2\n"
        "torch.ones = lambda size, device: torch.zeros(size) if device == 'cuda:1' else 1 / 0\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    fault = "ZeroDivisionError: division by zero"
    assert machine._try_gpus.__wrapped__("cuda") == [Gpu("cuda:0", fault), Gpu("cuda:1")]
    Path("sitecustomize.py").write_text("import os\nos._exit(9)\n")
    assert "status 9" in machine._try_gpus.__wrapped__("cuda")[0].fault


def test_a_job_fails_on_a_worker_that_lacks_its_gpu():
    specs = specs_for(*TINY, "device=cuda:1")
    progress = advance(Job(trainer_for(*TINY).plan, specs, None, 1), data_of(specs[0]))
    assert "no such device" in progress.failure.summary.error


def test_each_worker_takes_the_next_usable_gpu(gpus, monkeypatch, tmp_path):
    gpus(None, NO_KERNELS, None)
    locks = []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def gpu_of_new_worker(device):
        monkeypatch.setattr(devices, "_place_among_workers", cache(devices._place_among_workers.__wrapped__))
        job = Job(None, specs_for(*TINY, "seed=0,1", f"device={device}"), None, 1)
        job.gpus = machine.tried_gpus(device)
        [taken] = {spec.device for _ in range(2) for spec in devices.placed(job).specs}
        locks.append(devices._place_among_workers()[1])
        return taken

    assert list(map(gpu_of_new_worker, ("auto", "cuda", "cuda"))) == ["cuda:0", "cuda:2", "cuda:0"]
    locks[1].release()
    assert list(map(gpu_of_new_worker, ("cuda", "cuda:0"))) == ["cuda:2", "cuda:0"]


@pytest.mark.parametrize(("device", "workers"), [("auto", 3), ("cuda:0,cuda:2", 2), ("cuda:1", 1)])
def test_a_local_run_has_a_worker_for_each_usable_gpu(gpus, workers_for, device, workers):
    gpus(None, None, None, NO_KERNELS)
    assert workers_for("optimizer=sgd,adam,lamb,lion", f"device={device}", "train.steps=9000") == workers


def test_a_job_leaves_the_generators_of_gpus_and_cudnn_as_they_were(gpus, monkeypatch):
    generators, cudnn = gpus(None, None), torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    before = [generator.initial_seed() for generator in generators]
    with devices.borrowed("cuda:0"):
        assert cudnn.deterministic and not cudnn.benchmark
        for generator in generators:
            generator.manual_seed(5)
    assert [generator.initial_seed() for generator in generators] == before
    assert cudnn.benchmark and not cudnn.deterministic


def test_a_test_that_is_not_marked_cuda_finds_no_gpu(monkeypatch):
    monkeypatch.setattr(machine, "_has_driver", lambda: True)
    monkeypatch.setattr(machine, "_try_gpus", lambda device: [Gpu("cuda:0")])
    assert machine.gpus("auto") == 0
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert machine.gpus("auto") == 1


@pytest.mark.parametrize(
    ("device", "before", "during"), [("cuda:0", 0, 1), ("cuda:0", 2, 2), ("cpu", 0, 0), ("auto", 0, 0)]
)
def test_only_a_gpu_job_asks_for_deterministic_kernels(gpus, request, device, before, during):
    gpus(None)
    request.addfinalizer(lambda: torch.set_deterministic_debug_mode(0))
    torch.set_deterministic_debug_mode(before)  # 1 warns of an operator that has none, and 2 raises
    with pytest.raises(KeyError), devices.borrowed(device):
        assert torch.get_deterministic_debug_mode() == during
        assert torch.utils.deterministic.fill_uninitialized_memory == (during == 0)
        raise KeyError
    assert torch.get_deterministic_debug_mode() == before
    assert torch.utils.deterministic.fill_uninitialized_memory


# Its `is_broken` stands in for CUDA: after one assert, all that the process tries will fail.
ASSERTING_CODE = """
import os
from optrun._engine import devices, trainer

run_segment, has_asserted = trainer.Trainer.run_segment, False

def run_or_assert(self):
    global has_asserted
    has_asserted |= self.step > 0 and any(spec.seed == 1 for spec in self.specs.values())
    if has_asserted:
        raise RuntimeError("CUDA error: device-side assert triggered")
    run_segment(self)

if os.getpid() != {parent}:
    trainer.Trainer.run_segment, devices.is_broken = run_or_assert, lambda name: has_asserted

def flat(step):
    return 1.0
"""


class OnDaskWorker(InProcess):
    """Does what a Dask worker does with a job."""

    def submit(self, job, data):
        modules = {"my_curve.py": Path("my_curve.py").read_bytes()}
        future = Future()
        future.set_result(cluster._advance(job, data, modules, VERSION))
        return future

    def close(self):
        cluster._gpu_process.popitem()[1].close()


@pytest.mark.slow
@pytest.mark.parametrize("executor", [lambda: Processes(2), OnDaskWorker], ids=["local", "dask"])
def test_a_device_side_assert_fails_only_its_trial(cli, no_figures, monkeypatch, tmp_path, executor):
    Path("my_curve.py").write_text(ASSERTING_CODE.format(parent=os.getpid()))
    monkeypatch.setattr(choose_executor, "executor_for", lambda *arguments: executor())
    monkeypatch.setattr(cluster, "machine", SimpleNamespace(tried_gpus=lambda device: [Gpu("cuda:0")]))
    monkeypatch.setattr(cluster, "get_worker", lambda: SimpleNamespace(local_directory=tmp_path))
    cli("-m", *TINY, "scheduler=my_curve.flat", "seed=1,2", "out=run", status=None)
    assert [summary(f"run/{trial}")["status"] for trial in (0, 1)] == ["failed", "completed"]
    assert "device-side assert" in summary("run/0")["error"]


def test_a_gpu_is_broken_if_waiting_for_it_fails(monkeypatch):
    def synchronize(device):
        if device == "cuda:1":
            raise torch.AcceleratorError("CUDA error: device-side assert triggered")

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    assert [devices.is_broken(name) for name in ("cpu", "cuda:0", "cuda:1")] == [False, False, True]


def test_even_one_small_trial_on_a_gpu_gets_a_worker(gpus, cli, monkeypatch):
    def stop(workers):
        raise KeyboardInterrupt

    gpus(None)
    monkeypatch.setattr(choose_executor, "Processes", stop)
    cli(*TINY, status=130)


def test_a_process_that_has_broken_its_gpu_stops_and_blames_no_other_trial(
    cli, no_figures, in_process, monkeypatch
):
    monkeypatch.setattr(devices, "is_broken", lambda name: True)
    assert "until Python restarts" in cli("-m", *TINY, "optimizer=sgd,adam", "out=run", status=2).err
    assert summary("run/1")["status"] == "interrupted"


@pytest.mark.parametrize(
    ("option", "expected"), [("device=auto", 2), ("device=cpu", 3), ("cluster.workers=3", 3)]
)
def test_a_local_cluster_has_a_worker_for_each_gpu(gpus, cli, monkeypatch, option, expected):
    def stop(address, workers, *rest):
        assert workers == expected
        raise KeyboardInterrupt

    gpus(None, None)
    monkeypatch.setattr(machine, "cores", lambda: 3)
    monkeypatch.setattr(cluster, "Dask", stop)
    cli(*TINY, "cluster=dask", option, status=130)
