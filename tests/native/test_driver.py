"""The kernels in a program of their own: under the sanitizers, and on an emulated ARM."""

import io
import platform
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
import torch

from optrun._native import build
from optrun._native.binding import gpt_shape_of
from tests.support.kernel_cases import (
    ACTIVATIONS,
    Result,
    assert_agree,
    by_torch,
    out_of_range_cases,
    random_cases,
)

pytestmark = pytest.mark.slow
DRIVER = Path(__file__).with_name("driver.c")
SANITIZERS = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def as_bytes(case):
    model, activation, widths = case.model, 0, []
    if case.is_gpt:
        description = bytes(gpt_shape_of(model))
    else:
        widths = [model[0].weight[1], *(layer.weight[0] for layer in model if layer.weight)]
        description = struct.pack(f"={len(widths)}qf", *widths, model[-1].factor)
        activation = ACTIVATIONS.index(model[1].kind) if len(model) > 1 else 0
    rows, is_regression = (len(case.split[1]), case.split[1].is_floating_point()) if case.split else (0, 0)
    trials = len(next(iter(case.weights.values())))
    header = [case.is_gpt, case.loss == "mse", activation, len(widths), trials, *case.drawn.shape]
    arrays = [array.numpy().tobytes() for array in (*case.weights.values(), case.drawn, *case.split)]
    return b"".join([struct.pack("=10q", *header, rows, is_regression), description, *arrays])


def read_result(output, case):
    def read(shape, dtype=torch.float32):
        content = bytearray(output.read(torch.Size(shape).numel() * dtype.itemsize))
        return torch.frombuffer(content, dtype=dtype).reshape(shape)

    trials = len(next(iter(case.weights.values())))
    losses, scores = read([trials]), read([2, trials], torch.float64)
    return Result(losses, {name: read(w.shape) for name, w in case.weights.items()}, scores)


def check_driver(compiler, *flags, emulator=()):
    if missing := [program for program in (compiler, *emulator) if not shutil.which(program)]:
        pytest.skip(f"needs {missing[0]}")
    warnings = ("-Wall", "-Wextra", "-Werror")
    command = [
        compiler,
        *build.FLAGS,
        *warnings,
        *flags,
        f"-I{build.SOURCE.parent}",
        DRIVER,
        "-o",
        "driver",
        "-lm",
    ]
    subprocess.run(command, check=True)
    valid, invalid = random_cases(), out_of_range_cases()
    given = b"".join(map(as_bytes, [*valid, *invalid]))
    ran = subprocess.run([*emulator, "./driver"], input=given, capture_output=True)
    assert (ran.returncode, ran.stderr.decode()) == (0, "")
    output = io.BytesIO(ran.stdout)
    for number, case in enumerate(valid):
        assert output.read(1) == b"\1"
        assert_agree(read_result(output, case), by_torch(case), f"case {number}")
    assert output.read() == b"\0" * len(invalid)


def test_no_size_or_token_reaches_memory_out_of_bounds():
    check_driver("gcc", *SANITIZERS, *(["-march=native"] if platform.machine() == "x86_64" else []))


def test_neon_agrees_with_torch():
    check_driver("aarch64-linux-gnu-gcc", "-static", emulator=["qemu-aarch64"])
