"""Builds the kernels with the user's C compiler, and caches the library. Importing this loads no torch."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock

from optrun._base.errors import first_line
from optrun._base.files import cache_folder, checksum, find_intact, store_with_checksum

SOURCE = Path(__file__).with_name("kernels.c")
# CC may ask for fast math, which would hide a NaN and break the exponential.
FLAGS = ("-std=c11", "-O2", "-fno-fast-math", "-ffp-contract=fast", "-fno-math-errno")
# Every 64-bit ARM has NEON, so only x86 needs to be asked what it has.
_FOR_THIS_PROCESSOR = ("-march=native",) if platform.machine().lower() in ("x86_64", "amd64") else ()
_AS_A_LIBRARY = ("-pipe", "-shared", "-fPIC", "-fvisibility=default")
_USUAL_COMPILERS = ("cc", "gcc", "clang")
_LONGEST_BUILD = 120  # seconds
_LONGEST_WAIT = 20  # seconds, for the build of another process, which may have been suspended

Command = tuple[str, ...]


class Unavailable(Exception):
    """The kernels cannot be built or loaded on this machine. The message says why."""


def compiler() -> Command | None:
    """Return the command in CC, or else the usual compiler, if it is installed."""
    try:
        named = tuple(shlex.split(os.environ.get("CC", "")))
    except ValueError:  # a quote is left open
        return None
    commands = [named] if named else [(name,) for name in _USUAL_COMPILERS]
    return next((command for command in commands if shutil.which(command[0])), None)


def why_no_compiler() -> str:
    return "CC names no program" if os.environ.get("CC", "").strip() else "neither gcc nor clang is installed"


def fill_cache() -> None:
    """Build the library now, so that workers find it once they have loaded torch. They report any failure."""
    with suppress(Unavailable):
        load()


def load() -> ctypes.CDLL:
    command = compiler()
    found = _library_or_cause(command) if command else why_no_compiler()
    if isinstance(found, str):
        raise Unavailable(found)
    return found


@cache
def _library_or_cause(command: Command) -> ctypes.CDLL | str:
    """Return the library, or why there is none. That is remembered too, or every job would try again."""
    try:
        return _library((*command, *FLAGS, *_FOR_THIS_PROCESSOR))
    except subprocess.CalledProcessError as error:
        lines = error.stderr.decode(errors="replace").splitlines()
        cause = next((line for line in lines if "error" in line), f"its status is {error.returncode}")
        return f"{command[0]} fails: {cause}"
    except subprocess.TimeoutExpired:
        return f"{command[0]} takes over {_LONGEST_BUILD} seconds"
    except OSError as error:
        return first_line(error)


def _library(command: Command) -> ctypes.CDLL:
    folder, name = cache_folder("kernels"), _name_for(command)
    with _one_build_at_a_time(folder / f"{name}.lock"):
        if cached := find_intact(folder, name, ".so"):
            with suppress(OSError):  # a file system may forbid running what it holds
                return ctypes.CDLL(str(cached.absolute()))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            built = Path(scratch, "kernels.so")
            _run([*command, *_AS_A_LIBRARY, str(SOURCE), "-o", str(built), "-lm"])
            try:
                stored = store_with_checksum(folder, name, ".so", built.read_bytes())
                return ctypes.CDLL(str(stored.absolute()))
            except OSError:
                return ctypes.CDLL(str(built))


def _name_for(command: Command) -> str:
    """Return a digest of the source, the compiler and the processor. Machines often share a home folder."""
    # The predefined macros name the compiler's version, and each instruction set that it will use.
    macros = _run([*command, "-dM", "-E", "-x", "c", "-"])
    sources = [path.read_bytes() for path in sorted(SOURCE.parent.glob("*.[ch]"))]
    key = repr([command, sorted(macros.splitlines()), platform.libc_ver(), sources])
    return f"native-{checksum(key.encode())}"


def _run(command: Sequence[str]) -> bytes:
    return subprocess.run(command, input=b"", capture_output=True, check=True, timeout=_LONGEST_BUILD).stdout


@contextmanager
def _one_build_at_a_time(lock: Path) -> Iterator[None]:
    """Wait for another process's build. Without the lock, the worst is that both build."""
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):
            held.enter_context(FileLock(lock, timeout=_LONGEST_WAIT))
        yield
