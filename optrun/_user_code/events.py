"""Python's audit events, as far as they tell what the user's code reads."""

import os
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from optrun._user_code.inputs import Kind

# After one of these, anything may have been read.
UNSEEN = {
    "subprocess.Popen": "starts a process",
    "os.system": "starts a process",
    "os.posix_spawn": "starts a process",
    "os.spawn": "starts a process",
    "os.fork": "starts a process",
    "socket.connect": "opens a connection",
    "sqlite3.connect": "opens a database",
    "ctypes.dlopen": "loads compiled code",
}
OF_INTEREST = {"open", "os.listdir", "os.scandir", *UNSEEN}
_OF_THE_SYSTEM = ("/proc/", "/sys/", "/dev/null", "/dev/urandom")
_WRITES_ANEW = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_IMPORT_MACHINERY = ("importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "importlib_metadata")
_QUOTE_SOURCES = ("inspect", "traceback", "warnings")  # of every caller, up to the main program


class Callers(NamedTuple):
    packages: list[str]  # of the user's, innermost first
    is_importing: bool  # whether an import lies between the innermost one and the event


def path_in(event: str, arguments: tuple[Any, ...]) -> tuple[Kind, str] | None:
    """Return what is done to which path. A descriptor had its own event when it was opened."""
    if event in UNSEEN or isinstance(arguments[0], int):
        return None
    if (path := os.fsdecode(arguments[0] or ".")).startswith(_OF_THE_SYSTEM):
        return None
    if event != "open":
        return Kind.LISTING, path
    return Kind.WRITTEN if arguments[2] & _WRITES_ANEW else Kind.FILE, path


def callers_of(frame: FrameType | None, owners: Mapping[str, str]) -> Callers:
    """Return on whose behalf a frame runs. `owners` has the package of each of the user's files."""
    packages, is_importing = list[str](), False
    for module, file in _calls_since_optrun(frame):
        if file in owners:
            packages.append(owners[file])
        elif not packages and module.startswith(_IMPORT_MACHINERY):
            is_importing = True
        elif not packages and module in _QUOTE_SOURCES:
            break
    return Callers(packages, is_importing)


def importer_of(frame: FrameType | None, owners: Mapping[str, str]) -> str | None:
    """Return the user's package that asked for an import itself, and not through a library."""
    calls = _calls_since_optrun(frame)
    files = (file for module, file in calls if not module.startswith(("importlib", "_frozen_importlib")))
    return owners.get(next(files, ""))


def _calls_since_optrun(frame: FrameType | None) -> Iterator[tuple[str, str]]:
    """Yield the module and the file of each call on the stack, innermost first."""
    while frame and not (module := str(frame.f_globals.get("__name__"))).startswith("optrun."):
        yield module, frame.f_code.co_filename
        frame = frame.f_back
