"""Building and caching the kernels. Most tests use a compiler that copies a finished library, to be quick."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from optrun._native import build

COMPILER = """#!/bin/sh
case "$*" in *-dM*) cat "{folder}/macros"; exit;; esac
echo >> "{folder}/builds"
sleep ${{BUILD_SECONDS:-0}}
while [ "$1" != -o ]; do shift; done
cp "{library}" "$2"
"""


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Install that compiler and an empty cache. Return a function that loads anew, and counts the builds."""
    Path("cc").write_text(COMPILER.format(folder=tmp_path, library=build.load()._name))
    Path("cc").chmod(0o755)
    Path("macros").write_text("#define __AVX2__ 1\n")
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    monkeypatch.setenv("OPTRUN_CACHE", str(tmp_path / "cache"))

    def load_and_count():
        build._library_or_cause.cache_clear()
        assert build.load().compute_gradients
        return len(Path("builds").read_text())

    return load_and_count


def test_a_build_serves_until_the_source_the_compiler_or_the_processor_changes(builds, monkeypatch):
    assert [builds(), builds()] == [1, 1]
    Path("macros").write_text("#define __AVX512F__ 1\n")
    assert [builds(), builds()] == [2, 2]
    monkeypatch.setenv("CC", f"{os.environ['CC']} -g")
    assert builds() == 3
    shutil.copytree(build.SOURCE.parent, "source")
    monkeypatch.setattr(build, "SOURCE", Path("source/kernels.c"))
    assert builds() == 3
    Path("source/layers.h").write_text("// edited")
    assert builds() == 4


@pytest.mark.parametrize("damage", [lambda code: b"", lambda code: code[:5000], lambda code: code[::-1]])
def test_a_damaged_library_is_built_again(builds, damage):
    builds()
    [library] = Path("cache/kernels").glob("*.so")
    intact = library.read_bytes()
    library.unlink()  # this process has it mapped
    library.write_bytes(damage(intact))
    assert [builds(), builds()] == [2, 2] and library.read_bytes() == intact


def test_a_cache_that_cannot_be_made_only_costs_a_build(builds):
    Path("cache").write_text("a file")
    assert [builds(), builds()] == [1, 2]


def test_a_full_cache_only_costs_a_build(builds, monkeypatch):
    def write_bytes(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert [builds(), builds()] == [1, 2]
    assert {path.suffix for path in Path("cache/kernels").iterdir()} <= {".lock"}


@pytest.mark.slow
def test_processes_that_start_together_build_once(builds, monkeypatch):
    monkeypatch.setenv("BUILD_SECONDS", "1")
    command = [sys.executable, "-c", "from optrun._native import build; build.load()"]
    processes = [subprocess.Popen(command) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert builds() == 1


def test_a_compiler_that_fails_is_asked_once_and_quoted(tmp_path, monkeypatch):
    Path("cc").write_text("#!/bin/sh\necho >> calls\necho 'In file x:\nfatal error: no math.h' >&2\nexit 1\n")
    Path("cc").chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    for _ in range(2):
        with pytest.raises(build.Unavailable, match=r"cc fails: fatal error: no math\.h$"):
            build.load()
    assert len(Path("calls").read_text()) == 1


@pytest.mark.parametrize("named", ["no-such-compiler", "'cc"])
def test_a_cc_that_names_no_program_is_no_compiler(monkeypatch, named):
    monkeypatch.setenv("CC", named)
    assert build.compiler() is None
