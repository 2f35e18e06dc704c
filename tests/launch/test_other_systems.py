"""What differs on other systems and devices, with stand-ins for the parts that this machine lacks."""

import os
import sys
import time
from pathlib import Path

import pytest
import torch

from optrun._base.files import replace_file
from optrun._engine import graphed
from optrun._launch import choose_executor
from optrun._launch.executors import Processes
from optrun._updates import kernels, pieces
from tests.support.optimizers import create, make_params, take_steps
from tests.support.tasks import CORE, TINY
from tests.support.trainers import finish, trainer_for


def test_a_file_that_a_reader_holds_on_windows_is_replaced_when_it_lets_go(monkeypatch):
    path, replace, pauses = Path("summary.json"), Path.replace, []

    def refuse_at_first(source, target):
        if len(pauses) < 2:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse_at_first)
    monkeypatch.setattr(time, "sleep", pauses.append)
    with pytest.raises(PermissionError):
        replace_file(path, "on Linux, a refusal is final")
    monkeypatch.setattr(sys, "platform", "win32")
    replace_file(path, "new")
    assert [file.read_text() for file in Path().iterdir()] == ["new"]


@pytest.mark.slow
def test_code_in_a_worker_that_reads_standard_input_gets_nothing(cli, no_figures, monkeypatch):
    monkeypatch.setattr(choose_executor, "executor_for", lambda *arguments: Processes(1))
    Path("my_curve.py").write_text(
        f"import os\nif os.getpid() != {os.getpid()}:\n"
        "    assert os.path.samestat(os.fstat(0), os.stat(os.devnull))\n"
        "def flat(step): return 1.0\n"
    )
    cli(*TINY, "scheduler=my_curve.flat")


def test_a_step_that_cannot_be_captured_trains_eagerly_and_is_tried_once(monkeypatch):
    attempts = []

    def fail(step, warm_up, device):
        attempts.append(warm_up())
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(graphed, "_captured", fail)
    monkeypatch.setattr(graphed, "_capture_errors", {})
    for optimizer, expected_attempts in (("adam", 1), ("adam", 1), ("lion", 2)):
        task = (*TINY, f"optimizer={optimizer}", "train.precision=float64", "seed=0,1")
        trainer = trainer_for(*task, graphed=True)
        trainer.run_segment()
        trainer.runner.prepare(1)
        assert "is capturing" in trainer.runner.note and len(attempts) == expected_attempts
        torch.testing.assert_close(finish(trainer), finish(trainer_for(*task)))


def test_a_kernel_is_named_after_its_gpu(monkeypatch):
    program, names = kernels.Program(None, None, [], [], {}, has_user_code=False), set()
    for architecture in ((8, 0), (9, 0)):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device, found=architecture: found)
        names.add(program.name(torch.device("cuda")))
    assert len(names) == 2


class OnMps(torch.Tensor):
    """Refuses what Apple's GPUs refuse."""

    is_mps = True

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        assert function not in (torch.linalg.eigh, torch.linalg.qr)
        result = super().__torch_function__(function, types, arguments, keywords)
        if isinstance(result, torch.Tensor):
            with torch._C.DisableTorchFunctionSubclass():
                assert result.dtype != torch.float64
        return result


@pytest.mark.slow
@pytest.mark.parametrize("name", CORE)
def test_no_rule_needs_float64_on_mps(name):
    results = []
    for kind in (OnMps, torch.Tensor):
        params = {
            key: tensor.detach().as_subclass(kind) for key, tensor in make_params(torch.float32).items()
        }
        results.append([tensor.cpu() for tensor in take_steps(create(name, params), range(12))])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_float64_on_mps_is_refused(refused):
    assert "no float64" in refused(*TINY, "device=mps", "train.precision=float64")


class OnCuda(torch.Tensor):
    is_cpu = False


@pytest.mark.slow
@pytest.mark.parametrize("offset", [1, 4])
def test_a_fused_step_reaches_a_weight_that_is_not_aligned(monkeypatch, offset):
    calls = []

    def load(name, program, device):
        def kernel(tensors):  # as Inductor's wrapper does on a GPU
            calls.append(name)
            return program.function(*(x.clone() if x.data_ptr() % 16 else x for x in tensors))

        return kernel

    monkeypatch.setattr(kernels, "load", load)
    monkeypatch.setattr(pieces, "_built", {})
    results = []
    for is_fused in (True, False):
        weight = torch.ones(10_000)[offset:].as_subclass(OnCuda)
        results.append(take_steps(create("adam", {"w": weight}, fused=is_fused), range(4)))
    torch.testing.assert_close(*results)
    assert bool(calls) == (offset == 4)
